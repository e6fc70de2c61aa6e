"""Computes PyTorch's symbolic sizes from the dimensions of the inputs."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from diecast.errors import ExportError
from diecast.exporter.scalar import Block, Scalar
from diecast.exporter.spelling import INDEX, Element, Shape, Size

# Keyed by class name, since PyTorch has its own copies of several of sympy's classes.
_FOLDS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": Scalar.maximum,
    "Min": Scalar.minimum,
    "Equality": Scalar.eq,
    "Unequality": Scalar.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}
_FLOAT_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "ToFloat": lambda x: x,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloatPow": lambda x, y: x.apply("math.powf", y),
    "OpaqueUnaryFn_sqrt": lambda x: x.apply("math.sqrt"),
}


def plain(value: Any) -> Any:
    """Returns a Python number where `value` is static, and else its sympy expression."""
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        value = value.node.expr
    if isinstance(value, sympy.Integer):
        return int(value)
    if isinstance(value, sympy.Float):
        return float(value)
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    return value


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are equal for every input."""
    return bool(a == b or sympy.expand(a - b) == 0)


def product(shape: Shape) -> Size:
    return plain(functools.reduce(operator.mul, shape, 1))


class Sizes:
    """Emits the integer arithmetic for sizes into the function's block."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._symbols: dict[sympy.Symbol, Scalar] = {}

    def bind(self, symbol: sympy.Symbol, value: Scalar) -> None:
        self._symbols[symbol] = value

    def knows(self, expression: sympy.Basic) -> bool:
        return bool(expression.free_symbols <= self._symbols.keys())

    def value(self, expression: Size) -> Scalar:
        """An integer expression as an index, or a relation as an i1."""
        expression = plain(expression)
        if isinstance(expression, int):
            return self._block.constant(expression, INDEX)
        if not self.knows(expression):
            raise ExportError("it needs a size or a Python number that depends on tensor data")
        if expression.is_Symbol:
            return self._symbols[expression]
        kind = type(expression).__name__
        if kind in _FOLDS:
            return functools.reduce(_FOLDS[kind], map(self.value, expression.args))
        if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer:
            base, exponent = expression.args
            if exponent > 0:
                return functools.reduce(operator.mul, [self.value(base)] * int(exponent))
        if kind == "Not":
            return ~self.value(expression.args[0])
        if kind in ("CeilToInt", "FloorToInt", "TruncToInt"):
            ratio = expression.args[0]
            if type(ratio).__name__ == "IntTrueDiv":
                a, b = map(self.value, ratio.args)
                return {"CeilToInt": -(-a // b), "FloorToInt": a // b, "TruncToInt": a / b}[kind]
        raise ExportError(f"expected integer arithmetic on sizes, found {expression}")

    def operand(self, size: Size) -> str:
        """A size as it is written in a list that mixes static and dynamic entries."""
        size = plain(size)
        return str(size) if isinstance(size, int) else self.value(size).name

    def number(self, body: Block, number: Any, dtype: Element) -> Scalar:
        """A Python number or an expression in sizes, for use inside `body`."""
        number = plain(number)
        if isinstance(number, int | float):
            return body.constant(number, dtype)
        if number.is_integer or isinstance(number, sympy.logic.boolalg.Boolean):
            outer = self.value(number)
            return Scalar(body, outer.name, outer.dtype).to(dtype)
        kind = type(number).__name__
        operands = [self.number(body, operand, torch.float64) for operand in number.args]
        if kind in _FLOAT_FUNCTIONS:
            return _FLOAT_FUNCTIONS[kind](*operands).to(dtype)
        if kind in ("Add", "Mul", "Max", "Min"):
            return functools.reduce(_FOLDS[kind], operands).to(dtype)
        raise ExportError(f"expected arithmetic on sizes, found {number}")
