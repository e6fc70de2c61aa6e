"""The tables of lowerings for the backward pass."""

from collections.abc import Callable
from typing import Any, TypeVar

from diecast.exporter.ops.registry import aten_ops

BACKWARD_LOWERINGS: dict[object, Callable[..., Any]] = {}
"""For the ops in PyTorch's gradient formulas. Unlike one of `LOWERINGS`, such a function may get
16-bit operands for an fp32 result, may return a `Part`, and may decline by returning None."""

FUSED_GRADIENTS: dict[object, Callable[..., Any]] = {}
"""For the forward ops that PyTorch takes apart before it differentiates them, where the compiler
needs them whole. Such a function takes the builder, the result's gradient, the result and the op's
arguments. It returns a gradient or None for each of the first arguments, which may still need
summing over the axes that the op broadcast. Repeating the steps of the op's lowering gives it the
forward pass's values, and computes nothing again."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _registering(table: dict[object, Any], names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(aten_ops(names), function))
        return function

    return register


def lowers_backward(names: str) -> Callable[[_Function], _Function]:
    return _registering(BACKWARD_LOWERINGS, names)


def fuses_gradient(names: str) -> Callable[[_Function], _Function]:
    return _registering(FUSED_GRADIENTS, names)
