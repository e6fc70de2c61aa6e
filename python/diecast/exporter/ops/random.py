"""Lowers dropout and the other ops that draw random numbers.

Element i of a draw is output i of SplitMix64, from a seed that each call gives that op. It depends
on no other element, so the backward pass computes a mask again, and none is stored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.ops.registry import aten_ops, lowers
from diecast.exporter.scalar import Block, Scalar, widened
from diecast.exporter.spelling import INDEX, Shape
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast

_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_DROPOUT_BITS = 30
"""A comparison of 32-bit integers vectorises well, and these also hold a probability of 1."""

DISTRIBUTIONS: set[object] = set()
"""The ops whose whole result is random."""


@dataclass(frozen=True)
class Stream:
    """The row of the input `table` that has one op's seed, and then whether a dropout is on."""

    table: Tensor
    row: int

    def read(self, body: Block, column: int) -> Scalar:
        position = ", ".join(body.constant(i, INDEX).name for i in (self.row, column))
        text = f"tensor.extract {self.table.name}[{position}] : {self.table.type}"
        return body.scalar(text, torch.int64)

    def bits(self, b: Builder, body: Block, shape: Shape, count: int) -> Scalar:
        """`count` random bits for the element of `shape` that `body` computes."""
        number = body.constant(0, INDEX)
        for axis, size in enumerate(shape):
            number = number * b.number(body, size, INDEX) + body.loop_index(axis)
        state = self.read(body, 0) + (number.to(torch.int64) + 1) * _GAMMA
        for shift, factor in _ROUNDS:
            state = (state ^ _shifted(state, shift)) * factor
        return _shifted(state ^ _shifted(state, 31), 64 - count)

    def fraction(self, b: Builder, body: Block, shape: Shape, dtype: torch.dtype) -> Scalar:
        """Uniform in [0, 1), with as many digits as `dtype` has."""
        digits = 1 - round(math.log2(torch.finfo(dtype).eps))
        return self.bits(b, body, shape, digits).to(widened(dtype)) * 2.0**-digits


def _shifted(x: Scalar, count: int) -> Scalar:
    return x.apply("arith.shrui", count)


def _refuse(what: str, remedy: str) -> ExportError:
    return ExportError(
        f"{what} is random, which needs train=True and must lie outside any autograd.Function; "
        f"otherwise {remedy}"
    )


def drop(
    b: Builder, x: Tensor, probability: float, stream: Stream | None, dtype: torch.dtype
) -> Tensor:
    """Dropout of `x`, or of its gradient, rounded to `dtype`."""
    if stream is None:
        raise _refuse("dropout", "set its probability to 0, or have it follow self.training")
    wide = widened(x.dtype)

    def compute(body: Block, element: Scalar) -> Scalar:
        bits = stream.bits(b, body, x.shape, _DROPOUT_BITS).to(torch.int32)
        scale = body.constant(1 / (1 - probability) if probability < 1 else 0, wide)
        factor = (bits >= round(probability * 2**_DROPOUT_BITS)).select(scale, 0)
        return element.to(wide) * stream.read(body, 1).ne(0).select(factor, 1)

    return b.generate(x.shape, dtype, [x], compute)


@lowers("dropout")
def _dropout(
    b: Builder, out: Spec, x: Tensor, probability: float, is_on: bool, stream: Stream | None = None
) -> Tensor:
    return drop(b, x, probability, stream, out.dtype) if is_on and probability > 0 else x


def _distribution(names: str, lower: Callable[..., Tensor]) -> None:
    """`lower` takes the builder, the result's `Spec`, the stream and the op's arguments."""

    def checked(b: Builder, out: Spec, *arguments: Any, stream: Stream | None = None) -> Tensor:
        if stream is None:
            raise _refuse("its result", "pass the numbers to forward as a tensor")
        return lower(b, out, stream, *arguments)

    DISTRIBUTIONS.update(aten_ops(names))
    lowers(names)(checked)


def _uniform(b: Builder, out: Spec, stream: Stream, low: float, high: float) -> Tensor:
    def compute(body: Block) -> Scalar:
        return stream.fraction(b, body, out.shape, out.dtype) * (high - low) + low

    return b.generate(out.shape, out.dtype, [], compute)


def _normal(b: Builder, out: Spec, stream: Stream, mean: float, deviation: float) -> Tensor:
    """The Box-Muller transform of two fractions of 24 bits, or of 31 for fp64."""
    wide, digits = widened(out.dtype), 31 if out.dtype == torch.float64 else 24

    def compute(body: Block) -> Scalar:
        bits = stream.bits(b, body, out.shape, 2 * digits)
        first, second = (
            x.to(wide) * 2.0**-digits for x in (_shifted(bits, digits), bits & (2**digits - 1))
        )
        radius = ((1 - first).apply("math.log") * -2).apply("math.sqrt")
        return radius * (second * (2 * math.pi)).apply("math.cos") * deviation + mean

    return b.generate(out.shape, out.dtype, [], compute)


def _bernoulli(b: Builder, out: Spec, stream: Stream, chance: Tensor | float) -> Tensor:
    def compute(body: Block, *chances: Scalar) -> Scalar:
        limit = chances[0].to(torch.float64) if chances else b.number(body, chance, torch.float64)
        return stream.fraction(b, body, out.shape, torch.float64) < limit

    inputs = [broadcast(b, chance, out.shape)] if isinstance(chance, Tensor) else []
    return b.generate(out.shape, out.dtype, inputs, compute)


_distribution("rand rand_like", lambda b, out, stream, *_: _uniform(b, out, stream, 0, 1))
_distribution("randn randn_like", lambda b, out, stream, *_: _normal(b, out, stream, 0, 1))
_distribution("uniform", lambda b, out, s, _x, low, high, _: _uniform(b, out, s, low, high))
_distribution("normal_functional", lambda b, out, s, _x, m, d, _: _normal(b, out, s, m, d))
_distribution("bernoulli", lambda b, out, stream, x, _: _bernoulli(b, out, stream, x))
_distribution("bernoulli.p bernoulli.Tensor", lambda b, out, s, _x, p, _: _bernoulli(b, out, s, p))
