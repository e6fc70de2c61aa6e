"""Adds up what each use of a tensor contributes to its gradient."""

import abc
from dataclasses import dataclass

import sympy

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise
from diecast.exporter.ops.reduction import total_along
from diecast.exporter.ops.shape import cat, place
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.sizes import same_size
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import reshape


def plus(b: Builder, total: Tensor | None, term: Tensor) -> Tensor:
    if total is None:
        return term
    return pointwise(b, total.shape, total.dtype, [total, term], Scalar.__add__)


def fitted(b: Builder, term: Tensor, spec: Spec) -> Tensor:
    """Undoes the broadcast and the promotion of an operand."""
    shape = (1,) * (term.rank - spec.rank) + spec.shape
    repeated = [axis for axis, size in enumerate(term.shape) if size != 1 and shape[axis] == 1]
    if repeated:
        term = total_along(b, term, repeated, widened(term.dtype))
    return reshape(b, convert(b, term, spec.dtype), spec.shape)


class Part(abc.ABC):
    """A term that is mostly zeros, and is better not written out."""

    @abc.abstractmethod
    def added_to(self, b: Builder, total: Tensor | None, spec: Spec) -> Tensor: ...


@dataclass(frozen=True)
class Slice(Part):
    values: Tensor
    axis: int
    start: Size
    step: Size = 1

    def added_to(self, b: Builder, total: Tensor | None, spec: Spec) -> Tensor:
        zeros = b.fill(spec.shape, spec.dtype, 0)
        return plus(b, total, place(b, self.values, zeros, self.axis, self.start, self.step))


def _joined(b: Builder, parts: list[Part], spec: Spec) -> Tensor | None:
    """The sum of slices that cover an axis once, as the halves in a rotary embedding do."""
    slices = [part for part in parts if isinstance(part, Slice) and part.step == 1]
    if len(slices) < len(parts) or len({part.axis for part in slices}) != 1:
        return None
    if not all(sympy.sympify(part.start).is_number for part in slices):
        return None
    slices.sort(key=lambda part: int(part.start))
    axis = slices[0].axis
    end: Size = 0
    for part in slices:
        if not same_size(part.start, end):
            return None
        end += part.values.shape[axis]
    if not same_size(end, spec.shape[axis]):
        return None
    return cat(b, spec, [part.values for part in slices], axis)


class Gradient:
    """A sum of terms, with the shape and dtype of `spec`."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._total: Tensor | None = None
        self._parts: list[Part] = []

    def add(self, b: Builder, term: Tensor | Part) -> None:
        if isinstance(term, Part):
            self._parts.append(term)
        else:
            self._total = plus(b, self._total, fitted(b, term, self._spec))

    def total(self, b: Builder) -> Tensor:
        if joined := _joined(b, self._parts, self._spec):
            return plus(b, self._total, joined)
        total = self._total
        for part in self._parts:
            total = part.added_to(b, total, self._spec)
        return total or b.fill(self._spec.shape, self._spec.dtype, 0)
