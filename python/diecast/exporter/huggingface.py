"""Exports a Hugging Face model by name or folder, with dynamic inputs."""

from pathlib import Path
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.api import export, export_submodule
from diecast.exporter.checkpoint import load
from diecast.exporter.output import check_destination
from diecast.exporter.signatures import is_causal, signature


class _CausalLM(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def call(self, input_ids: torch.Tensor, **more: Any) -> Any:
        # Without a mask, transformers looks for packed sequences at every call.
        mask = torch.ones_like(input_ids, dtype=torch.bool)
        return self.model(input_ids=input_ids, attention_mask=mask, use_cache=False, **more)


class _CausalLogits(_CausalLM):
    def forward(self, input_ids: torch.Tensor) -> Any:
        return self.call(input_ids).logits


class _CausalLoss(_CausalLM):
    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> Any:
        return self.call(input_ids, labels=labels).loss


def export_pretrained(
    source: str,
    folder: Path,
    dtype: torch.dtype | None,
    *,
    weights: bool = True,
    train: bool = False,
    cache: bool = False,
) -> None:
    check_destination(folder)
    model = load(source, dtype, weights=weights)
    inputs = signature(model)
    if train:
        if not is_causal(model):
            raise ExportError(
                f"expected a causal language model for --train, found {type(model).__name__}; "
                "call diecast.export with train=True on a module that returns its loss"
            )
        inputs["labels"] = inputs["input_ids"]
    examples = {name: x.example() for name, x in inputs.items()}
    dynamic = {name: x.dynamic() for name, x in inputs.items()}
    if cache:
        if not is_causal(model):
            raise ExportError(
                f"expected a causal language model for --cache, found {type(model).__name__}"
            )
        export(model, (), {**examples, "use_cache": True}, folder, train, dynamic=dynamic)
    elif is_causal(model):
        wrapper = _CausalLoss(model) if train else _CausalLogits(model)
        export_submodule(wrapper, "model", (), examples, dynamic, folder, train)
    else:
        export(model, (), examples, folder, dynamic=dynamic)
