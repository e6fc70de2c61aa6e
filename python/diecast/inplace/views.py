"""Follows a model's tensors through views, copies, casts and picks of experts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import torch

from diecast.inplace.uses import Held


@dataclass(frozen=True)
class _Axis:
    size: int
    stride: int
    holds: frozenset[int]
    """The axes of the model's tensor that it runs along."""


@dataclass(frozen=True)
class Source:
    """Memory that holds values of one of the model's tensors."""

    held: Held
    axes: tuple[_Axis, ...]
    offsets: range
    is_computed: bool = False
    """Whether arithmetic has changed the values, as a weight norm does."""

    def trace_axes(self, view: torch.Tensor, axes: Iterable[int]) -> tuple[int, ...]:
        """The tensor's own axes that these axes of a view run along."""
        spans = [(view.stride(axis), view.shape[axis]) for axis in axes]
        found: set[int] = set()
        for own in self.axes:
            if any(step < own.stride * own.size and own.stride < step * n for step, n in spans):
                found |= own.holds
        return tuple(sorted(found))


def _make_source(held: Held, tensor: torch.Tensor, holds: Iterable[Iterable[int]]) -> Source:
    layout = zip(tensor.shape, tensor.stride(), map(frozenset, holds), strict=True)
    axes = tuple(_Axis(*axis) for axis in layout)
    first = int(tensor.storage_offset())
    last = first + sum((axis.size - 1) * axis.stride for axis in axes)
    return Source(held, axes, range(first, last + 1))


class Sources:
    """Views share their memory, so only an op that copies needs to be recorded."""

    def __init__(self) -> None:
        self._sources: WeakKeyDictionary[object, list[Source]] = WeakKeyDictionary()

    def _add(self, tensor: torch.Tensor, source: Source) -> None:
        self._sources.setdefault(tensor.untyped_storage(), []).append(source)

    def add_own(self, held: Held, tensor: torch.Tensor) -> None:
        self._add(tensor, _make_source(held, tensor, ([axis] for axis in range(tensor.dim()))))

    def add_copy(self, source: Source, view: torch.Tensor, copy: torch.Tensor) -> None:
        """`copy` has the shape of `view`, or other leading axes in place of its first."""
        holds = [source.trace_axes(view, [axis]) for axis in range(view.dim())]
        holds = holds[:1] * (copy.dim() - view.dim() + 1) + holds[1:]
        made = _make_source(source.held, copy, holds)
        self._add(copy, replace(made, is_computed=source.is_computed))

    def add_computed(self, source: Source, result: torch.Tensor) -> None:
        made = _make_source(source.held, result, ([] for _ in result.shape))
        self._add(result, replace(made, is_computed=True))

    def find(self, view: torch.Tensor) -> list[Source]:
        """Several tensors may lie side by side in one buffer, or on the same bytes."""
        sources = self._sources.get(view.untyped_storage(), ())
        found = [source for source in sources if view.storage_offset() in source.offsets]
        return [source for source in found if source.held.tensor is view] or found
