"""Lowers ops that make tensors from numbers and positions."""

from collections.abc import Callable
from typing import Any

import sympy
import torch

from diecast.exporter.builder import Builder
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Block, Scalar, is_float
from diecast.exporter.spelling import INDEX, array, literal
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast


def constant(b: Builder, data: torch.Tensor) -> Tensor:
    """A tensor that the model's code spells out."""

    def spell(item: Any) -> str:
        return array(map(spell, item)) if isinstance(item, list) else literal(item, data.dtype)

    if data.numel() == 0:
        return b.empty(tuple(data.shape), data.dtype)
    text = f"arith.constant dense<{spell(data.tolist())}> :"
    return b.tensor(text, tuple(data.shape), data.dtype)


def splat(b: Builder, out: Spec, value: Any) -> Tensor:
    if isinstance(value, int | float):
        return broadcast(b, b.fill((), out.dtype, value), out.shape)
    return b.generate(out.shape, out.dtype, [], lambda body: b.number(body, value, out.dtype))


@lowers("zeros zeros_like new_zeros empty.memory_format empty_like new_empty")
@lowers("empty_strided empty_permuted")
def _zeros(b: Builder, out: Spec, *_: Any) -> Tensor:
    return splat(b, out, 0)


@lowers("ones ones_like new_ones")
def _ones(b: Builder, out: Spec, *_: Any) -> Tensor:
    return splat(b, out, 1)


@lowers("full full_like fill.Scalar")
def _full(b: Builder, out: Spec, _like: Any, value: Any, *_: Any) -> Tensor:
    return splat(b, out, value)


@lowers("scalar_tensor")
def _scalar_tensor(b: Builder, out: Spec, value: Any, *_: Any) -> Tensor:
    return splat(b, out, value)


@lowers("arange.start_step")
def _arange(b: Builder, out: Spec, start: Any, _end: Any, step: Any, *_: Any) -> Tensor:
    whole = all(sympy.sympify(number).is_integer for number in (start, step))
    dtype = torch.int64 if whole or not is_float(out.dtype) else torch.float64

    def compute(body: Block) -> Scalar:
        value = body.loop_index(0).to(dtype)
        value = value if step == 1 else value * b.number(body, step, dtype)
        return value if start == 0 else value + b.number(body, start, dtype)

    return b.generate(out.shape, out.dtype, [], compute)


@lowers("arange.start")
def _arange_from(b: Builder, out: Spec, start: Any, end: Any, *_: Any) -> Tensor:
    return _arange(b, out, start, end, 1)


@lowers("arange")
def _arange_to(b: Builder, out: Spec, end: Any, *_: Any) -> Tensor:
    return _arange(b, out, 0, end, 1)


@lowers("eye eye.m")
def _eye(b: Builder, out: Spec, *_: Any) -> Tensor:
    return b.generate(out.shape, out.dtype, [], lambda at: at.loop_index(0).eq(at.loop_index(1)))


def _triangle(b: Builder, x: Tensor, diagonal: Any, keeps: Callable[..., Scalar]) -> Tensor:
    def compute(body: Block, element: Scalar) -> Scalar:
        offset = body.loop_index(x.rank - 1) - body.loop_index(x.rank - 2)
        return keeps(offset, b.number(body, diagonal, INDEX)).select(element, 0)

    return b.generate(x.shape, x.dtype, [x], compute)


@lowers("tril")
def _tril(b: Builder, out: Spec, x: Tensor, diagonal: Any) -> Tensor:
    return _triangle(b, x, diagonal, Scalar.__le__)


@lowers("triu")
def _triu(b: Builder, out: Spec, x: Tensor, diagonal: Any) -> Tensor:
    return _triangle(b, x, diagonal, Scalar.__ge__)
