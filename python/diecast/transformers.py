"""transformers' `Trainer` for a module that is sharded over several ranks."""

import functools
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

from diecast._module import CompiledModule
from diecast.compiled.pretrained import gather_weights
from diecast.ranks.layout import gather_whole


class ShardedTrainer(transformers.Trainer):
    """Takes `Trainer`'s arguments, and writes its checkpoints, which any number of ranks resume.

    `Trainer` itself would wrap the module in DDP, and save the first rank's rows alone.
    """

    model: Any
    optimizer: Any
    lr_scheduler: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if any(isinstance(parameter, DTensor) for parameter in self.model.parameters()):
            # That mode leaves out the wrapper, and nothing else.
            prepare = functools.partial(self.accelerator.prepare_model, evaluation_mode=True)
            self.accelerator.prepare_model = prepare
            self._check_all_are_sharded()

    def _check_all_are_sharded(self) -> None:
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad and not isinstance(parameter, DTensor):
                raise ValueError(
                    f"'{name}' trains outside the compiled module, so nothing would average its "
                    "gradient; compile the whole model"
                )

    def _gather(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Only the rank that saves keeps the whole tensors, and on the host."""
        whole = ((name, gather_whole(value)) for name, value in tensors.items())
        return {
            name: value.to("cpu", copy=True) if torch.is_tensor(value) else value
            for name, value in whole
            if self.args.should_save
        }

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Every rank must call it."""
        if isinstance(self.model, CompiledModule):
            weights = gather_weights(self.model)
        else:
            weights = self._gather(self.model.state_dict())
        if self.args.should_save:
            self._save(output_dir, weights)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        saved = self.optimizer.state_dict()
        saved["state"] = {index: self._gather(state) for index, state in saved["state"].items()}
        if self.args.should_save:
            torch.save(saved, Path(output_dir, OPTIMIZER_NAME))
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        # A checkpoint has no such file under `save_only_model`.
        if checkpoint is None or not Path(checkpoint, OPTIMIZER_NAME).exists():
            return
        self.optimizer.load_state_dict(torch.load(Path(checkpoint, OPTIMIZER_NAME), "cpu"))
        self.lr_scheduler.load_state_dict(torch.load(Path(checkpoint, SCHEDULER_NAME)))
        for parameter, state in self.optimizer.state.items():
            for name, value in state.items():
                is_whole = type(value) is torch.Tensor and value.shape == parameter.shape
                if isinstance(parameter, DTensor) and is_whole and name != "step":
                    layout = parameter.device_mesh, parameter.placements
                    state[name] = distribute_tensor(value, *layout, src_data_rank=None)
