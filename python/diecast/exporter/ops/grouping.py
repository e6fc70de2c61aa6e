"""Finds, for each element of a scatter's result, the updates that go to it.

Threads can share a loop nest only if each element is written once, so the updates are sorted by
where they go, and each element then reads its own. That needs no atomic op, so a sum has the same
order in every run.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import element_at
from diecast.exporter.scalar import Block, Scalar
from diecast.exporter.sizes import plain
from diecast.exporter.spelling import INDEX, Size
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import narrow


def _bit_length(number: Scalar) -> Scalar:
    return (64 - number.to(torch.int64).apply("math.ctlz")).to(INDEX)


def _bisect(low: Scalar, high: Scalar, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """The first position from `low` on for which `is_before` fails, or `high` if none before it."""
    steps = _bit_length(high - low)

    def step(trip: Scalar, found: Scalar) -> Scalar:
        further = found + trip.like(1).apply("arith.shli", trip.block.use(steps) - trip - 1)
        return ((further <= high) & is_before(further.minimum(high) - 1)).select(further, found)

    return low.block.fold(low.like(0), steps, low, step)


def _reader(body: Block, keys: Tensor) -> Callable[[Scalar], Scalar]:
    """Reads along the last axis, where the first loops of `body` say."""
    row = [body.loop_index(loop) for loop in range(keys.rank - 1)]
    return lambda at: element_at(at.block, keys, [*row, at])


def _merge_runs(b: Builder, level: Size, keys: Tensor) -> Tensor:
    """Merges each pair of sorted runs of 2 ** level keys.

    An element searches for how many of the keys before it come from the left run.
    """

    def merged(body: Block) -> Scalar:
        key, here = _reader(body, keys), body.loop_index(keys.rank - 1)
        count = b.number(body, keys.shape[-1], INDEX)
        run = here.like(1).apply("arith.shli", b.number(body, level, INDEX))
        start = here & -(run + run)
        middle = (start + run).minimum(count)
        end = (middle + run).minimum(count)
        most = here.minimum(middle)
        in_order = key(middle - 1) <= key(middle.minimum(end - 1))
        least = in_order.select(most, start.maximum(here - (end - middle)))
        last = middle + here - 1
        left = _bisect(least, most, lambda at: key(at) < key(at.block.use(last) - at))
        right = middle + here - left
        first, second = key(left.minimum(middle - 1)), key(right.minimum(end - 1))
        return ((right >= end) | ((left < middle) & (first < second))).select(first, second)

    return b.generate(keys.shape, keys.dtype, [], merged)


def _sorted(b: Builder, keys: Tensor) -> Tensor:
    """Sorts distinct integers along the last axis."""
    count = keys.shape[-1]
    if isinstance(count, int):
        end = b.sizes.value((count - 1).bit_length() + 1)
    else:
        end = _bit_length(b.sizes.value(count).maximum(1) - 1) + 1
    return b.loop(end, keys, lambda level, _, runs: _merge_runs(b, level, runs))


@dataclass(frozen=True)
class Groups:
    """The updates along `axis`, in the order of the positions that they go to."""

    keys: Tensor
    """Each is `target * count + source`, for `count` updates. Its last axis stands for `axis`."""
    axis: int
    others: tuple[int, ...]
    """The axes that the other axes of `keys` stand for. Along the rest, the ids only repeat."""

    @staticmethod
    def of(b: Builder, ids: Tensor, axis: int) -> "Groups":
        order = [*sorted(set(ids.axes) - {axis}), axis]
        shape = tuple(ids.shape[a] for a in order)

        def key(body: Block, target: Scalar) -> Scalar:
            count = b.number(body, shape[-1], torch.int64)
            return target.to(torch.int64) * count + body.loop_index(len(order) - 1).to(torch.int64)

        compact = ids.value.placed(shape, [order.index(a) for a in ids.axes])
        keys = _sorted(b, b.generate(shape, torch.int64, [compact], key))
        return Groups(keys, axis, tuple(order[:-1]))

    def _least_key(self, b: Builder, target: Scalar) -> Scalar:
        return target.to(torch.int64) * b.number(target.block, self.keys.shape[-1], torch.int64)

    def bounds(self, b: Builder, x: Tensor) -> list[Tensor]:
        """For each element of `x`, the positions at which its keys start and end."""
        (*rows, count), targets = self.keys.shape, x.shape[self.axis]

        def start(body: Block) -> Scalar:
            key, least = _reader(body, self.keys), self._least_key(b, body.loop_index(len(rows)))
            end = b.number(body, count, INDEX)
            return _bisect(end.like(0), end, lambda at: key(at) < least)

        starts = b.generate((*rows, plain(targets + 1)), torch.int64, [], start)
        pair = (narrow(b, starts, len(rows), shift, targets) for shift in (0, 1))
        return [each.placed(x.shape, [*self.others, self.axis]) for each in pair]

    def source(self, b: Builder, here: list[Scalar], at: Scalar) -> Scalar:
        """The position along `axis` of the update whose key is `at`, for the element `here`."""
        key = element_at(at.block, self.keys, [*(here[a] for a in self.others), at])
        return (key - self._least_key(b, here[self.axis])).to(INDEX)
