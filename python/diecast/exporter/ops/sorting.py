"""Lowers `sort` and `topk` by ranking: parallel, but quadratic in the length of the axis."""

from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.ops.indexing import gather
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Scalar, is_float
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense


def _greater(x: Scalar, y: Scalar) -> Scalar:
    """PyTorch's order, in which NaN is above every number."""
    return (x > y) | (x.ne(x) & y.eq(y)) if is_float(x.dtype) else x > y


def _ranks(b: Builder, x: Tensor, axis: int, *, descending: bool) -> Tensor:
    """For each element, how many come before it. Equal ones keep their order."""

    def count(own: Scalar, other: Scalar, total: Scalar) -> Scalar:
        p, q = (other, own) if descending else (own, other)
        earlier = total.block.loop_index(x.rank) < total.block.loop_index(axis)
        return total + (_greater(p, q) | (earlier & ~_greater(q, p))).to(total.dtype)

    others = [x.rank if a == axis else a for a in range(x.rank)]
    init = b.fill(x.shape, torch.int64, 0)
    return b.generic([(x, x.axes), (x, others)], init, range(x.rank), x.rank + 1, count)


def _first_in_order(b: Builder, out: Spec, x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    """The leading elements in sorted order, as many as `out` holds, and their positions."""
    if x.rank == 0:
        return [x, b.fill((), torch.int64, 0)]
    x, axis = dense(b, x), axis % x.rank
    if out.shape[axis] != x.shape[axis]:
        b.require_at_least(x.shape[axis], out.shape[axis], "at least k elements for topk")
    ranks = _ranks(b, x, axis, descending=descending)

    def find(rank: Scalar, found: Scalar) -> Scalar:
        wanted, here = (found.block.loop_index(loop).to(rank.dtype) for loop in (axis, x.rank))
        return found + rank.eq(wanted).select(here, 0)

    others = [x.rank if a == axis else a for a in range(x.rank)]
    init = b.fill(out.shape, torch.int64, 0)
    positions = b.generic([(ranks, others)], init, range(x.rank), x.rank + 1, find)
    return [gather(b, out, x, axis, positions), positions]


@lowers("topk")
def _topk(b: Builder, outs: Any, x: Tensor, _: int, axis: int, largest: bool, *__: Any) -> Any:
    return _first_in_order(b, outs[0], x, axis, largest)


@lowers("sort sort.stable")
def _sort(b: Builder, outs: Any, x: Tensor, *options: Any) -> list[Tensor]:
    return _first_in_order(b, outs[0], x, *options[-2:])
