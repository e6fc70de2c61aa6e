"""Scalar arithmetic in arith and math, written with Python's operators."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch

from diecast.errors import ExportError
from diecast.exporter.spelling import INDEX, Element, element_type, literal

Operand: TypeAlias = "Scalar | float"

_COMPUTES = re.compile(r"linalg\.(?!fill)|scf\.for|tensor\.insert_slice")


def is_float(dtype: Element) -> bool:
    return dtype != INDEX and dtype.is_floating_point


def widened(dtype: torch.dtype) -> torch.dtype:
    """The dtype that PyTorch's kernels compute in, for tensors of `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


class Block:
    """A sequence of ops. An op that is asked for twice is written once."""

    def __init__(self, prefix: str) -> None:
        self._ops: list[tuple[str | None, str]] = []
        self._prefix = prefix
        self._names: dict[str, str] = {}
        self._count = 0
        self._fresh: set[str] | None = None

    def emit(self, text: str) -> str:
        """Adds an op with one result and no effects, and returns the result's name."""
        if self._fresh is not None and text not in self._fresh and _COMPUTES.match(text):
            self._fresh.add(text)
            self._names.pop(text, None)
        if text not in self._names:
            self._names[text] = f"%{self._prefix}{self._count}"
            self._count += 1
            self._ops.append((self._names[text], text))
        return self._names[text]

    @contextlib.contextmanager
    def afresh(self) -> Iterator[None]:
        """Writes anew the tensors that were computed earlier. Later ops then find the new ones."""
        self._fresh = set()
        try:
            yield
        finally:
            self._fresh = None

    def again(self, name: str) -> str:
        """Writes the op of the value `name` a second time, and returns the new result's name."""
        text = next(text for known, text in self._ops if known == name)
        copy = f"%again{len(self._ops)}"
        self._ops.append((copy, text))
        return copy

    def effect(self, text: str) -> None:
        """Adds an op without a result, which is always kept."""
        self._ops.append((None, text))

    def lines(self, live: set[str]) -> list[str]:
        """The ops that the values in `live` need. Adds the values and aliases that those use."""
        kept = []
        for name, text in reversed(self._ops):
            if name is None or name in live:
                live.update(re.findall(r"[%#]\w+", text))
                kept.append(f"{name} = {text}" if name else text)
        return [line for op in reversed(kept) for line in op.split("\n")]

    def scalar(self, text: str, dtype: Element) -> Scalar:
        return Scalar(self, self.emit(text), dtype)

    def constant(self, value: float, dtype: Element) -> Scalar:
        suffix = "" if dtype == torch.bool else f" : {element_type(dtype)}"
        return self.scalar(f"arith.constant {literal(value, dtype)}{suffix}", dtype)

    def loop_index(self, loop: int) -> Scalar:
        return self.scalar(f"linalg.index {loop} : index", INDEX)

    def use(self, outer: Scalar) -> Scalar:
        """A value of a block around this one. An op goes into the block of its first operand."""
        return Scalar(self, outer.name, outer.dtype)

    def fold(
        self, start: Scalar, end: Scalar, first: Scalar, step: Callable[[Scalar, Scalar], Scalar]
    ) -> Scalar:
        """For each `i` from `start` to before `end`, replaces a value by `step(i, value)`."""
        body = Block(f"{self._prefix}w")
        trip, held = Scalar(body, "%trip", INDEX), Scalar(body, "%held", first.dtype)
        result = step(trip, held)
        lines = [
            f"scf.for {trip.name} = {start.name} to {end.name} step {start.like(1).name}",
            f"    iter_args({held.name} = {first.name}) -> {first.type} {{",
            *(f"  {line}" for line in body.lines({result.name})),
            f"  scf.yield {result.name} : {first.type}",
            "}",
        ]
        return self.scalar("\n".join(lines), first.dtype)


@dataclass(frozen=True)
class Scalar:
    """A value in a block. Both operands of an operator have the same type."""

    block: Block
    name: str
    dtype: Element

    @property
    def type(self) -> str:
        return element_type(self.dtype)

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else self.block.constant(other, self.dtype)

    def apply(self, op: str, *others: Operand) -> Scalar:
        names = ", ".join(self.like(operand).name for operand in (self, *others))
        return self.block.scalar(f"{op} {names} : {self.type}", self.dtype)

    def _arith(self, other: Operand, floats: str, integers: str, booleans: str = "") -> Scalar:
        op = floats if is_float(self.dtype) else booleans if self.dtype == torch.bool else integers
        if not op:
            raise ExportError(f"it is not defined for {self.dtype}")
        return self.apply(f"arith.{op}", other)

    def __add__(self, other: Operand) -> Scalar:
        return self._arith(other, "addf", "addi", "ori")

    def __sub__(self, other: Operand) -> Scalar:
        return self._arith(other, "subf", "subi")

    def __mul__(self, other: Operand) -> Scalar:
        return self._arith(other, "mulf", "muli", "andi")

    def __truediv__(self, other: Operand) -> Scalar:
        """Division; integers round towards zero."""
        return self._arith(other, "divf", "divsi")

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __and__(self, other: Operand) -> Scalar:
        return self._arith(other, "", "andi", "andi")

    def __or__(self, other: Operand) -> Scalar:
        return self._arith(other, "", "ori", "ori")

    def __xor__(self, other: Operand) -> Scalar:
        return self._arith(other, "", "xori", "xori")

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if is_float(self.dtype) else 0 - self

    def fmod(self, other: Operand) -> Scalar:
        return self._arith(other, "remf", "remsi")

    def __mod__(self, other: Operand) -> Scalar:
        """The remainder with the sign of the divisor, as in Python."""
        divisor = self.like(other)
        rest = self.fmod(divisor)
        return rest.opposes(divisor).select(rest + divisor, rest)

    def opposes(self, other: Scalar) -> Scalar:
        """Whether this is not zero, and has the other sign."""
        return self.ne(0) & ((self < 0) ^ (other < 0))

    def __floordiv__(self, other: Operand) -> Scalar:
        """As in PyTorch, floats divide exactly: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
        if not is_float(self.dtype):
            return self._arith(other, "", "floordivsi")
        divisor = self.like(other)
        rest, ratio = self.fmod(divisor), self / divisor
        whole = (self - rest) / divisor
        whole = rest.opposes(divisor).select(whole - 1, whole)
        floor = whole.apply("math.floor")
        nearest = (whole - floor > 0.5).select(floor + 1, floor)
        signed = whole.eq(0).select(whole.apply("math.copysign", ratio), nearest)
        return divisor.eq(0).select(ratio, signed)

    def maximum(self, other: Operand) -> Scalar:
        return self._arith(other, "maximumf", "maxsi", "ori")

    def minimum(self, other: Operand) -> Scalar:
        return self._arith(other, "minimumf", "minsi", "andi")

    def _compare(self, other: Operand, floats: str, integers: str) -> Scalar:
        if self.dtype == torch.bool:
            integers = integers.replace("s", "u")
        op = f"arith.cmpf {floats}" if is_float(self.dtype) else f"arith.cmpi {integers}"
        text = f"{op}, {self.name}, {self.like(other).name} : {self.type}"
        return self.block.scalar(text, torch.bool)

    def eq(self, other: Operand) -> Scalar:
        return self._compare(other, "oeq", "eq")

    def ne(self, other: Operand) -> Scalar:
        return self._compare(other, "une", "ne")

    def __lt__(self, other: Operand) -> Scalar:
        return self._compare(other, "olt", "slt")

    def __le__(self, other: Operand) -> Scalar:
        return self._compare(other, "ole", "sle")

    def __gt__(self, other: Operand) -> Scalar:
        return self._compare(other, "ogt", "sgt")

    def __ge__(self, other: Operand) -> Scalar:
        return self._compare(other, "oge", "sge")

    def select(self, chosen: Scalar, otherwise: Operand) -> Scalar:
        names = f"{self.name}, {chosen.name}, {chosen.like(otherwise).name}"
        return self.block.scalar(f"arith.select {names} : {chosen.type}", chosen.dtype)

    def to(self, dtype: Element) -> Scalar:
        """Converts as `Tensor.to` does."""
        source = self.dtype
        if source == dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        if source == INDEX or dtype == INDEX:
            if torch.int64 not in (source, dtype):
                return self.to(torch.int64).to(dtype)
            op = "index_cast"
        elif source == torch.bool:
            op = "uitofp" if is_float(dtype) else "extui"
        elif is_float(source) and dtype in (torch.int8, torch.int16):
            # PyTorch wraps a value that does not fit, where LLVM leaves the result undefined.
            return self.to(torch.int32).to(dtype)
        elif is_float(source) != is_float(dtype):
            op = "sitofp" if is_float(dtype) else "fptosi"
        elif source.itemsize == dtype.itemsize:
            return self.to(torch.float32).to(dtype)
        elif source.itemsize < dtype.itemsize:
            op = "extf" if is_float(dtype) else "extsi"
        else:
            op = "truncf" if is_float(dtype) else "trunci"
        text = f"arith.{op} {self.name} : {self.type} to {element_type(dtype)}"
        return self.block.scalar(text, dtype)
