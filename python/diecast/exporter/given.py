"""Decides where `diecast.compile` takes its weights from: the model, a checkpoint or a dict."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from diecast._hub import find_checkpoint
from diecast._session import Session
from diecast.errors import ExportError
from diecast.exporter.compressed import is_compressed, unwrap_compressed

Weights = str | os.PathLike[str] | Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Given:
    model: torch.nn.Module
    """The one to trace."""
    weights: Path | Mapping[str, torch.Tensor] | None
    """What takes the place of its own."""

    @staticmethod
    def find(model: torch.nn.Module, weights: Weights | None, folder: Path) -> "Given":
        """`folder` is for files that must last until `load`."""
        if not isinstance(weights, str | os.PathLike | Mapping | None):
            raise ExportError(
                "expected a checkpoint, a name on the hub or a dict of tensors as weights, found "
                f"{type(weights).__name__}"
            )
        found = find_checkpoint(weights) if isinstance(weights, str | os.PathLike) else weights
        if is_compressed(model):
            model, own = unwrap_compressed(model, folder / "weights" if found is None else None)
            found = own or found
        if isinstance(model, torch.nn.Module):
            _check_has_values(model, has_others=found is not None)
        return Given(model, found)

    @property
    def options(self) -> list[str]:
        """With these the compiler keeps the formats of a quantised checkpoint."""
        return [f"--weights={self.weights}"] if isinstance(self.weights, Path) else []

    def load(self, session: Session, own: Mapping[str, torch.Tensor]) -> None:
        """`own` are the traced model's tensors. A checkpoint is read and encoded piece by piece."""
        if isinstance(self.weights, Path):
            session.load_weights(self.weights)
        else:
            session.set_weights(self.find_tensors(own))

    def find_tensors(self, own: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The weights that are in memory."""
        tensors = own if self.weights is None else self.weights
        items = () if isinstance(tensors, Path) else tensors.items()
        return {name: x for name, x in items if torch.is_tensor(x)}


def _check_has_values(model: torch.nn.Module, has_others: bool) -> None:
    weights = {*model.parameters(), *model.buffers()}
    if not has_others and any(x.is_meta for x in weights):
        raise ExportError(
            "expected a model with weights, found one on the meta device; pass weights="
        )
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if torch.is_tensor(value) and value.is_meta:
                raise ExportError(
                    f"the attribute '{f'{path}.{name}'.removeprefix('.')}' is on the meta device, "
                    "and no checkpoint holds it; give it its values, or build the model under "
                    "accelerate.init_empty_weights()"
                )
