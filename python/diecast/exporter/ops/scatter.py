"""Lowers writes at computed positions as reads: each element takes the updates that hit it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, element_at, extreme, pointwise
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.elementwise import where
from diecast.exporter.ops.grouping import Groups
from diecast.exporter.ops.indexing import checked, first_indexed, from_start
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Block, Scalar, is_float, widened
from diecast.exporter.sizes import product, same_size
from diecast.exporter.spelling import INDEX, Shape
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, insert, narrow, reshape

_FEW_UPDATES = 8
"""Comparing each element's position with so many ids costs less than sorting them."""

_COMBINATIONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "assign": lambda _, update: update,
    **dict.fromkeys(("add", "sum", "mean"), Scalar.__add__),
    **dict.fromkeys(("multiply", "prod"), Scalar.__mul__),
    "amax": Scalar.maximum,
    "amin": Scalar.minimum,
}


def updated(b: Builder, x: Tensor, axis: int, ids: Tensor, updates: Tensor, how: str) -> Tensor:
    """Combines each element with its updates in turn, as PyTorch does on a CPU.

    `ids` have the shape of `updates` and, apart from `axis`, of `x`. One that is out of range hits
    no element.
    """
    if ids.is_empty:
        return x
    combine, wide, count = _COMBINATIONS[how], widened(x.dtype), ids.shape[axis]

    def compare(body: Block, element: Scalar, *rest: Scalar) -> Scalar:
        here, total = body.loop_index(axis).to(torch.int64), element.to(wide)
        for at, update in zip(rest[::2], rest[1::2], strict=True):
            total = at.to(torch.int64).eq(here).select(combine(total, update.to(wide)), total)
        return total

    if isinstance(count, int) and count <= _FEW_UPDATES:
        each = (narrow(b, t, axis, i, 1) for i in range(count) for t in (ids, updates))
        return b.generate(x.shape, x.dtype, [x, *(broadcast(b, t, x.shape) for t in each)], compare)
    groups = Groups.of(b, ids, axis)

    def collect(body: Block, element: Scalar, start: Scalar, end: Scalar) -> Scalar:
        here = [body.loop_index(loop) for loop in range(x.rank)]

        def take(at: Scalar, total: Scalar) -> Scalar:
            position = [*here[:axis], groups.source(b, here, at), *here[axis + 1 :]]
            return combine(total, element_at(at.block, updates, position).to(wide))

        return body.fold(start.to(INDEX), end.to(INDEX), element.to(wide), take)

    return b.generate(x.shape, x.dtype, [x, *groups.bounds(b, x)], collect)


def _reduced(
    b: Builder, x: Tensor, axis: int, ids: Tensor, updates: Tensor, how: str, with_x: bool
) -> Tensor:
    """Unless `with_x`, an element that has updates is left out of their reduction."""

    def each(value: float, dtype: torch.dtype) -> Tensor:
        return splat(b, Spec(ids.shape, dtype), value)

    if not with_x:
        neutral: float = int(how == "prod")
        if how in ("amax", "amin"):
            neutral = extreme(x.dtype, largest=how == "amin")
        x = updated(b, x, axis, ids, each(neutral, x.dtype), "assign")
    if how != "mean":
        return updated(b, x, axis, ids, updates, how)
    sums = updated(b, convert(b, x, widened(x.dtype)), axis, ids, updates, how)
    counts = splat(b, Spec(x.shape, torch.int64), int(with_x))
    counts = updated(b, counts, axis, ids, each(1, torch.int64), "sum")

    def divide(total: Scalar, count: Scalar) -> Scalar:
        count = count.maximum(1)
        return (
            total / count.to(total.dtype) if is_float(x.dtype) else total.to(count.dtype) // count
        )

    return pointwise(b, x.shape, x.dtype, [sums, counts], divide)


def _corner(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    for axis, size in enumerate(shape):
        x = narrow(b, x, axis, 0, size)
    return x


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    b: Builder,
    out: Spec,
    x: Tensor,
    axis: int,
    ids: Tensor,
    source: Any,
    how: str = "assign",
    with_x: bool = True,
) -> Tensor:
    if ids.is_empty:
        return x
    x, ids = (t if t.rank else t.unsqueeze(0) for t in (x, ids))
    axis %= x.rank
    if not isinstance(source, Tensor):
        source = splat(b, Spec(ids.shape, x.dtype), source)
    source = _corner(b, source if source.rank else source.unsqueeze(0), ids.shape)
    reached = (*ids.shape[:axis], x.shape[axis], *ids.shape[axis + 1 :])
    ids = checked(b, ids, x.shape[axis])
    part = _reduced(b, _corner(b, x, reached), axis, ids, source, how, with_x)
    if not all(map(same_size, reached, x.shape)):
        part = insert(b, part, x, [0] * x.rank, [1] * x.rank)
    return reshape(b, part, out.shape)


lowers("scatter_add")(functools.partial(scatter, how="sum"))


@lowers("index_reduce")
def _index_reduce(
    b: Builder, out: Spec, x: Tensor, axis: int, ids: Tensor, source: Tensor, *options: Any
) -> Tensor:
    source = source if source.rank else source.unsqueeze(0)
    ids = reshape(b, ids, (source.shape[axis],)).placed(source.shape, [axis % source.rank])
    return scatter(b, out, x, axis, ids, source, *options)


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


@lowers("index_put _unsafe_index_put")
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
    flat = updated(b, flat, first, ids, convert(b, updates, x.dtype), "sum" if adds else "assign")
    return reshape(b, flat, x.shape).permute([order.index(axis) for axis in range(x.rank)])
