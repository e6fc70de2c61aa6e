"""Lowers the backward kernels of slices and lookups, whose results are mostly zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise, reduce
from diecast.exporter.ops.backward.registry import lowers_backward
from diecast.exporter.ops.contraction import accumulate
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.indexing import count_to, first_indexed
from diecast.exporter.ops.scatter import flat_positions
from diecast.exporter.ops.shape import position_in, slice_start
from diecast.exporter.scalar import Block, Scalar, widened
from diecast.exporter.sizes import product
from diecast.exporter.spelling import INDEX, Size
from diecast.exporter.sums import Part, Slice, plus
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, dense, reshape

_USUAL_LOOKUPS = 1024
"""Stands in for a number of lookups that is dynamic."""


@dataclass(frozen=True)
class _Rows(Part):
    """Row `i` of `values` belongs to row `ids[i]` of a matrix, and to none if that is negative."""

    values: Tensor
    ids: Tensor

    def _sums_for(self, b: Builder, wanted: Tensor) -> Tensor:
        shape = (*wanted.shape, *self.ids.shape)
        hits = pointwise(b, shape, self.values.dtype, [wanted.unsqueeze(1), self.ids], Scalar.eq)
        return accumulate(b, hits, self.values, ())

    def added_to(self, b: Builder, total: Tensor | None, spec: Spec) -> Tensor:
        """A product with a vocabulary's one-hot matrix would cost as much as the model's head.

        So each lookup sums those with its id, and each row of a long table copies one such sum.
        """
        (rows, _), (lookups,) = spec.shape, self.ids.shape
        usual = lookups if isinstance(lookups, int) else _USUAL_LOOKUPS
        if not isinstance(rows, int) or not 0 < usual < rows:
            return plus(b, total, convert(b, self._sums_for(b, count_to(b, rows)), spec.dtype))

        def latest(at: Scalar, found: Scalar) -> Scalar:
            row, lookup = (at.block.loop_index(loop).to(at.dtype) for loop in (0, 1))
            return found.maximum(at.eq(row).select(lookup, -1))

        ids = convert(b, self.ids, torch.int32).placed((rows, lookups), [1])
        sources = reduce(b, [ids], [1], torch.int32, -1, latest).placed(spec.shape, [0, 1])
        sums = self._sums_for(b, self.ids)

        def copy(body: Block, source: Scalar, *earlier: Scalar) -> Scalar:
            position = f"{source.maximum(0).to(INDEX).name}, {body.loop_index(1).name}"
            found = body.scalar(f"tensor.extract {sums.name}[{position}] : {sums.type}", sums.dtype)
            return sum(earlier, (source >= 0).select(found, 0).to(spec.dtype))

        return b.generate(spec.shape, spec.dtype, [sources, total] if total else [sources], copy)


def _as_rows(b: Builder, g: Tensor, ids: Tensor) -> _Rows:
    """The first axes of `g` are those of `ids`."""
    count, width = product(ids.shape), product(g.shape[ids.rank :])
    return _Rows(reshape(b, g, (count, width)), dense(b, reshape(b, ids, (count,))))


@lowers_backward("embedding_dense_backward")
def _embedding(b: Builder, out: Spec, g: Tensor, ids: Tensor, *options: Any) -> Part | None:
    _, padding, by_frequency = options
    if by_frequency:
        return None
    if padding >= 0:
        ids = pointwise(b, ids.shape, ids.dtype, [ids], lambda at: at.ne(padding).select(at, -1))
    return _as_rows(b, g, ids)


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
    rows = _as_rows(b, g.permute([*span, *(a for a in range(g.rank) if a not in span)]), ids)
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
