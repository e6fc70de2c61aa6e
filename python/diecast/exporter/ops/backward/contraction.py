"""Lowers the backward pass of batched matrix products, attention and dropout.

PyTorch would first copy each operand to the full batch, which hides a stored weight from its
product. Its attention either is one opaque kernel, or rounds otherwise than the forward pass here.
"""

from dataclasses import replace
from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise
from diecast.exporter.ops.attention import probabilities, repeat_heads, scale_score
from diecast.exporter.ops.backward.registry import fuses_gradient
from diecast.exporter.ops.contraction import accumulate, as_rows
from diecast.exporter.ops.indexing import Picked
from diecast.exporter.ops.random import Stream, drop
from diecast.exporter.ops.reduction import total_along
from diecast.exporter.scalar import widened
from diecast.exporter.sums import fitted
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import reshape


def _product_for(b: Builder, operand: Tensor, x: Tensor, y: Tensor, batch: Any) -> Tensor:
    """`x` times `y`, laid out as the value of `operand` is, so that nothing transposes it later."""
    x, y = (replace(t, name=b.block.again(t.name)) if isinstance(t, Picked) else t for t in (x, y))
    if operand.axes[-1:] == (operand.rank - 2,):
        return accumulate(b, y.swap(-1, -2), x.swap(-1, -2), batch).swap(-1, -2)
    return accumulate(b, x, y, batch)


def _factors(b: Builder, g: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
    """The gradients of [..., M, K] and [..., K, N], each for the whole batch of `g`."""
    batch = g.shape[:-2]
    return [
        _product_for(b, x, g, y.swap(-1, -2), batch),
        _product_for(b, y, x.swap(-1, -2), g, batch),
    ]


@fuses_gradient("matmul mm bmm mv dot")
def _matmul(b: Builder, g: Tensor, out: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
    batch = out.shape[: out.rank - (x.rank > 1) - (y.rank > 1)]
    left = x.unsqueeze(0) if x.rank == 1 else x
    right = y.unsqueeze(1) if y.rank == 1 else y
    if right.rank == 2:
        left, batch = as_rows(b, left), ()
    g = reshape(b, g, (*batch, left.shape[-2], right.shape[-1]))
    dx, dy = _factors(b, g, left, right)
    dx = fitted(b, dx, Spec(left.shape, dx.dtype))
    dy = fitted(b, dy, Spec(right.shape, dy.dtype))
    return [reshape(b, dx, x.shape), reshape(b, dy, y.shape)]


def _scaled(b: Builder, x: Tensor, factor: float) -> Tensor:
    wide = widened(x.dtype)
    return x if factor == 1 else pointwise(b, x.shape, wide, [x], lambda e: e.to(wide) * factor)


@fuses_gradient("baddbmm")
def _baddbmm(b: Builder, g: Tensor, out: Tensor, _: Any, x: Tensor, y: Tensor, *by: float) -> Any:
    beta, alpha = by
    return [_scaled(b, g, beta), *(_scaled(b, each, alpha) for each in _factors(b, g, x, y))]


def _through_softmax(b: Builder, g: Tensor, weights: Tensor) -> Tensor:
    """The sum of products is two ops, which fuse. As one, a policy would round its operands."""
    wide = g.dtype
    products = pointwise(b, g.shape, wide, [g, weights], lambda e, w: e * w.to(wide))
    total = total_along(b, products, [g.rank - 1], wide)
    return pointwise(b, g.shape, wide, [g, weights, total], lambda e, w, t: w.to(wide) * (e - t))


def _over_groups(b: Builder, g: Tensor, x: Tensor) -> Tensor:
    """Sums the gradients of the copies that `repeat_heads` made of `x`."""
    *batch, heads, length, width = g.shape
    g = reshape(b, g, (*batch, x.shape[-3], heads // x.shape[-3], length, width))
    return reshape(b, fitted(b, g, Spec(x.unsqueeze(-3).shape, widened(g.dtype))), x.shape)


@fuses_gradient("dropout")
def _dropout(
    b: Builder, g: Tensor, out: Tensor, _x: Any, probability: float, _on: bool, stream: Stream
) -> list[Tensor]:
    return [drop(b, g, probability, stream, g.dtype)]


@fuses_gradient("scaled_dot_product_attention")
def _attention(
    b: Builder,
    g: Tensor,
    out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *options: Any,
    stream: Stream | None = None,
) -> list[Tensor]:
    _, dropout, _, scale, grouped = options
    width = query.shape[-1]
    with b.block.afresh():
        keys, values = (repeat_heads(b, x, query.shape[-3]) if grouped else x for x in (key, value))
        weights, kept = probabilities(b, out, query, keys, options, stream)
    dweights, dvalue = _factors(b, g, kept, values)
    if dropout > 0:
        dweights = drop(b, dweights, dropout, stream, dweights.dtype)
    dmasked = _through_softmax(b, dweights, weights)
    dscores = pointwise(
        b, dmasked.shape, dmasked.dtype, [dmasked], lambda e: scale_score(b, e, scale, width)
    )
    dquery, dkey = _factors(b, convert(b, dscores, out.dtype), query, keys.swap(-1, -2))
    dkey = dkey.swap(-1, -2)
    if grouped:
        dkey, dvalue = _over_groups(b, dkey, key), _over_groups(b, dvalue, value)
    return [dquery, dkey, dvalue, dmasked]
