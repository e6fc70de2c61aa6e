"""The gradients of ops that read or write elements at computed positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.gradients.elementwise import masked
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.gradients.sums import Part, plus
from diecast.exporter.loops import convert, pointwise, reduce
from diecast.exporter.ops.contraction import accumulate
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.indexing import count_to, first_indexed, gather, index
from diecast.exporter.ops.scatter import flat_positions, index_put, scatter
from diecast.exporter.scalar import Block, Scalar, widened
from diecast.exporter.sizes import product
from diecast.exporter.spelling import INDEX
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense, pad, reshape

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


@differentiates("embedding")
def _embedding(b: Builder, g: Tensor, out: Tensor, table: Tensor, ids: Tensor, *rest: Any) -> Any:
    padding, by_frequency, _ = rest
    if by_frequency:
        raise ExportError("scale_grad_by_freq is not supported; turn it off")
    if padding >= 0:
        ids = pointwise(b, ids.shape, ids.dtype, [ids], lambda at: at.ne(padding).select(at, -1))
    return [_as_rows(b, g, ids)]


@differentiates("index.Tensor _unsafe_index.Tensor")
def _index(b: Builder, g: Tensor, out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    indexed = {axis: ids for axis, ids in enumerate(indices) if ids is not None}
    sizes = tuple(x.shape[axis] for axis in indexed)
    ids = flat_positions(b, list(indexed.values()), sizes)
    span = range(first_indexed(indexed), first_indexed(indexed) + ids.rank)
    rows = _as_rows(b, g.permute([*span, *(a for a in range(g.rank) if a not in span)]), ids)
    if x.rank == 2 and list(indexed) == [0]:
        return [rows]
    order = [*indexed, *(axis for axis in range(x.rank) if axis not in indexed)]
    total = rows.added_to(b, None, Spec((product(sizes), rows.values.shape[1]), widened(g.dtype)))
    total = reshape(b, total, x.permute(order).shape)
    return [total.permute([order.index(axis) for axis in range(x.rank)])]


@differentiates("index_select")
def _index_select(b: Builder, g: Tensor, out: Tensor, x: Tensor, axis: int, ids: Tensor) -> Any:
    ids = reshape(b, ids, (product(ids.shape),))
    return _index(b, g, out, x, [*[None] * (axis % x.rank), ids])


def scattered(b: Builder, g: Tensor, x: Tensor, axis: int, ids: Tensor) -> Tensor:
    """The gradient of `x`, from that of its elements at `ids` along `axis`."""
    zeros = splat(b, Spec(x.shape, g.dtype), 0)
    return scatter(b, zeros, zeros, axis, ids, g, adds=True)


differentiates("gather")(lambda b, g, out, x, axis, ids, _: [scattered(b, g, x, axis, ids)])


def _of_source(b: Builder, g: Tensor, axis: int, ids: Tensor, source: Any) -> Tensor | None:
    if not isinstance(source, Tensor):
        return None
    if g.rank == 0 or ids.rank == 0:
        g, ids = (t if t.rank else t.unsqueeze(0) for t in (g, ids))
    unused = [(0, n - used) for n, used in zip(source.shape, ids.shape, strict=False)]
    return pad(b, gather(b, ids, g, axis, ids), unused, 0)


@differentiates("scatter.src scatter.value")
def _scatter(
    b: Builder, g: Tensor, out: Tensor, x: Any, axis: int, ids: Tensor, source: Any
) -> Any:
    return [scatter(b, g, g, axis, ids, 0), None, None, _of_source(b, g, axis, ids, source)]


differentiates("scatter_add")(lambda b, g, out, x, *rest: [g, None, None, _of_source(b, g, *rest)])


@differentiates("index_put")
def _index_put(
    b: Builder, g: Tensor, out: Tensor, x: Tensor, indices: Any, value: Tensor, adds: bool
) -> Any:
    indexed = {axis: ids for axis, ids in enumerate(indices) if ids is not None}
    axis, ids = next(iter(indexed.items()))
    if ids.dtype == torch.bool:
        filled, kept = masked(b, g, ids.placed(g.shape, range(axis, g.rank)))
        return [kept, None, filled]
    span = flat_positions(b, list(indexed.values()), tuple(x.shape[a] for a in indexed)).shape
    rest = tuple(size for a, size in enumerate(x.shape) if a not in indexed)
    first = first_indexed(indexed)
    assigned = index(b, Spec((*rest[:first], *span, *rest[first:]), g.dtype), g, indices)
    kept = g if adds else index_put(b, g, g, indices, b.fill((), g.dtype, 0), False)
    return [kept, None, assigned]
