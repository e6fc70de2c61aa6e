"""Lowers sums, extrema, moments and scans."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, extreme, map_elements, pointwise, reduce
from diecast.exporter.ops.elementwise import power
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Block, Scalar, widened
from diecast.exporter.sizes import product
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense, reshape

Axes = Sequence[int] | int | None


def resolve_axes(x: Tensor, axes: Axes) -> list[int]:
    """Sorted, non-negative axes. None and an empty list mean all of them."""
    axes = [axes] if isinstance(axes, int) else axes
    return sorted(a % x.rank for a in axes) if axes and x.rank else list(range(x.rank))


def count_along(x: Spec, axes: Sequence[int]) -> Size:
    return product(tuple(x.shape[axis] for axis in axes))


def total_along(b: Builder, x: Tensor, axes: Sequence[int], dtype: torch.dtype) -> Tensor:
    return reduce(b, [x], axes, dtype, 0, lambda element, total: total + element.to(dtype))


def _divided(b: Builder, x: Tensor, count: Size, dtype: torch.dtype) -> Tensor:
    return map_elements(
        b, x.shape, dtype, [x], lambda body, total: total / b.number(body, count, x.dtype)
    )


def mean(b: Builder, x: Tensor, axes: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _divided(b, total_along(b, x, axes, widened(dtype)), count_along(x, axes), dtype)


def variance(
    b: Builder, x: Tensor, centre: Tensor | None, axes: Sequence[int], correction: float = 0
) -> Tensor:
    """The mean square of the distance from `centre`, in the widened dtype."""
    dtype = widened(x.dtype)

    def add_square(element: Scalar, *rest: Scalar) -> Scalar:
        distance = element.to(dtype) - rest[0] if centre else element.to(dtype)
        return rest[-1] + distance * distance

    squares = reduce(b, [x, centre] if centre else [x], axes, dtype, 0, add_square)
    count = count_along(x, axes)
    if not correction:
        return _divided(b, squares, count, dtype)

    def divide(body: Block, total: Scalar) -> Scalar:
        return total / b.number(body, count - correction, dtype).maximum(0)

    return map_elements(b, squares.shape, dtype, [squares], divide)


def extremum(b: Builder, x: Tensor, axes: Sequence[int], *, largest: bool) -> Tensor:
    combine = Scalar.maximum if largest else Scalar.minimum
    return reduce(b, [x], axes, x.dtype, extreme(x.dtype, largest=not largest), combine)


def _peak(b: Builder, x: Tensor, axes: Sequence[int], *, largest: bool) -> Tensor:
    """`extremum`, for the ops that have no value when there is nothing to choose from."""
    what = "maximum" if largest else "minimum"
    b.require_at_least(count_along(x, axes), 1, f"at least one element to take the {what} of")
    return extremum(b, x, axes, largest=largest)


@lowers("sum.dim_IntList")
def _sum_over(b: Builder, out: Spec, x: Tensor, axes: Axes, *_: Any) -> Tensor:
    total = total_along(b, x, resolve_axes(x, axes), widened(out.dtype))
    return reshape(b, convert(b, total, out.dtype), out.shape)


@lowers("mean.dim")
def _mean_over(b: Builder, out: Spec, x: Tensor, axes: Axes, *_: Any) -> Tensor:
    return reshape(b, mean(b, x, resolve_axes(x, axes), out.dtype), out.shape)


@lowers("prod.dim_int")
def _product_over(b: Builder, out: Spec, x: Tensor, axes: Axes, *_: Any) -> Tensor:
    dtype = widened(out.dtype)
    total = reduce(b, [x], resolve_axes(x, axes), dtype, 1, lambda e, acc: acc * e.to(dtype))
    return reshape(b, convert(b, total, out.dtype), out.shape)


def _extreme(largest: bool, b: Builder, out: Spec, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    return reshape(b, _peak(b, x, resolve_axes(x, axes), largest=largest), out.shape)


def _holds(for_any: bool, b: Builder, out: Spec, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    """Unlike the other reductions, these take an empty list to mean no axis."""
    x = convert(b, x, out.dtype)
    if axes == []:
        return x
    return reshape(b, extremum(b, x, resolve_axes(x, axes), largest=for_any), out.shape)


@lowers("logsumexp")
def _logsumexp(b: Builder, out: Spec, x: Tensor, axes: Axes, _: bool) -> Tensor:
    """PyTorch's own rule takes a maximum, which is an error if a dynamic size is 0."""
    axes, wide = resolve_axes(x, axes), widened(out.dtype)
    x = convert(b, x, wide)
    peak = extremum(b, x, axes, largest=True)
    shift = pointwise(
        b, peak.shape, wide, [peak], lambda p: p.apply("math.absf").ne(torch.inf).select(p, 0)
    )
    total = reduce(b, [x, shift], axes, wide, 0, lambda e, s, t: t + (e - s).apply("math.exp"))
    logs = pointwise(b, peak.shape, out.dtype, [total, shift], lambda t, s: t.apply("math.log") + s)
    return reshape(b, logs, out.shape)


lowers("sum")(lambda b, out, x, _: _sum_over(b, out, x, None))
lowers("mean")(lambda b, out, x, _: _mean_over(b, out, x, None))
lowers("prod")(lambda b, out, x, _: _product_over(b, out, x, None))
lowers("max amax")(functools.partial(_extreme, True))
lowers("min amin")(functools.partial(_extreme, False))
lowers("any any.dim any.dims _is_any_true")(functools.partial(_holds, True))
lowers("all all.dim all.dims _is_all_true")(functools.partial(_holds, False))


@lowers("var.correction")
def _variance(b: Builder, out: Spec, x: Tensor, axes: Axes, correction: Any, _: bool) -> Tensor:
    axes = resolve_axes(x, axes)
    centre = mean(b, x, axes, widened(x.dtype))
    result = variance(b, x, centre, axes, 1 if correction is None else correction)
    return reshape(b, convert(b, result, out.dtype), out.shape)


@lowers("linalg_vector_norm")
def _norm(b: Builder, out: Spec, x: Tensor, order: float, axes: Axes, *_: Any) -> Tensor:
    axes, wide = resolve_axes(x, axes), widened(out.dtype)
    sizes = pointwise(b, x.shape, wide, [x], lambda e: e.to(wide).apply("math.absf"))
    if order in (torch.inf, -torch.inf):
        norm = _peak(b, sizes, axes, largest=order > 0)
    elif order in (0, 1):
        norm = total_along(b, convert(b, sizes, wide if order else torch.bool), axes, wide)
    else:
        total = reduce(b, [sizes], axes, wide, 0, lambda e, t: t + power(e, order))
        norm = pointwise(b, total.shape, wide, [total], lambda t: power(t, 1 / order))
    return reshape(b, convert(b, norm, out.dtype), out.shape)


def _locate_extremum(
    b: Builder, out: Spec, x: Tensor, axis: int | None, *, largest: bool
) -> list[Tensor]:
    """The extremum and its first position. A NaN wins, as in PyTorch."""
    if axis is None or x.rank == 0:
        x, axis = reshape(b, x, (product(x.shape),)), 0
    loop = axis % x.rank
    best = _peak(b, x, [loop], largest=largest)

    def first(element: Scalar, wanted: Scalar, found: Scalar) -> Scalar:
        here = found.block.loop_index(loop).to(torch.int64)
        return (element.eq(wanted) | element.ne(element)).select(found.minimum(here), found)

    position = reduce(b, [x, best], [loop], torch.int64, torch.iinfo(torch.int64).max, first)
    return [reshape(b, result, out.shape) for result in (best, position)]


lowers("max.dim")(lambda b, outs, x, axis, _: _locate_extremum(b, outs[0], x, axis, largest=True))
lowers("min.dim")(lambda b, outs, x, axis, _: _locate_extremum(b, outs[0], x, axis, largest=False))
lowers("argmax")(lambda b, out, x, axis, _: _locate_extremum(b, out, x, axis, largest=True)[1])
lowers("argmin")(lambda b, out, x, axis, _: _locate_extremum(b, out, x, axis, largest=False)[1])


@lowers("cumsum")
def cumsum(b: Builder, out: Spec, x: Tensor, axis: int, _: Any) -> Tensor:
    """Linalg has no scan, so each element sums the masked axis: quadratic in its length."""
    if x.rank == 0:
        return convert(b, x, out.dtype)
    x, axis, dtype = dense(b, x), axis % x.rank, widened(out.dtype)

    def add_earlier(element: Scalar, total: Scalar) -> Scalar:
        earlier = total.block.loop_index(x.rank) <= total.block.loop_index(axis)
        return total + earlier.select(element.to(dtype), 0)

    access = [x.rank if a == axis else a for a in range(x.rank)]
    init = b.fill(x.shape, dtype, 0)
    totals = b.generic([(x, access)], init, range(x.rank), x.rank + 1, add_earlier)
    return convert(b, totals, out.dtype)
