"""Lowers the backward kernels of slices and lookups, whose results are mostly zeros."""

from collections.abc import Sequence
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import pointwise
from diecast.exporter.ops.backward.registry import lowers_backward
from diecast.exporter.ops.backward.rows import Rows
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.indexing import first_indexed
from diecast.exporter.ops.scatter import flat_positions
from diecast.exporter.ops.shape import position_in, slice_start
from diecast.exporter.scalar import widened
from diecast.exporter.sizes import product
from diecast.exporter.spelling import Size
from diecast.exporter.sums import Part, Slice
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, reshape


@lowers_backward("embedding_dense_backward")
def _embedding(b: Builder, out: Spec, g: Tensor, ids: Tensor, *options: Any) -> Part | None:
    _, padding, by_frequency = options
    if by_frequency:
        return None
    if padding >= 0:
        ids = pointwise(b, ids.shape, ids.dtype, [ids], lambda at: at.ne(padding).select(at, -1))
    return Rows.of(b, g, ids)


@lowers_backward("index_put _unsafe_index_put")
def _added_to_zeros(
    b: Builder, out: Spec, x: Tensor, indices: Sequence[Tensor | None], g: Tensor, adds: bool
) -> Tensor | Part | None:
    """The gradient of indexing."""
    indexed = {axis: ids for axis, ids in enumerate(indices) if ids is not None}
    is_zero = x.name == b.fill((), x.dtype, 0).name and x.dtype.is_floating_point
    if not (adds and is_zero) or any(ids.dtype == torch.bool for ids in indexed.values()):
        return None
    sizes, first = tuple(x.shape[axis] for axis in indexed), first_indexed(indexed)
    others = [axis for axis in range(x.rank) if axis not in indexed]
    ids, rest = flat_positions(b, list(indexed.values()), sizes), [x.shape[a] for a in others]
    if g.rank > len(rest) + ids.rank:
        return None
    g = broadcast(b, g, (*rest[:first], *ids.shape, *rest[first:]))
    span = range(first, first + ids.rank)
    rows = Rows.of(b, g.permute([*span, *(a for a in range(g.rank) if a not in span)]), ids)
    if x.rank == 2 and list(indexed) == [0]:
        return rows
    order = [*indexed, *others]
    total = rows.added_to(b, None, Spec((product(sizes), rows.values.shape[1]), widened(g.dtype)))
    total = reshape(b, total, x.permute(order).shape)
    return total.permute([order.index(axis) for axis in range(x.rank)])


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
