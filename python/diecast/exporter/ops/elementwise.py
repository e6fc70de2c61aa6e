"""Lowers ops that compute each element from the matching elements of their operands."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, map_elements
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Block, Operand, Scalar, is_float, widened
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast

Formula = Callable[..., Scalar]


def _wrapped(number: Any, dtype: torch.dtype) -> Any:
    """Arithmetic takes the low bits of an integer that `dtype` can't hold, as hashes rely on."""
    if not isinstance(number, int) or is_float(dtype) or dtype == torch.bool:
        return number
    limits = torch.iinfo(dtype)
    return (number - limits.min) % 2**limits.bits + limits.min


def evaluate(
    b: Builder, out: Spec, operands: Sequence[Any], dtype: torch.dtype, formula: Formula
) -> Tensor:
    """Evaluates `formula` on tensors and numbers, each converted to `dtype`."""
    tensors = [x for x in operands if isinstance(x, Tensor)]

    def compute(body: Block, *elements: Scalar) -> Scalar:
        remaining = iter(elements)
        return formula(
            *(
                next(remaining).to(dtype)
                if isinstance(x, Tensor)
                else b.number(body, _wrapped(x, dtype), dtype)
                for x in operands
            )
        )

    return map_elements(b, out.shape, out.dtype, tensors, compute)


def _apply_once(b: Builder, out: Spec, operands: Sequence[Any], formula: Formula) -> Tensor:
    """For a formula that rounds once, and so needs no wider dtype unless an operand does."""
    uniform = all(isinstance(x, Tensor) and x.dtype == out.dtype for x in operands)
    return evaluate(b, out, operands, out.dtype if uniform else widened(out.dtype), formula)


def _math(name: str) -> Formula:
    return lambda x, *others: x.apply(f"math.{name}", *others)


def _rounding(name: str) -> Formula:
    return lambda x: x.apply(f"math.{name}") if is_float(x.dtype) else x


def sigmoid(x: Scalar) -> Scalar:
    return 1 / ((-x).apply("math.exp") + 1)


def sign(x: Scalar) -> Scalar:
    if x.dtype == torch.bool:
        return x
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _abs(x: Scalar) -> Scalar:
    return x.apply("math.absf") if is_float(x.dtype) else x.maximum(-x)


def _modulus(divisor: Scalar) -> Scalar:
    """1 leaves the same remainder as -1, by which the smallest integer can't be divided."""
    return divisor if is_float(divisor.dtype) else divisor.ne(-1).select(divisor, 1)


_ROUND_ONCE: dict[str, Formula] = {
    "mul.Tensor mul.Scalar": operator.mul,
    "div.Tensor div.Scalar": operator.truediv,
    "neg": operator.neg,
    "abs": _abs,
    "maximum": Scalar.maximum,
    "minimum": Scalar.minimum,
    "relu": lambda x: x.maximum(0),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round": _rounding("roundeven"),
    "sign": sign,
    "__and__.Tensor bitwise_and.Tensor bitwise_and.Scalar logical_and": operator.and_,
    "__or__.Tensor bitwise_or.Tensor bitwise_or.Scalar logical_or": operator.or_,
    "bitwise_xor.Tensor bitwise_xor.Scalar logical_xor": operator.xor,
    "bitwise_not logical_not": operator.invert,
}
_COMPUTED_WIDE: dict[str, Formula] = {
    **{name: _math(name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "erf")},
    **{name: _math(name) for name in ("sqrt", "rsqrt", "sin", "cos", "tan", "tanh", "atan")},
    "sigmoid": sigmoid,
    "silu": lambda x: x / ((-x).apply("math.exp") + 1),
    "hardtanh": lambda x, low, high: x.maximum(low).minimum(high),
    "leaky_relu": lambda x, slope: (x > 0).select(x, x * slope),
    "elu": lambda x, alpha, scale, input_scale: (x > 0).select(
        x * scale, (x * input_scale).apply("math.expm1") * (alpha * scale)
    ),
    "floor_divide": operator.floordiv,
    "remainder.Tensor remainder.Scalar": lambda x, y: x % _modulus(y),
    "fmod.Tensor fmod.Scalar": lambda x, y: x.fmod(_modulus(y)),
}
_PREDICATES: dict[str, Formula] = {
    "eq.Tensor eq.Scalar": Scalar.eq,
    "ne.Tensor ne.Scalar": Scalar.ne,
    "lt.Tensor lt.Scalar": operator.lt,
    "le.Tensor le.Scalar": operator.le,
    "gt.Tensor gt.Scalar": operator.gt,
    "ge.Tensor ge.Scalar": operator.ge,
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: _abs(x.to(torch.float64)).eq(math.inf),
}


def _promoted(operands: Sequence[Any]) -> torch.dtype:
    """The dtype in which PyTorch compares these operands."""

    def stand_in(x: Any) -> Any:
        if isinstance(x, Tensor):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype, device="meta")
        return (0 if x.is_integer else 0.0) if isinstance(x, sympy.Basic) else x

    return torch.result_type(stand_in(operands[0]), stand_in(operands[-1]))


def _register_tables() -> None:
    for names, f in _ROUND_ONCE.items():
        lowers(names)(lambda b, out, *xs, f=f: _apply_once(b, out, xs, f))
    for names, f in _COMPUTED_WIDE.items():
        lowers(names)(lambda b, out, *xs, f=f: evaluate(b, out, xs, widened(out.dtype), f))
    for names, f in _PREDICATES.items():
        lowers(names)(lambda b, out, *xs, f=f: evaluate(b, out, xs, _promoted(xs), f))


_register_tables()


def _scaled(b: Builder, out: Spec, x: Any, y: Any, alpha: Any, formula: Formula) -> Tensor:
    if alpha == 1:
        return _apply_once(b, out, [x, y], formula)
    return evaluate(b, out, [x, y, alpha], widened(out.dtype), lambda p, q, a: formula(p, q * a))


@lowers("add.Tensor add.Scalar")
def _add(b: Builder, out: Spec, x: Any, y: Any, alpha: Any) -> Tensor:
    return _scaled(b, out, x, y, alpha, operator.add)


@lowers("sub.Tensor sub.Scalar")
def _sub(b: Builder, out: Spec, x: Any, y: Any, alpha: Any) -> Tensor:
    return _scaled(b, out, x, y, alpha, operator.sub)


@lowers("rsub.Tensor rsub.Scalar")
def _rsub(b: Builder, out: Spec, x: Any, y: Any, alpha: Any) -> Tensor:
    return _scaled(b, out, y, x, alpha, operator.sub)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(b: Builder, out: Spec, x: Any, y: Any, mode: str | None) -> Tensor:
    formulas: dict[str | None, Formula] = {
        None: operator.truediv,
        "floor": operator.floordiv,
        "trunc": lambda p, q: _rounding("trunc")(p / q),
    }
    return evaluate(b, out, [x, y], widened(out.dtype), formulas[mode])


def power(x: Scalar, exponent: Operand) -> Scalar:
    """Takes the same shortcuts as PyTorch, for the same roundings."""
    if not is_float(x.dtype) and isinstance(exponent, Scalar):
        # Only 1 and -1 have a negative power that is not 0. Upstream would divide by a base of 0.
        negative = exponent < 0
        result = x.apply("math.ipowi", negative.select(exponent & 1, exponent))
        return (~negative | x.eq(1) | x.eq(-1)).select(result, 0)
    shortcuts: dict[Operand, Formula] = {
        0: lambda: x.like(1),
        1: lambda: x,
        2: lambda: x * x,
        3: lambda: x * x * x,
        0.5: lambda: x.apply("math.sqrt"),
        -0.5: lambda: x.apply("math.rsqrt"),
        -1: lambda: 1 / x,
    }
    if exponent in shortcuts:
        return shortcuts[exponent]()
    return x.apply("math.powf" if is_float(x.dtype) else "math.ipowi", exponent)


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _pow(b: Builder, out: Spec, x: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, int | float):
        if exponent < 0 and not is_float(out.dtype):
            raise ExportError("an integer has no negative power; convert it to a float")
        return evaluate(b, out, [x], widened(out.dtype), lambda base: power(base, exponent))
    return evaluate(b, out, [x, exponent], widened(out.dtype), power)


@lowers("gelu")
def _gelu(b: Builder, out: Spec, x: Tensor, approximate: str) -> Tensor:
    def gelu(p: Scalar) -> Scalar:
        if approximate == "tanh":
            step = ((p + p * p * p * 0.044715) * math.sqrt(2 / math.pi)).apply("math.tanh")
        else:
            step = (p * math.sqrt(0.5)).apply("math.erf")
        return p * 0.5 * (step + 1)

    return evaluate(b, out, [x], widened(out.dtype), gelu)


@lowers("clamp clamp.Tensor")
def _clamp(b: Builder, out: Spec, x: Tensor, low: Any, high: Any) -> Tensor:
    for bound in (low, high):
        if isinstance(bound, int) and _wrapped(bound, out.dtype) != bound:
            raise ExportError(f"expected a bound that {out.dtype} can hold, found {bound}")
    if high is None:
        return _apply_once(b, out, [x, low], Scalar.maximum)
    if low is None:
        return _apply_once(b, out, [x, high], Scalar.minimum)
    return _apply_once(b, out, [x, low, high], lambda p, lo, hi: p.maximum(lo).minimum(hi))


@lowers("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(b: Builder, out: Spec, condition: Tensor, x: Any, y: Any) -> Tensor:
    tensors = [t for t in (condition, x, y) if isinstance(t, Tensor)]

    def choose(body: Block, chosen: Scalar, *elements: Scalar) -> Scalar:
        remaining = iter(elements)
        p, q = (
            next(remaining).to(out.dtype) if isinstance(t, Tensor) else b.number(body, t, out.dtype)
            for t in (x, y)
        )
        return chosen.select(p, q)

    return map_elements(b, out.shape, out.dtype, tensors, choose)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(b: Builder, out: Spec, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(b, out, mask, value, x)


@lowers("_to_copy to.dtype to.dtype_layout to.device type_as")
def _to(b: Builder, out: Spec, x: Tensor, *_: Any) -> Tensor:
    return convert(b, x, out.dtype)


@lowers("copy")
def _copy(b: Builder, out: Spec, _destination: Tensor, source: Tensor, *_: Any) -> Tensor:
    return broadcast(b, convert(b, source, out.dtype), out.shape)
