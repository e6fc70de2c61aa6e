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


def lowers(names: str) -> Callable[[_Function], _Function]:
    """Registers a lowering for ops such as "add.Tensor relu". A bare name means `.default`."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            packet, _, overload = name.partition(".")
            LOWERINGS[getattr(getattr(torch.ops.aten, packet), overload or "default")] = function
        return function

    return register
