"""The table from ATen ops to the functions that lower them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from diecast.exporter.tensor import Tensor

Lowering = Callable[..., Tensor | Sequence[Tensor] | None]
"""Takes the builder, the `Spec` of the result (a list, for several) and then every argument of the
op's schema in order, with defaults filled in."""

LOWERINGS: dict[object, Lowering] = {}

_Function = TypeVar("_Function", bound=Lowering)


def aten_ops(names: str) -> list[object]:
    """The ops in a list such as "add.Tensor relu". A bare name means `.default`."""
    parts = (name.partition(".") for name in names.split())
    return [
        getattr(getattr(torch.ops.aten, op), overload or "default") for op, _, overload in parts
    ]


def lowers(names: str) -> Callable[[_Function], _Function]:
    """Registers a lowering for the `aten_ops` of `names`."""

    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(aten_ops(names), function))
        return function

    return register
