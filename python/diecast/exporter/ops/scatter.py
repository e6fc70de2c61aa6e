"""Lowers writes at computed positions as reads: each element looks for the updates that hit it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.elementwise import where
from diecast.exporter.ops.indexing import checked, first_indexed, from_start, gather
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.sizes import product, same_size
from diecast.exporter.spelling import Shape
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, dense, insert, narrow, reshape


def _corner(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    for axis, size in enumerate(shape):
        x = narrow(b, x, axis, 0, size)
    return x


def _updated(b: Builder, x: Tensor, axis: int, ids: Tensor, updates: Tensor, adds: bool) -> Tensor:
    """`ids` are in range, and have the shape of `updates` and, apart from `axis`, of `x`."""
    if ids.is_empty:
        return x
    ids = ids if axis in ids.axes else dense(b, ids)

    def searched(tensor: Tensor) -> tuple[Tensor, list[int]]:
        return tensor, [x.rank if a == axis else a for a in tensor.axes]

    def hits(at: Scalar) -> Scalar:
        return at.eq(at.block.loop_index(axis).to(at.dtype))

    def add(at: Scalar, update: Scalar, total: Scalar) -> Scalar:
        return total + hits(at).select(update.to(total.dtype), 0)

    def latest(at: Scalar, found: Scalar) -> Scalar:
        return found.maximum(hits(at).select(at.block.loop_index(x.rank).to(found.dtype), -1))

    loops = (range(x.rank), x.rank + 1)
    if adds:
        zeros = b.fill(x.shape, widened(x.dtype), 0)
        sums = b.generic([searched(ids), searched(updates)], zeros, *loops, add)
        return pointwise(b, x.shape, x.dtype, [x, sums], lambda e, s: e.to(s.dtype) + s)
    source = b.generic([searched(ids)], b.fill(x.shape, torch.int64, -1), *loops, latest)
    readable = pointwise(b, x.shape, torch.int64, [source], lambda at: at.maximum(0))
    inputs = [source, gather(b, x, updates, axis, readable), x]
    return pointwise(b, x.shape, x.dtype, inputs, lambda at, new, old: (at >= 0).select(new, old))


@lowers("scatter.src scatter.value")
def scatter(
    b: Builder, out: Spec, x: Tensor, axis: int, ids: Tensor, source: Any, adds: bool = False
) -> Tensor:
    if ids.is_empty:
        return x
    x, ids = (t if t.rank else t.unsqueeze(0) for t in (x, ids))
    axis %= x.rank
    if not isinstance(source, Tensor):
        source = splat(b, Spec(ids.shape, x.dtype), source)
    source = _corner(b, source if source.rank else source.unsqueeze(0), ids.shape)
    reached = (*ids.shape[:axis], x.shape[axis], *ids.shape[axis + 1 :])
    part = _updated(b, _corner(b, x, reached), axis, checked(b, ids, x.shape[axis]), source, adds)
    if not all(map(same_size, reached, x.shape)):
        part = insert(b, part, x, [0] * x.rank, [1] * x.rank)
    return reshape(b, part, out.shape)


lowers("scatter_add")(functools.partial(scatter, adds=True))


def flat_positions(b: Builder, indices: Sequence[Tensor], sizes: Shape) -> Tensor:
    """Where the indices, broadcast together, point in a row-major array of `sizes`."""
    rank = max(ids.rank for ids in indices)
    shapes = [(1,) * (rank - ids.rank) + ids.shape for ids in indices]
    shape = tuple(next((n for n in each if n != 1), 1) for each in zip(*shapes, strict=True))

    def flatten(flat: Scalar, *rest: Scalar) -> Scalar:
        for at, size in zip(rest, sizes[1:], strict=True):
            flat = flat * b.number(flat.block, size, torch.int64) + at
        return flat

    valid = [checked(b, from_start(b, x, n), n) for x, n in zip(indices, sizes, strict=True)]
    return pointwise(b, shape, torch.int64, valid, flatten)


def _put_masked(
    b: Builder, x: Tensor, indexed: dict[int, Tensor], value: Tensor, adds: bool
) -> Tensor:
    (first, mask), *others = indexed.items()
    if others or value.rank or adds:
        raise ExportError("assignment under a boolean mask is supported only as x[mask] = scalar")
    return where(b, x, mask.placed(x.shape, range(first, x.rank)), value, x)


@lowers("index_put")
def index_put(
    b: Builder, out: Spec, x: Tensor, indices: Sequence[Tensor | None], value: Tensor, adds: bool
) -> Tensor:
    indexed = {axis: ids for axis, ids in enumerate(indices) if ids is not None}
    if any(ids.dtype == torch.bool for ids in indexed.values()):
        return _put_masked(b, x, indexed, value, adds)
    # The indexed axes become one: in their place if they are adjacent, and otherwise first.
    first = first_indexed(indexed)
    rest = [axis for axis in range(x.rank) if axis not in indexed]
    order = [*rest[:first], *indexed, *rest[first:]]
    x, last = x.permute(order), first + len(indexed)
    before, sizes, after = x.shape[:first], x.shape[first:last], x.shape[last:]

    ids = flat_positions(b, list(indexed.values()), sizes)
    shape = (*before, product(ids.shape), *after)
    assigned = (*before, *ids.shape, *after)
    # The value may have more dimensions than it fills, if the first ones are of size 1.
    value = reshape(b, value, value.shape[max(value.rank - len(assigned), 0) :])
    updates = reshape(b, broadcast(b, value, assigned), shape)
    ids = reshape(b, ids, shape[first : first + 1]).placed(shape, [first])
    flat = reshape(b, x, (*before, product(sizes), *after))
    flat = _updated(b, flat, first, ids, convert(b, updates, x.dtype), adds)
    return reshape(b, flat, x.shape).permute([order.index(axis) for axis in range(x.rank)])
