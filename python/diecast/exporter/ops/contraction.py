"""Lowers matrix products.

A contraction keeps its operands' dtype, accumulates in fp32, adds its bias and rounds once.
"""

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import widened
from diecast.exporter.sizes import product
from diecast.exporter.spelling import Shape
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, dense, reshape


def finish(b: Builder, sums: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Adds the bias to a contraction's accumulators and rounds them."""
    if bias is not None:
        wide = sums.dtype
        sums = pointwise(b, sums.shape, wide, [sums, bias], lambda s, c: s + c.to(wide))
    return convert(b, sums, dtype)


def accumulate(b: Builder, x: Tensor, y: Tensor, batch: Shape) -> Tensor:
    """[..., M, K] times [..., K, N], each broadcast to `batch`."""
    m, n, k = range(len(batch), len(batch) + 3)
    x, y = (broadcast(b, t, (*batch, *t.shape[-2:])) for t in (x, y))
    # Every loop has to run over a dimension that an operand really has.
    x, y = (t if {m, n} <= set(t.axes) else dense(b, t) for t in (x, y))
    if not set(range(m)) <= {*x.axes, *y.axes}:
        x = dense(b, x)
    accesses = [
        [k if axis == n else axis for axis in x.axes],
        [k if axis == m else axis for axis in y.axes],
        list(range(k)),
    ]
    init = b.fill((*batch, x.shape[-2], y.shape[-1]), widened(x.dtype), 0)
    maps = "" if accesses == [[0, 2], [2, 1], [0, 1]] else f"{b.indexing_maps(k + 1, accesses)} "
    op = "linalg.contract" if batch else "linalg.matmul"
    return b.named(op, [x, y], init, f"{maps}{b.origin}")


def as_rows(b: Builder, x: Tensor) -> Tensor:
    return reshape(b, x, (product(x.shape[:-1]), x.shape[-1]))


@lowers("linear")
def _linear(b: Builder, out: Spec, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    matrix = weight.swap(0, 1) if weight.rank == 2 else weight.unsqueeze(1)
    sums = accumulate(b, as_rows(b, x), matrix, ())
    if bias is not None and bias.rank > 1:
        sums = reshape(b, sums, out.shape)
    return reshape(b, finish(b, sums, bias, out.dtype), out.shape)


@lowers("matmul mm bmm mv dot")
def _matmul(b: Builder, out: Spec, x: Tensor, y: Tensor) -> Tensor:
    batch = out.shape[: out.rank - (x.rank > 1) - (y.rank > 1)]
    x = x.unsqueeze(0) if x.rank == 1 else x
    y = y.unsqueeze(1) if y.rank == 1 else y
    sums = accumulate(b, as_rows(b, x), y, ()) if y.rank == 2 else accumulate(b, x, y, batch)
    return reshape(b, finish(b, sums, None, out.dtype), out.shape)


@lowers("addmm baddbmm")
def _addmm(
    b: Builder, out: Spec, bias: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float
) -> Tensor:
    sums = accumulate(b, x, y, out.shape[:-2])
    wide = sums.dtype
    if alpha != 1:
        sums = pointwise(b, sums.shape, wide, [sums], lambda s: s * alpha)
    if beta not in (0, 1):
        bias = pointwise(b, bias.shape, wide, [bias], lambda c: c.to(wide) * beta)
    return finish(b, sums, bias if beta else None, out.dtype)
