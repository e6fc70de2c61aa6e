"""Lowers the backward kernels of pooling."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise
from diecast.exporter.ops import LOWERINGS
from diecast.exporter.ops import convolution as forward
from diecast.exporter.ops.backward.convolution import unpadded
from diecast.exporter.ops.backward.registry import lowers_backward
from diecast.exporter.ops.convolution import Window, window_of
from diecast.exporter.ops.elementwise import evaluate
from diecast.exporter.ops.indexing import count_to
from diecast.exporter.ops.reduction import count_along
from diecast.exporter.ops.registry import aten_ops
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.sizes import product
from diecast.exporter.sums import plus
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, dense, insert, narrow, pad, reshape


def _positions(b: Builder, x: Spec, out: Spec, window: Window) -> Tensor:
    """Each element's number within its image, and -1 in the padding."""
    image = x.shape[-len(window[0]) :]
    numbers = reshape(b, count_to(b, product(image)), image)
    return dense(b, pad(b, numbers, forward.pool_margins(x, out, window), -1))


def _max_pool_with_indices(count: int, b: Builder, outs: Any, x: Tensor, *options: Any) -> Any:
    """As in PyTorch, a window's last NaN wins, and otherwise its first maximum."""
    out, window = Spec(outs[0].shape, x.dtype), window_of(count, *options[:4])
    peaks: Any = LOWERINGS[aten_ops(f"max_pool{count}d")[0]](b, out, x, *options)
    (taps, strides, _, gaps), lead = window, x.rank - count
    reads = forward.slide(lead, x.rank, strides, gaps)
    inputs = [
        (
            dense(b, pad(b, x, forward.pool_margins(x, out, window), -torch.inf)),
            [*range(lead), *reads],
        ),
        (_positions(b, x, out, window), reads),
        (peaks, peaks.axes),
        (b.empty(tuple(taps), x.dtype), range(x.rank, x.rank + count)),
    ]

    def best(element: Scalar, at: Scalar, peak: Scalar, _: Scalar, found: Scalar) -> Scalar:
        first = (element.eq(peak) & (at >= 0)).select(-at, found)
        return found.maximum(element.ne(element).select(at, first))

    init = b.fill(out.shape, torch.int64, -torch.iinfo(torch.int64).max)
    signed = b.generic(inputs, init, range(x.rank), x.rank + count, best)
    return peaks, pointwise(b, out.shape, torch.int64, [signed], lambda at: at.maximum(-at))


def _spread(
    b: Builder, x: Spec, g: Spec, window: Window, term: Callable[[Tensor], Tensor]
) -> Tensor:
    """Adds up the `term` of each tap, which is given the positions that the tap reads."""
    taps, strides, _, gaps = window
    lead, margins = x.rank - len(taps), forward.pool_margins(x, g, window)
    positions, steps = _positions(b, x, g, window), [1] * lead + strides
    zeros, total = b.fill((*x.shape[:lead], *positions.shape), widened(x.dtype), 0), None
    for tap in itertools.product(*map(range, taps)):
        starts, read = [at * gap for at, gap in zip(tap, gaps, strict=True)], positions
        for axis, start in enumerate(starts):
            read = narrow(b, read, axis, start, g.shape[lead + axis], strides[axis])
        part = convert(b, term(read), zeros.dtype)
        total = plus(b, total, insert(b, part, zeros, [0] * lead + starts, steps))
    return unpadded(b, total or zeros, margins)


def _max_pool(count: int, b: Builder, out: Spec, g: Tensor, x: Tensor, *options: Any) -> Tensor:
    def where_chosen(read: Tensor) -> Tensor:
        inputs = [g, options[-1], read]
        return pointwise(b, g.shape, g.dtype, inputs, lambda e, i, at: i.eq(at).select(e, 0))

    return _spread(b, x, g, window_of(count, *options[:4]), where_chosen)


def _average_pool(count: int, b: Builder, out: Spec, g: Tensor, x: Tensor, *options: Any) -> Tensor:
    share = forward.averaged(count, b, g, out, *options)
    return _spread(b, x, g, window_of(count, *options[:3]), lambda _: share)


def _adaptive_pool(count: int, b: Builder, out: Spec, g: Tensor, x: Tensor) -> Tensor:
    shape, windows = forward.adaptive_windows(x, g.shape[-count:])
    g = reshape(b, g, tuple(1 if axis in windows else n for axis, n in enumerate(shape)))
    operands = [g, count_along(Spec(shape, x.dtype), windows)]
    share = evaluate(b, Spec(g.shape, out.dtype), operands, out.dtype, Scalar.__truediv__)
    return reshape(b, broadcast(b, share, shape), x.shape)


_LOWERINGS: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool_with_indices,
    "max_pool{}d_with_indices_backward": _max_pool,
    "avg_pool{}d_backward": _average_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_pool,
}
for _count, _name in itertools.product((2, 3), _LOWERINGS):
    lowers_backward(_name.format(_count))(functools.partial(_LOWERINGS[_name], _count))
