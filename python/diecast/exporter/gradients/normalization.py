"""The gradients of softmax and the norm layers.

A sum of products is written as two ops, which fuse. As one it would be a contraction, whose
operands a policy rounds.
"""

import functools
from collections.abc import Sequence
from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.gradients.elementwise import derive
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.gradients.sums import fitted
from diecast.exporter.ops.normalization import (
    all_but_channels,
    inverse_deviation,
    moments_of,
    per_channel,
)
from diecast.exporter.ops.reduction import mean, resolve_axes, total_along, variance
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.sizes import product
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import reshape


def through_softmax(b: Builder, g: Tensor, out: Tensor, axis: int) -> Tensor:
    products = derive(b, lambda g, out: g * out, g, out=out)
    total = total_along(b, products, resolve_axes(g, axis), products.dtype)
    return derive(b, lambda g, out, total: out * (g - total), g, out=out, total=total)


differentiates("softmax.int _softmax")(lambda b, g, out, x, at, _: [through_softmax(b, g, out, at)])


@differentiates("log_softmax.int _log_softmax")
def _log_softmax(b: Builder, g: Tensor, out: Tensor, x: Tensor, axis: int, _: Any) -> list[Tensor]:
    total = total_along(b, g, resolve_axes(g, axis), widened(g.dtype))
    return [derive(b, lambda g, y, total: g - y.apply("math.exp") * total, g, y=out, total=total)]


def _normalized(
    b: Builder,
    g: Tensor,
    x: Tensor,
    moments: tuple[Tensor | None, Tensor],
    epsilon: float | None,
    weight: Tensor | None,
    measured: Sequence[int] | None,
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and the weight. `moments` come from the axes `measured`, if any."""
    wide = widened(x.dtype)
    scale = inverse_deviation(b, moments[1], epsilon, wide)
    # Each formula starts from g and x, so that no tensor of their size lies between the ops.
    of = functools.partial(derive, b, g=g, x=x, centre=moments[0] or 0, scale=scale, w=weight or 1)
    dweight = of(lambda g, x, centre, scale: g * ((x - centre) * scale))
    if measured is None:
        return of(lambda g, w, scale: g * w * scale), dweight

    def formula(
        g: Scalar, w: Scalar, x: Scalar, centre: Scalar, scale: Scalar, shift: Scalar, tilt: Scalar
    ) -> Scalar:
        return (g * w - shift - (x - centre) * scale * tilt) * scale

    shift = mean(b, of(lambda g, w: g * w), measured, wide) if moments[0] else 0
    tilts = of(lambda g, w, x, centre, scale: g * w * ((x - centre) * scale))
    return of(formula, shift=shift, tilt=mean(b, tilts, measured, wide)), dweight


@differentiates("layer_norm")
def _layer_norm(b: Builder, g: Tensor, out: Tensor, x: Tensor, shape: Any, *rest: Any) -> Any:
    weight, _, epsilon, _ = rest
    axes = range(x.rank - len(shape), x.rank)
    dx, dweight = _normalized(b, g, x, moments_of(b, x, axes), epsilon, weight, axes)
    return [dx, None, dweight, g]


@differentiates("rms_norm")
def _rms_norm(b: Builder, g: Tensor, out: Tensor, x: Tensor, shape: Any, *rest: Any) -> Any:
    weight, epsilon = rest
    axes = range(x.rank - len(shape), x.rank)
    dx, dweight = _normalized(b, g, x, (None, variance(b, x, None, axes)), epsilon, weight, axes)
    return [dx, None, dweight]


def _per_channel(b: Builder, g: Tensor, shape: Any) -> Tensor:
    return reshape(b, fitted(b, g, Spec(shape, widened(g.dtype))), (product(shape),))


@differentiates("group_norm")
def _group_norm(b: Builder, g: Tensor, out: Tensor, x: Tensor, groups: int, *rest: Any) -> Any:
    weight, _, epsilon, _ = rest
    shape = (x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:]))
    g, x = reshape(b, g, shape), reshape(b, x, shape)
    weight = weight and reshape(b, weight, shape[1:3]).unsqueeze(2)
    dx, dweight = _normalized(b, g, x, moments_of(b, x, [2, 3]), epsilon, weight, [2, 3])
    vectors = (_per_channel(b, each, (*shape[1:3], 1)) for each in (dweight, g))
    return [reshape(b, dx, out.shape), None, *vectors]


def _channel_norm(
    b: Builder, g: Tensor, x: Tensor, vectors: Any, epsilon: float, measured: Sequence[int] | None
) -> list[Tensor]:
    weight, _, *stored = (per_channel(x, vector) for vector in vectors)
    moments = (stored[0], stored[1]) if measured is None else moments_of(b, x, measured)
    dx, dweight = _normalized(b, g, x, moments, epsilon, weight, measured)
    shape = (x.shape[1], *[1] * (x.rank - 2))
    return [dx, _per_channel(b, dweight, shape), _per_channel(b, g, shape)]


@differentiates("batch_norm")
def _batch_norm(b: Builder, g: Tensor, out: Tensor, x: Tensor, *arguments: Any) -> list[Tensor]:
    *vectors, measures, _, epsilon, _ = arguments
    return _channel_norm(b, g, x, vectors, epsilon, all_but_channels(x) if measures else None)


@differentiates("instance_norm")
def _instance_norm(b: Builder, g: Tensor, out: Tensor, x: Tensor, *arguments: Any) -> list[Tensor]:
    *vectors, measures, _, epsilon, _ = arguments
    return _channel_norm(b, g, x, vectors, epsilon, range(2, x.rank) if measures else None)


@differentiates("_native_batch_norm_legit_no_training")
def _stored_batch_norm(b: Builder, gs: Any, outs: Any, x: Tensor, *arguments: Any) -> list[Tensor]:
    *vectors, _, epsilon = arguments
    return _channel_norm(b, gs[0], x, vectors, epsilon, None)


@differentiates("_native_batch_norm_legit.no_stats")
def _measured_batch_norm(b: Builder, gs: Any, outs: Any, x: Tensor, *arguments: Any) -> Any:
    *vectors, _, _, epsilon = arguments
    return _channel_norm(b, gs[0], x, vectors, epsilon, all_but_channels(x))
