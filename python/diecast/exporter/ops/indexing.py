"""Lowers ops that read elements at computed positions."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.loops import lookup, map_elements, pointwise
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Block, Scalar
from diecast.exporter.spelling import INDEX, Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, reshape


class Picked(Tensor):
    """Whole matrices of a stack. The compiler fuses them if one contraction alone reads them."""


@lowers("embedding")
def _embedding(b: Builder, out: Spec, table: Tensor, ids: Tensor, *_: Any) -> Tensor:
    ids = ids.placed(out.shape, range(ids.rank))
    return lookup(b, table, out.shape, [ids], lambda here, rows: [rows[0], here[-1]])


def count_to(b: Builder, size: Size) -> Tensor:
    return b.generate((size,), torch.int64, [], lambda body: body.loop_index(0))


def checked(b: Builder, ids: Tensor, size: Size) -> Tensor:
    """Reading the ids from a table of themselves makes one that is out of range an error."""
    found = lookup(b, count_to(b, size), ids.value.shape, [ids.value], lambda _, at: at)
    return found.placed(ids.shape, ids.axes)


@lowers("one_hot")
def _one_hot(b: Builder, out: Spec, ids: Tensor, _: Any) -> Tensor:
    inputs = [checked(b, ids, out.shape[-1]).unsqueeze(-1), count_to(b, out.shape[-1])]
    return pointwise(b, out.shape, out.dtype, inputs, Scalar.eq)


@lowers("index_select")
def _index_select(b: Builder, out: Spec, x: Tensor, axis: int, ids: Tensor) -> Tensor:
    if x.rank == 0:
        return gather(b, out, x, axis, reshape(b, ids, ()))
    return gather(b, out, x, axis, ids.placed(out.shape, [axis % x.rank]))


@lowers("gather")
def gather(b: Builder, out: Spec, x: Tensor, axis: int, ids: Tensor, *_: Any) -> Tensor:
    x = x if x.rank else x.unsqueeze(0)
    axis %= x.rank
    return lookup(b, x, out.shape, [ids], lambda here, at: [*here[:axis], *at, *here[axis + 1 :]])


def from_start(b: Builder, ids: Tensor, size: Size) -> Tensor:
    """Resolves negative positions, apart from the lookup, which then has an embedding's form."""

    def resolve(body: Block, element: Scalar) -> Scalar:
        at = element.to(torch.int64)
        return (at < 0).select(at + b.number(body, size, torch.int64), at)

    return map_elements(b, ids.shape, torch.int64, [ids], resolve)


def first_indexed(axes: Collection[int]) -> int:
    """The indices' dimensions replace adjacent indexed axes, and otherwise come first."""
    return min(axes) if max(axes) - min(axes) < len(axes) else 0


@lowers("index.Tensor _unsafe_index.Tensor")
def index(b: Builder, out: Spec, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    if any(ids and ids.dtype == torch.bool for ids in indices):
        raise ExportError("what a boolean mask selects depends on tensor data; use torch.where")
    indexed = {
        axis: from_start(b, ids, x.shape[axis])
        for axis, ids in enumerate(indices)
        if ids is not None
    }
    count = out.rank - x.rank + len(indexed)
    first = first_indexed(indexed)
    span = range(first, first + count)
    shape = out.shape[first : first + count]
    operands = [broadcast(b, ids, shape).placed(out.shape, span) for ids in indexed.values()]

    def locate(here: list[Scalar], chosen: list[Scalar]) -> list[Scalar]:
        position = [at for loop, at in enumerate(here) if loop not in span]
        for axis, at in zip(indexed, chosen, strict=True):
            position.insert(axis, at)
        return position

    result = lookup(b, x, out.shape, operands, locate)
    picks = x.rank == 3 and list(indexed) == [0] and count == 1
    return Picked(**vars(result)) if picks else result


@lowers("flip")
def flip(b: Builder, out: Spec, x: Tensor, axes: Sequence[int]) -> Tensor:
    flipped = {axis % max(x.rank, 1) for axis in axes}

    def locate(here: list[Scalar], _: list[Scalar]) -> list[Scalar]:
        return [
            b.number(at.block, x.shape[axis] - 1, INDEX) - at if axis in flipped else at
            for axis, at in enumerate(here)
        ]

    return lookup(b, x, out.shape, [], locate)
