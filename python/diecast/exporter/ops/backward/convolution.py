"""Lowers the backward kernel of convolutions."""

from collections.abc import Sequence
from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert
from diecast.exporter.ops import convolution as forward
from diecast.exporter.ops.backward.registry import lowers_backward
from diecast.exporter.ops.reduction import total_along
from diecast.exporter.scalar import widened
from diecast.exporter.sizes import plain
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense, narrow, pad, reshape


def unpadded(b: Builder, x: Tensor, margins: Sequence[tuple[Size, Size]]) -> Tensor:
    """Takes (before, after) entries off each of the last dimensions."""
    for axis, (low, high) in enumerate(margins, x.rank - len(margins)):
        x = narrow(b, x, axis, low, x.shape[axis] - low - high)
    return x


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


def _of_input(
    b: Builder, g: Tensor, x: Spec, weight: Tensor, strides: Any, gaps: Any, groups: int
) -> Tensor:
    """The gradient of the input of `correlate`."""
    sizes = zip(x.shape[2:], g.shape[2:], weight.shape[2:], strides, gaps, strict=True)
    unread = [plain(n - (m - 1) * step - (taps - 1) * gap - 1) for n, m, taps, step, gap in sizes]
    return forward.transposed_convolution(b, x, g, weight, None, strides, [0], unread, groups, gaps)


@lowers_backward("convolution_backward")
def _convolution(b: Builder, outs: Any, g: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    _, strides, padding, gaps, is_transposed, _, groups, _ = rest
    strides, gaps = (forward.each(option, weight.rank - 2) for option in (strides, gaps))
    g, x = convert(b, g, weight.dtype), convert(b, x, weight.dtype)
    margins = forward.margins_of(weight, padding, gaps)
    dbias = reshape(b, total_along(b, g, [0, *range(2, g.rank)], widened(g.dtype)), g.shape[1:2])
    if is_transposed:
        g = pad(b, g, margins, 0)
        dx = forward.correlate(b, g, weight, x.shape[2:], strides, gaps, groups)
        dweight = _of_kernel(b, x, g, weight, strides, gaps, groups)
    else:
        x = pad(b, x, margins, 0)
        dx = unpadded(b, _of_input(b, g, x, weight, strides, gaps, groups), margins)
        dweight = _of_kernel(b, g, x, weight, strides, gaps, groups)
    return [found for found, out in zip((dx, dweight, dbias), outs, strict=True) if out]
