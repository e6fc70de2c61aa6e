"""The table from ATen ops to the functions that write their gradients."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from diecast.exporter.ops.registry import aten_ops

Rule = Callable[..., Sequence[Any]]
"""Takes the builder, the result's gradient, the result, then the op's arguments as its schema lists
them. Returns a gradient or None for each of the first arguments, which may still need summing over
the axes that the op broadcast, and rounding.

Ops that no gradient needs are dropped, so a rule need not know which operands require one. A rule
that repeats the steps of its lowering gets the forward pass's values, and computes nothing again.
"""

RULES: dict[object, Rule] = {}

VIEWS: set[object] = set()
"""The ops whose rules only move a gradient, and so take it in any dtype."""

CONSTANTS = frozenset(
    aten_ops(
        "detach zeros_like new_zeros empty_like new_empty ones_like new_ones full_like fill.Scalar "
        "floor ceil trunc round sign floor_divide"
    )
)
"""The ops through which no gradient flows."""

_Function = TypeVar("_Function", bound=Rule)


def differentiates(names: str, *, view: bool = False) -> Callable[[_Function], _Function]:
    """Registers a rule for the `aten_ops` of `names`."""

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(aten_ops(names), function))
        VIEWS.update(aten_ops(names) if view else ())
        return function

    return register
