"""Lowers ops that slide a window: convolutions and pooling, in one to three dimensions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.loops import extreme, pointwise
from diecast.exporter.ops.contraction import finish
from diecast.exporter.ops.indexing import flip
from diecast.exporter.ops.reduction import mean
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.spelling import Shape, Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense, insert, pad, reshape


def each(values: Sequence[int], count: int) -> list[int]:
    """ATen lets one value stand for every spatial dimension."""
    return list(values) * count if len(values) == 1 else list(values)


def slide(first_output: int, first_tap: int, strides: Sequence[int], gaps: Sequence[int]) -> Any:
    """The input position that each output position reads for each tap of the window."""
    return [
        f"d{first_output + i} * {stride} + d{first_tap + i} * {gap}"
        for i, (stride, gap) in enumerate(zip(strides, gaps, strict=True))
    ]


def correlate(
    b: Builder, x: Tensor, weight: Tensor, size: Shape, strides: Any, gaps: Any, groups: int
) -> Tensor:
    """[N, C, ...], already padded, with [F, C / groups, ...], giving the accumulators."""
    batch, filters, count = x.shape[0], weight.shape[0], len(size)
    split = (groups,) if groups > 1 else ()
    x = dense(b, reshape(b, x, (batch, *split, weight.shape[1], *x.shape[2:])))
    weight = dense(b, reshape(b, weight, (*split, filters // groups, *weight.shape[1:])))
    init = b.fill((batch, *split, filters // groups, *size), widened(x.dtype), 0)
    # The loops are the result's dimensions, then the channel, then the taps.
    group, channel = [1] * len(split), init.rank
    reads = [0, *group, channel, *slide(channel - count, channel + 1, strides, gaps)]
    taps = [*group, 1 + len(split), *range(channel, channel + 1 + count)]
    sums = b.generic(
        [(x, reads), (weight, taps)],
        init,
        range(init.rank),
        channel + 1 + count,
        lambda p, q, total: total + p.to(init.dtype) * q.to(init.dtype),
    )
    return reshape(b, sums, (batch, filters, *size))


def _add_bias(b: Builder, out: Spec, sums: Tensor, bias: Tensor | None) -> Tensor:
    bias = bias and bias.placed(sums.shape, [1])
    return reshape(b, finish(b, sums, bias, out.dtype), out.shape)


def margins_of(weight: Tensor, padding: Any, gaps: Sequence[int]) -> list[tuple[Size, Size]]:
    """The zeros that a convolution adds before and after each spatial dimension."""
    if padding == "same":
        totals = [gap * (taps - 1) for gap, taps in zip(gaps, weight.shape[2:], strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    return [(p, p) for p in each([0] if padding == "valid" else padding, len(gaps))]


@lowers("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def _convolution(
    b: Builder, out: Spec, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    strides, padding, gaps, groups = options
    count = weight.rank - 2
    strides, gaps = each(strides, count), each(gaps, count)
    margins = margins_of(weight, padding, gaps)
    x = pad(b, x if x.rank == weight.rank else x.unsqueeze(0), margins, 0)
    sums = correlate(b, x, weight, out.shape[-count:], strides, gaps, groups)
    return _add_bias(b, out, sums, bias)


@lowers("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def transposed_convolution(
    b: Builder, out: Spec, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    """Spreads the input out and mirrors it, rather than the weight, which must stay a view."""
    count, groups = weight.rank - 2, options[3]
    strides, padding, extra, gaps = (each(options[i], count) for i in (0, 1, 2, 4))
    spatial = range(2, 2 + count)
    x = x if x.rank == weight.rank else x.unsqueeze(0)
    spread = tuple((n - 1) * stride + 1 for n, stride in zip(x.shape[2:], strides, strict=True))
    zeros = b.fill((*x.shape[:2], *spread), x.dtype, 0)
    x = insert(b, flip(b, x, x, spatial), zeros, [0] * x.rank, [1, 1, *strides])
    reach = [gaps[i] * (weight.shape[2 + i] - 1) - padding[i] for i in range(count)]
    x = pad(b, x, [(reach[i] + extra[i], reach[i]) for i in range(count)], 0)
    channels, filters, *taps = weight.shape
    weight = reshape(b, weight, (groups, channels // groups, filters, *taps)).swap(1, 2)
    weight = reshape(b, weight, (groups * filters, channels // groups, *taps))
    sums = correlate(b, x, weight, out.shape[-count:], [1] * count, gaps, groups)
    return _add_bias(b, out, flip(b, sums, sums, spatial), bias)


Window = tuple[list[int], list[int], list[int], list[int]]
"""The taps, strides, padding and gaps of a pooling."""


def pool_margins(x: Spec, out: Spec, window: Window) -> list[tuple[Size, Size]]:
    taps, strides, padding, gaps = window
    count, lead = len(taps), x.rank - len(taps)
    margins = []
    for i in range(count):
        needed = (out.shape[lead + i] - 1) * strides[i] + (taps[i] - 1) * gaps[i] + 1
        # With a dynamic size, a stride's worth of margin covers whatever ceil_mode may add.
        static = isinstance(x.shape[lead + i], int)
        after = needed - x.shape[lead + i] - padding[i] if static else padding[i] + strides[i] - 1
        margins.append((padding[i], max(after, 0)))
    return margins


def _pool(
    b: Builder,
    x: Tensor,
    init: Tensor,
    window: Window,
    blank: float,
    combine: Callable[[Scalar, Scalar], Scalar],
) -> Tensor:
    """Folds each window, reading `blank` outside `x`."""
    taps, strides, _, gaps = window
    count, lead = len(taps), x.rank - len(taps)
    margins = pool_margins(x, init, window)
    reads = [*range(lead), *slide(lead, x.rank, strides, gaps)]
    inputs = [
        (dense(b, pad(b, x, margins, blank)), reads),
        (b.empty(tuple(taps), x.dtype), range(x.rank, x.rank + count)),
    ]
    return b.generic(inputs, init, range(x.rank), x.rank + count, lambda e, _, t: combine(e, t))


def window_of(count: int, taps: Any, strides: Any, padding: Any, gaps: Any = (1,)) -> Window:
    """From a pooling's options, in which no strides means the window's size."""
    return each(taps, count), each(strides or taps, count), each(padding, count), each(gaps, count)


def _max_pool(count: int, b: Builder, out: Spec, x: Tensor, *options: Any) -> Tensor:
    lowest = extreme(x.dtype, largest=False)
    init = b.fill(out.shape, x.dtype, lowest)
    return _pool(b, x, init, window_of(count, *options[:4]), lowest, Scalar.maximum)


def _window_sums(b: Builder, x: Tensor, shape: Shape, window: Window) -> Tensor:
    wide = widened(x.dtype)
    return _pool(b, x, b.fill(shape, wide, 0), window, 0, lambda e, t: t + e.to(wide))


def averaged(count: int, b: Builder, totals: Tensor, x: Spec, *options: Any) -> Tensor:
    """Divides what belongs to each window over `x` by the number of elements that count."""
    taps, strides, padding, gaps = window_of(count, *options[:3])
    counts_padding, divisor = (*options, None)[4:6]
    wide = widened(x.dtype)
    if divisor is not None:
        return pointwise(b, totals.shape, x.dtype, [totals], lambda t: t.to(wide) / divisor)
    ones = b.fill(x.shape[-count:], wide, 1)
    if counts_padding:
        ones, padding = pad(b, ones, [(p, p) for p in padding], 1), [0] * count
    counts = _window_sums(b, ones, totals.shape[-count:], (taps, strides, padding, gaps))
    return pointwise(b, totals.shape, x.dtype, [totals, counts], lambda t, n: t.to(wide) / n)


def _average_pool(count: int, b: Builder, out: Spec, x: Tensor, *options: Any) -> Tensor:
    totals = _window_sums(b, x, out.shape, window_of(count, *options[:3]))
    return averaged(count, b, totals, x, *options)


for _count in (1, 2, 3):
    lowers(f"max_pool{_count}d")(functools.partial(_max_pool, _count))
    lowers(f"avg_pool{_count}d")(functools.partial(_average_pool, _count))


def adaptive_windows(x: Spec, size: Sequence[int]) -> tuple[Shape, range]:
    """A shape for `x` in which some axes run over one window, and those axes."""
    lead = x.rank - len(size)
    shape = x.shape[:lead]
    for extent, cells in zip(x.shape[lead:], size, strict=True):
        if cells != 1 and extent % cells != 0:
            raise ExportError(f"expected an input size that {cells} divides, found {extent}")
        shape += (cells, extent if cells == 1 else extent // cells)
    return shape, range(lead + 1, len(shape), 2)


@lowers("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def _adaptive_average_pool(b: Builder, out: Spec, x: Tensor, size: Sequence[int]) -> Tensor:
    shape, windows = adaptive_windows(x, size)
    return reshape(b, mean(b, reshape(b, x, shape), windows, out.dtype), out.shape)
