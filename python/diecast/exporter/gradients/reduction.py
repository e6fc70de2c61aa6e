"""The gradients of sums, extrema, moments, scans and sorts."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.gradients.elementwise import derive
from diecast.exporter.gradients.indexing import scattered
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.loops import pointwise, reduce
from diecast.exporter.ops.elementwise import Formula, power, sign
from diecast.exporter.ops.indexing import flip
from diecast.exporter.ops.reduction import (
    Axes,
    count_along,
    cumsum,
    mean,
    resolve_axes,
    total_along,
)
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import broadcast, reshape


def _kept(b: Builder, result: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshape(b, result, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))


def _spread(b: Builder, result: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Repeats what belongs to a reduction's result for each element that went into it."""
    return broadcast(b, _kept(b, result, x, axes), x.shape)


def _count(b: Builder, test: Formula, axes: Sequence[int], *inputs: Tensor) -> Tensor:
    hits = pointwise(b, inputs[0].shape, torch.bool, inputs, test)
    return total_along(b, hits, axes, widened(inputs[0].dtype))


@differentiates("sum sum.dim_IntList")
def _sum(b: Builder, g: Tensor, out: Tensor, x: Tensor, *options: Any) -> list[Tensor]:
    return [_spread(b, g, x, _axes_in(x, options))]


def _axes_in(x: Tensor, options: Sequence[Any]) -> list[int]:
    """An overload without axes has at most a dtype."""
    return resolve_axes(x, options[0] if len(options) > 1 else None)


@differentiates("mean mean.dim")
def _mean(b: Builder, g: Tensor, out: Tensor, x: Tensor, *options: Any) -> list[Tensor]:
    axes = _axes_in(x, options)
    return [derive(b, lambda g, n: g / n, _spread(b, g, x, axes), n=count_along(x, axes))]


@differentiates("prod prod.dim_int")
def _product(b: Builder, g: Tensor, out: Tensor, x: Tensor, *options: Any) -> list[Tensor]:
    """The product of the other elements, which can't be had by dividing by a zero."""
    axes, wide = _axes_in(x, options), widened(g.dtype)
    rest = reduce(b, [x], axes, wide, 1, lambda e, total: total * e.ne(0).select(e, 1).to(wide))

    def formula(g: Scalar, x: Scalar, rest: Scalar, zeros: Scalar) -> Scalar:
        return zeros.eq(x.eq(0).to(wide)).select(g * rest / x.ne(0).select(x, 1), 0)

    zeros = _count(b, lambda e: e.eq(0), axes, x)
    return [derive(b, formula, _spread(b, g, x, axes), x=x, rest=rest, zeros=zeros)]


def _among_peaks(b: Builder, g: Tensor, peak: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Equal extrema get equal shares."""
    g, peak = _spread(b, g, x, axes), _spread(b, peak, x, axes)

    def is_peak(element: Scalar, wanted: Scalar) -> Scalar:
        return element.eq(wanted.to(element.dtype)) | element.ne(element)

    def formula(g: Scalar, x: Scalar, peak: Scalar, n: Scalar) -> Scalar:
        return is_peak(x, peak).select(g / n, 0)

    return derive(b, formula, g, x=x, peak=peak, n=_count(b, is_peak, axes, x, peak))


@differentiates("max min amax amin")
def _extremum(b: Builder, g: Tensor, out: Tensor, x: Tensor, *options: Any) -> list[Tensor]:
    return [_among_peaks(b, g, out, x, _axes_in(x, options))]


@differentiates("logsumexp")
def _logsumexp(b: Builder, g: Tensor, out: Tensor, x: Tensor, axes: Axes, _: bool) -> list[Tensor]:
    g, out = (_spread(b, t, x, resolve_axes(x, axes)) for t in (g, out))
    return [derive(b, lambda g, x, out: g * (x - out).apply("math.exp"), g, x=x, out=out)]


@differentiates("max.dim min.dim")
def _located(b: Builder, gs: Any, outs: Any, x: Tensor, axis: int, _: bool) -> list[Tensor]:
    g, positions = (_kept(b, t, x, resolve_axes(x, axis)) for t in (gs[0], outs[1]))
    return [scattered(b, g, x, axis, positions)]


differentiates("topk")(lambda b, gs, outs, x, _, at, *__: [scattered(b, gs[0], x, at, outs[1])])
differentiates("sort sort.stable")(
    lambda b, gs, outs, x, *options: [scattered(b, gs[0], x, options[-2], outs[1])]
)


@differentiates("var.correction")
def _variance(
    b: Builder, g: Tensor, out: Tensor, x: Tensor, axes: Axes, correction: Any, _: bool
) -> list[Tensor]:
    axes = resolve_axes(x, axes)
    count = count_along(x, axes) - (1 if correction is None else correction)
    named = {"x": x, "centre": mean(b, x, axes, widened(x.dtype)), "n": count}
    g = _spread(b, g, x, axes)
    return [derive(b, lambda g, x, centre, n: g * 2 / n * (x - centre), g, **named)]


@differentiates("linalg_vector_norm")
def _norm(b: Builder, g: Tensor, out: Tensor, x: Tensor, order: float, axes: Axes, *_: Any) -> Any:
    axes = resolve_axes(x, axes)
    if order == 0:
        return []
    if math.isinf(order):
        sizes = pointwise(b, x.shape, x.dtype, [x], lambda e: e.apply("math.absf"))
        return [derive(b, lambda g, x: g * sign(x), _among_peaks(b, g, out, sizes, axes), x=x)]

    def formula(g: Scalar, x: Scalar, norm: Scalar) -> Scalar:
        slope = sign(x) if order == 1 else sign(x) * power(x.apply("math.absf") / norm, order - 1)
        return (x.ne(0) & norm.ne(0)).select(g * slope, 0)

    return [derive(b, formula, _spread(b, g, x, axes), x=x, norm=_spread(b, out, x, axes))]


@differentiates("cumsum")
def _cumsum(b: Builder, g: Tensor, out: Tensor, x: Tensor, axis: int, _: Any) -> list[Tensor]:
    return [flip(b, g, cumsum(b, g, flip(b, g, g, [axis]), axis, None), [axis])]
