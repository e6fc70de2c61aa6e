"""Adds rows to a table at computed positions, with loops in which each element is written once."""

from dataclasses import dataclass

import torch
from torch.utils._sympy.functions import FloorDiv

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise, reduce
from diecast.exporter.ops.contraction import accumulate
from diecast.exporter.ops.indexing import count_to
from diecast.exporter.scalar import Block, Scalar
from diecast.exporter.sizes import plain, product
from diecast.exporter.spelling import INDEX
from diecast.exporter.sums import Part, plus
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense, pad, reshape

_USUAL_LOOKUPS = 1024
"""Stands in for a number of lookups that is dynamic."""

_GROUP = 256
"""How many consecutive lookups are compared with each other."""


def _matching_sums(b: Builder, wanted: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    """For [..., M] `wanted`, [..., N] `ids` and [..., N, W] `values`, the sum for each id."""
    operands = [wanted.unsqueeze(-1), ids.unsqueeze(-2)]
    hits = pointwise(b, (*wanted.shape, ids.shape[-1]), values.dtype, operands, Scalar.eq)
    return accumulate(b, hits, values, wanted.shape[:-1])


def _last_match(b: Builder, wanted: Tensor, ids: Tensor) -> Tensor:
    """For [M] `wanted` and [G, N] `ids`, [M, G] positions within each group, or -1 for none."""
    shape = (*wanted.shape, *ids.shape)

    def latest(other: Scalar, own: Scalar, found: Scalar) -> Scalar:
        return found.maximum(own.eq(other).select(found.block.loop_index(2).to(found.dtype), -1))

    inputs = [ids.placed(shape, [1, 2]), wanted.placed(shape, [0])]
    return reshape(b, reduce(b, inputs, [2], torch.int32, -1, latest), shape[:2])


def _row_at(body: Block, rows: Tensor, source: Scalar, before: list[int], column: int) -> Scalar:
    """An element of the row `source`, or 0 if that is -1. Loops give the other coordinates."""
    position = [*map(body.loop_index, before), source.maximum(0).to(INDEX), body.loop_index(column)]
    names = ", ".join(at.name for at in position)
    found = body.scalar(f"tensor.extract {rows.name}[{names}] : {rows.type}", rows.dtype)
    return (source >= 0).select(found, 0)


@dataclass(frozen=True)
class Rows(Part):
    """Row `i` of `values` belongs to row `ids[i]` of a matrix, and to none if that is negative."""

    values: Tensor
    ids: Tensor

    @staticmethod
    def of(b: Builder, values: Tensor, ids: Tensor) -> "Rows":
        """The first axes of `values` are those of `ids`."""
        count, width = product(ids.shape), product(values.shape[ids.rank :])
        ids = dense(b, reshape(b, convert(b, ids, torch.int32), (count,)))
        return Rows(reshape(b, values, (count, width)), ids)

    def _sums_for(self, b: Builder, wanted: Tensor) -> Tensor:
        """Each lookup sums those of its group with its id, and a row takes one sum from a group."""
        (count,), (lookups, width) = wanted.shape, self.values.shape
        if any(isinstance(n, int) and n <= 2 * _GROUP for n in (count, lookups)):
            return _matching_sums(b, wanted, self.ids, self.values)
        groups = plain(FloorDiv(lookups + _GROUP - 1, _GROUP))
        spare = (0, plain(groups * _GROUP - lookups))
        ids = reshape(b, pad(b, self.ids, [spare], -1), (groups, _GROUP))
        values = reshape(b, pad(b, self.values, [spare, (0, 0)], 0), (groups, _GROUP, width))
        sums, sources = _matching_sums(b, ids, ids, values), dense(b, _last_match(b, wanted, ids))

        def add(source: Scalar, total: Scalar) -> Scalar:
            return total + _row_at(total.block, sums, source, [2], 1)

        return b.generic([(sources, [0, 2])], b.fill((count, width), sums.dtype, 0), [0, 1], 3, add)

    def added_to(self, b: Builder, total: Tensor | None, spec: Spec) -> Tensor:
        """Of a table with more rows than there are lookups, each row copies one lookup's sum."""
        (rows, _), (lookups,) = spec.shape, self.ids.shape
        numbers = convert(b, count_to(b, rows), torch.int32)
        usual = lookups if isinstance(lookups, int) else _USUAL_LOOKUPS
        if not isinstance(rows, int) or not 0 < usual < rows:
            return plus(b, total, convert(b, self._sums_for(b, numbers), spec.dtype))
        sources = reshape(b, _last_match(b, numbers, self.ids.unsqueeze(0)), (rows,))
        # A row without a match reads the first sum, so there has to be one even for no lookups.
        wanted = self.ids if isinstance(lookups, int) else pad(b, self.ids, [(0, 1)], -1)
        sources, sums = sources.placed(spec.shape, [0]), self._sums_for(b, wanted)

        def copy(body: Block, source: Scalar, *earlier: Scalar) -> Scalar:
            return sum(earlier, _row_at(body, sums, source, [], 1).to(spec.dtype))

        return b.generate(spec.shape, spec.dtype, [sources, total] if total else [sources], copy)
