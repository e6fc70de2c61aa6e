"""Exports a Hugging Face model by name or folder, with dynamic inputs."""

from pathlib import Path
from typing import Any

import torch

from diecast.exporter.api import export, export_submodule
from diecast.exporter.checkpoint import load
from diecast.exporter.output import check_destination
from diecast.exporter.signatures import is_causal, signature


class _CausalLM(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> Any:
        # Without a mask, transformers looks for packed sequences at every call.
        mask = torch.ones_like(input_ids, dtype=torch.bool)
        return self.model(input_ids=input_ids, attention_mask=mask, use_cache=False).logits


def export_pretrained(
    source: str, folder: Path, dtype: torch.dtype | None, *, weights: bool = True
) -> None:
    check_destination(folder)
    model = load(source, dtype, weights=weights)
    inputs = signature(model)
    examples = {name: x.example() for name, x in inputs.items()}
    dynamic = {name: x.dynamic() for name, x in inputs.items()}
    if is_causal(model):
        export_submodule(_CausalLM(model), "model", (), examples, dynamic, folder)
    else:
        export(model, (), examples, folder, dynamic=dynamic)
