"""Lets a model on the meta device be traced as it would be on the CPU."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor of that shape with one element behind it."""
    data = torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(data, tensor.requires_grad) if is_parameter else data


@contextlib.contextmanager
def standing_in_for_meta(model: torch.nn.Module) -> Iterator[dict[torch.Tensor, torch.Tensor]]:
    """Replaces the model's meta tensors for a while, and yields them by their stand-ins.

    On the meta device itself, a literal such as `torch.tensor([2.0], device=x.device)` would lose
    its values, and autocast regions would fail.
    """
    stand_ins: dict[torch.Tensor, torch.Tensor] = {}
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            tables: list[dict[str, Any]] = [module._parameters, module._buffers, vars(module)]
            for table in tables:
                changes = {
                    name: stand_ins.setdefault(x, _stand_in(x))
                    for name, x in table.items()
                    if isinstance(x, torch.Tensor) and x.is_meta
                }
                if changes:
                    stack.enter_context(mock.patch.dict(table, changes))
        yield {stand_in: original for original, stand_in in stand_ins.items()}
