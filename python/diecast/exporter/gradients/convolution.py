"""The gradients of convolutions and pooling."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.gradients.elementwise import derive, masked
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.gradients.shape import unpadded
from diecast.exporter.gradients.sums import plus
from diecast.exporter.loops import convert, pointwise
from diecast.exporter.ops import convolution as forward
from diecast.exporter.ops.convolution import Window, each, window_of
from diecast.exporter.ops.reduction import count_along, total_along
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.sizes import plain
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, dense, insert, narrow, pad, reshape


def _of_kernel(
    b: Builder, g: Tensor, x: Tensor, weight: Tensor, strides: Any, gaps: Any, groups: int
) -> Tensor:
    """The gradient of the weight of `correlate`."""
    filters, channels, *taps = weight.shape
    x = dense(b, reshape(b, x, (x.shape[0], groups, channels, *x.shape[2:])))
    g = dense(b, reshape(b, g, (g.shape[0], groups, filters // groups, *g.shape[2:])))
    init = b.fill((groups, filters // groups, channels, *taps), widened(x.dtype), 0)
    # The loops are the result's dimensions, then the batch, then the positions in `g`.
    batch, loops = init.rank, init.rank + 1 + len(taps)
    sums = b.generic(
        [
            (g, [batch, 0, 1, *range(batch + 1, loops)]),
            (x, [batch, 0, 2, *forward.slide(batch + 1, 3, strides, gaps)]),
        ],
        init,
        range(init.rank),
        loops,
        lambda p, q, total: total + p.to(init.dtype) * q.to(init.dtype),
    )
    return reshape(b, sums, weight.shape)


def _of_bias(b: Builder, g: Tensor) -> Tensor:
    return reshape(b, total_along(b, g, [0, *range(2, g.rank)], widened(g.dtype)), g.shape[1:2])


@differentiates("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def _convolution(b: Builder, g: Tensor, out: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    _, strides, padding, gaps, groups = rest
    strides, gaps = each(strides, weight.rank - 2), each(gaps, weight.rank - 2)
    margins = forward.margins_of(weight, padding, gaps)
    g, x = (t if t.rank == weight.rank else t.unsqueeze(0) for t in (g, x))
    x = pad(b, x, margins, 0)
    sizes = zip(x.shape[2:], g.shape[2:], weight.shape[2:], strides, gaps, strict=True)
    unread = [plain(n - (m - 1) * step - (taps - 1) * gap - 1) for n, m, taps, step, gap in sizes]
    dx = forward.transposed_convolution(b, x, g, weight, None, strides, [0], unread, groups, gaps)
    dweight = _of_kernel(b, g, x, weight, strides, gaps, groups)
    return [unpadded(b, dx, margins), dweight, _of_bias(b, g)]


@differentiates("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def _transposed(b: Builder, g: Tensor, out: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    _, strides, padding, _, groups, gaps = rest
    strides, gaps = each(strides, weight.rank - 2), each(gaps, weight.rank - 2)
    g, x = (t if t.rank == weight.rank else t.unsqueeze(0) for t in (g, x))
    padded = pad(b, g, forward.margins_of(weight, padding, gaps), 0)
    dx = forward.correlate(b, padded, weight, x.shape[2:], strides, gaps, groups)
    return [dx, _of_kernel(b, x, padded, weight, strides, gaps, groups), _of_bias(b, g)]


def _pooled(
    b: Builder, x: Tensor, out: Tensor, window: Window, term: Callable[[Tensor], Tensor]
) -> Tensor:
    """Adds up the `term` of each tap, which is given the elements that the tap reads."""
    taps, strides, _, gaps = window
    lead, margins = x.rank - len(taps), forward.pool_margins(x, out, window)
    x, steps = pad(b, x, margins, -torch.inf), [1] * lead + strides
    zeros, total = b.fill(x.shape, widened(x.dtype), 0), None
    for tap in itertools.product(*map(range, taps)):
        starts = [0] * lead + [at * gap for at, gap in zip(tap, gaps, strict=True)]
        read = x
        for axis in range(lead, x.rank):
            read = narrow(b, read, axis, starts[axis], out.shape[axis], steps[axis])
        total = plus(b, total, insert(b, convert(b, term(read), zeros.dtype), zeros, starts, steps))
    return unpadded(b, total or zeros, margins)


def _max_pool(count: int, b: Builder, g: Tensor, out: Tensor, x: Tensor, *options: Any) -> Any:
    def first_peak(read: Tensor) -> Tensor:
        nonlocal g
        term, g = masked(b, g, pointwise(b, out.shape, torch.bool, [read, out], Scalar.eq))
        return term

    return [_pooled(b, x, out, window_of(count, *options[:4]), first_peak)]


def _average_pool(count: int, b: Builder, g: Tensor, out: Tensor, x: Tensor, *options: Any) -> Any:
    share = forward.averaged(count, b, g, x, *options)
    return [_pooled(b, x, out, window_of(count, *options[:3]), lambda _: share)]


for _count in (1, 2, 3):
    differentiates(f"max_pool{_count}d")(functools.partial(_max_pool, _count))
    differentiates(f"avg_pool{_count}d")(functools.partial(_average_pool, _count))


@differentiates("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def _adaptive_pool(b: Builder, g: Tensor, out: Tensor, x: Tensor, size: Sequence[int]) -> Any:
    shape, windows = forward.adaptive_windows(x, size)
    g = reshape(b, g, tuple(1 if axis in windows else n for axis, n in enumerate(shape)))
    share = derive(b, lambda g, n: g / n, g, n=count_along(Spec(shape, x.dtype), windows))
    return [reshape(b, broadcast(b, share, shape), x.shape)]
