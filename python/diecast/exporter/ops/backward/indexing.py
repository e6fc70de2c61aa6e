"""Lowers the backward kernels of slices and lookups, whose results are mostly zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import pointwise
from diecast.exporter.ops.backward.registry import lowers_backward
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.scatter import flat_positions, updated
from diecast.exporter.ops.shape import position_in, slice_start
from diecast.exporter.scalar import widened
from diecast.exporter.sizes import product
from diecast.exporter.spelling import Size
from diecast.exporter.sums import Part, Slice
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, reshape


@dataclass(frozen=True)
class _Rows(Part):
    """Each row of `values` belongs to the row of a matrix that its id names, unless that is -1."""

    values: Tensor
    ids: Tensor

    def added_to(self, b: Builder, total: Tensor | None, spec: Spec) -> Tensor:
        shape = (product(self.ids.shape), spec.shape[1])
        ids = reshape(b, self.ids, shape[:1]).placed(shape, [0])
        return updated(b, total or splat(b, spec, 0), 0, ids, reshape(b, self.values, shape), "sum")


@lowers_backward("embedding_dense_backward")
def _embedding(b: Builder, out: Spec, g: Tensor, ids: Tensor, *options: Any) -> Part | None:
    _, padding, by_frequency = options
    if by_frequency:
        return None
    if padding >= 0:
        ids = pointwise(b, ids.shape, ids.dtype, [ids], lambda at: at.ne(padding).select(at, -1))
    return _Rows(g, ids)


def _is_grid(indices: Sequence[Tensor]) -> bool:
    """Whether each of several indices has an axis to itself, as those of an upsampling have."""
    lead = [len(indices) - ids.rank for ids in indices]
    return len(indices) > 1 and all(
        0 <= lead[i] <= i and all(n == 1 for a, n in enumerate(ids.shape, lead[i]) if a != i)
        for i, ids in enumerate(indices)
    )


@lowers_backward("index_put _unsafe_index_put")
def _added_to_zeros(
    b: Builder, out: Spec, x: Tensor, indices: Sequence[Tensor | None], g: Tensor, adds: bool
) -> Tensor | Part | None:
    """The gradient of looking up rows, or a grid, whose ids are sorted one axis at a time."""
    indexed = {axis: ids for axis, ids in enumerate(indices) if ids is not None}
    is_zero = x.name == b.fill((), x.dtype, 0).name and x.dtype.is_floating_point
    if not (adds and is_zero) or any(ids.dtype == torch.bool for ids in indexed.values()):
        return None
    if x.rank == 2 and list(indexed) == [0] and g.rank <= indexed[0].rank + 1:
        ids = flat_positions(b, [indexed[0]], x.shape[:1])
        return _Rows(broadcast(b, g, (*ids.shape, x.shape[1])), ids)
    are_adjacent = max(indexed) - min(indexed) < len(indexed)
    if g.rank > x.rank or not are_adjacent or not _is_grid([*indexed.values()]):
        return None
    shape = [product(indexed[a].shape) if a in indexed else n for a, n in enumerate(x.shape)]
    g = broadcast(b, g, tuple(shape))
    for axis, ids in indexed.items():
        ids = flat_positions(b, [reshape(b, ids, (shape[axis],))], (x.shape[axis],))
        shape[axis] = x.shape[axis]
        zeros = splat(b, Spec(tuple(shape), widened(x.dtype)), 0)
        g = updated(b, zeros, axis, ids.placed(g.shape, [axis]), g, "sum")
    return g


@lowers_backward("slice_backward")
def _slice(b: Builder, out: Spec, g: Tensor, _: Any, axis: int, *window: Size) -> Slice:
    start, _, step = window
    return Slice(g, axis % out.rank, slice_start(start, out.shape[axis]), step)


@lowers_backward("select_backward")
def _select(b: Builder, out: Spec, g: Tensor, _: Any, axis: int, at: Size) -> Slice:
    return Slice(g.unsqueeze(axis), axis % out.rank, position_in(at, out.shape[axis]))


@lowers_backward("_efficientzerotensor")
def _zeros(b: Builder, out: Spec, *_: Any) -> Tensor:
    return splat(b, out, 0)
