"""The gradients of elementwise ops. At a kink, each takes the side that PyTorch takes."""

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.ops.elementwise import Formula, evaluate, power, sigmoid, sign, where
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.tensor import Spec, Tensor


def derive(b: Builder, formula: Formula, g: Tensor, **named: Any) -> Tensor:
    """Evaluates `formula` in the widened dtype, reading only the values that its parameters name.

    Whatever else the forward op read need not be kept, nor gathered again.
    """
    known = {"g": g, **named}
    operands = [known[name] for name in inspect.signature(formula).parameters]
    wide = widened(g.dtype)
    return evaluate(b, Spec(g.shape, wide), operands, wide, formula)


def _chain(formulas: Sequence[Formula], b: Builder, g: Tensor, out: Tensor, *given: Any) -> Any:
    named = dict(zip("xyzw", given, strict=False))
    return [
        derive(b, formula, g, out=out, **named) if isinstance(operand, Tensor) else None
        for formula, operand in zip(formulas, given, strict=False)
    ]


def _share(g: Scalar, winner: Scalar, loser: Scalar) -> Scalar:
    return (winner < loser).select(g.like(0), winner.eq(loser).select(g * 0.5, g))


def _exp(x: Scalar) -> Scalar:
    return x.apply("math.exp")


# A formula for each operand. The operands are x, y, z and w, and the result is out.
_FORMULAS: dict[str, list[Formula]] = {
    "mul.Tensor mul.Scalar": [lambda g, y: g * y, lambda g, x: g * x],
    "div.Tensor div.Scalar": [lambda g, y: g / y, lambda g, x, y: -g * (x / y / y)],
    "neg": [lambda g: -g],
    "abs": [lambda g, x: g * sign(x)],
    "maximum": [lambda g, x, y: _share(g, x, y), lambda g, x, y: _share(g, y, x)],
    "minimum": [lambda g, x, y: _share(g, y, x), lambda g, x, y: _share(g, x, y)],
    "relu": [lambda g, out: (out <= 0).select(g.like(0), g)],
    "reciprocal": [lambda g, out: -g * (out * out)],
    "square": [lambda g, x: g * (x * 2)],
    "exp": [lambda g, out: g * out],
    "expm1": [lambda g, out: g * (out + 1)],
    "log": [lambda g, x: g / x],
    "log1p": [lambda g, x: g / (x + 1)],
    "log2": [lambda g, x: g / (x * math.log(2))],
    "log10": [lambda g, x: g / (x * math.log(10))],
    "erf": [lambda g, x: g * _exp(-x * x) * (2 / math.sqrt(math.pi))],
    "sqrt": [lambda g, out: g / (out * 2)],
    "rsqrt": [lambda g, out: g * -0.5 * (out * out * out)],
    "sin": [lambda g, x: g * x.apply("math.cos")],
    "cos": [lambda g, x: -g * x.apply("math.sin")],
    "tan": [lambda g, out: g * (out * out + 1)],
    "tanh": [lambda g, out: g * (1 - out * out)],
    "atan": [lambda g, x: g / (x * x + 1)],
    "sigmoid": [lambda g, out: g * (1 - out) * out],
    "silu": [lambda g, x: g * sigmoid(x) * (x * (1 - sigmoid(x)) + 1)],
    "hardtanh": [lambda g, x, y, z: ((x <= y) | (x >= z)).select(g.like(0), g)],
    "leaky_relu": [lambda g, x, y: (x > 0).select(g, g * y)],
    "elu": [lambda g, x, y, z, w: g * (x > 0).select(z, _exp(x * w) * (y * z * w))],
    "remainder.Tensor remainder.Scalar": [lambda g: g, lambda g, x, y: -g * (x // y)],
    "fmod.Tensor fmod.Scalar": [lambda g: g, lambda g, x, y: -g * (x / y).apply("math.trunc")],
}


def _register_table() -> None:
    for names, formulas in _FORMULAS.items():
        differentiates(names)(functools.partial(_chain, formulas))


_register_table()


def scaled(b: Builder, g: Tensor, factor: Any) -> Tensor:
    return g if factor == 1 else derive(b, lambda g, by: g * by, g, by=factor)


differentiates("add.Tensor add.Scalar")(lambda b, g, out, x, y, a: [g, scaled(b, g, a)])
differentiates("sub.Tensor sub.Scalar")(lambda b, g, out, x, y, a: [g, scaled(b, g, -a)])
differentiates("rsub.Tensor rsub.Scalar")(lambda b, g, out, x, y, a: [scaled(b, g, -a), g])


@differentiates("div.Tensor_mode div.Scalar_mode")
def _divide(b: Builder, g: Tensor, out: Tensor, x: Any, y: Any, mode: str | None) -> Any:
    return [] if mode else _chain(_FORMULAS["div.Tensor div.Scalar"], b, g, out, x, y)


@differentiates("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _pow(b: Builder, g: Tensor, out: Tensor, base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        if exponent == 0:
            return []
        return [derive(b, lambda g, x: g * (power(x, exponent - 1) * exponent), g, x=base)]
    formulas: list[Formula] = [
        lambda g, x, y: y.ne(0).select(g * y * power(x, y - 1), 0),
        lambda g, out, x, y: (x.ne(0) | (y < 0)).select(g * out * x.apply("math.log"), 0),
    ]
    return _chain(formulas, b, g, out, base, exponent)


@differentiates("gelu")
def _gelu(b: Builder, g: Tensor, out: Tensor, operand: Tensor, approximate: str) -> list[Tensor]:
    def formula(g: Scalar, x: Scalar) -> Scalar:
        gain = math.sqrt(2 / math.pi)
        if approximate == "tanh":
            step = ((x + x * x * x * 0.044715) * gain).apply("math.tanh")
            slope = (1 - step * step) * (x * x * (3 * 0.044715) + 1)
        else:
            step, slope = (x * math.sqrt(0.5)).apply("math.erf"), _exp(x * x * -0.5)
        return g * 0.5 * (step + 1 + x * slope * gain)

    return [derive(b, formula, g, x=operand)]


@differentiates("clamp clamp.Tensor")
def _clamp(b: Builder, g: Tensor, out: Tensor, operand: Tensor, low: Any, high: Any) -> Any:
    formulas: list[Formula] = [
        lambda g, x, y, z: ((x >= y) & (x <= z)).select(g, 0),
        lambda g, x, y, z: ((x < y) & (y < z)).select(g, 0),
        lambda g, x, y, z: ((x > z) | (z < y)).select(g, 0),
    ]
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return _chain(formulas, b, g, out, operand, low, high)


def masked(b: Builder, g: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient where the mask is true, and where it is false."""
    return where(b, g, mask, g, 0), where(b, g, mask, 0, g)


@differentiates("where.self where.ScalarSelf where.ScalarOther")
def _where(b: Builder, g: Tensor, out: Tensor, condition: Tensor, *_: Any) -> Any:
    return [None, *masked(b, g, condition)]


@differentiates("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(b: Builder, g: Tensor, out: Tensor, x: Tensor, mask: Tensor, _: Any) -> Any:
    filled, kept = masked(b, g, mask)
    return [kept, None, filled]
