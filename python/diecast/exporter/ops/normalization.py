"""Lowers softmax and the norm layers. Each computes in fp32 or wider and rounds once."""

from collections.abc import Sequence
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise, reduce
from diecast.exporter.ops.reduction import extremum, mean, resolve_axes, variance
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.sizes import product
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import reshape

RUNNING_STATISTICS = (
    "a norm can't update its running statistics; set track_running_stats=False, or call eval() on "
    "it and have it follow self.training"
)


def softmax(b: Builder, x: Tensor, axis: int, dtype: torch.dtype, *, safe: bool) -> Tensor:
    """With `safe`, a row that is all -inf gives zeros instead of NaN."""
    axes, wide = resolve_axes(x, axis), widened(dtype)
    floor = torch.finfo(x.dtype).min if safe else -torch.inf
    peak = reduce(b, [x], axes, x.dtype, floor, Scalar.maximum)
    powers = pointwise(
        b, x.shape, wide, [x, peak], lambda e, p: (e.to(wide) - p.to(wide)).apply("math.exp")
    )
    total = reduce(b, [powers], axes, wide, 0, Scalar.__add__)
    # Any other row sums to at least 1, the power of its own peak.
    return pointwise(
        b, x.shape, dtype, [powers, total], lambda e, t: e / (t.maximum(1) if safe else t)
    )


@lowers("softmax.int _softmax")
def _softmax(b: Builder, out: Spec, x: Tensor, axis: int, _: Any) -> Tensor:
    return softmax(b, convert(b, x, out.dtype), axis, out.dtype, safe=False)


@lowers("log_softmax.int _log_softmax")
def _log_softmax(b: Builder, out: Spec, x: Tensor, axis: int, _: Any) -> Tensor:
    x, axes, wide = convert(b, x, out.dtype), resolve_axes(x, axis), widened(out.dtype)
    peak = extremum(b, x, axes, largest=True)
    shifted = pointwise(b, x.shape, wide, [x, peak], lambda e, p: e.to(wide) - p.to(wide))
    total = reduce(b, [shifted], axes, wide, 0, lambda e, t: t + e.apply("math.exp"))
    return pointwise(b, x.shape, out.dtype, [shifted, total], lambda e, t: e - t.apply("math.log"))


def inverse_deviation(
    b: Builder, spread: Tensor, epsilon: float | None, wide: torch.dtype
) -> Tensor:
    epsilon = torch.finfo(wide).eps if epsilon is None else epsilon
    return pointwise(
        b, spread.shape, wide, [spread], lambda v: (v.to(wide) + epsilon).apply("math.rsqrt")
    )


def _normalize(
    b: Builder,
    x: Tensor,
    moments: tuple[Tensor | None, Tensor],
    epsilon: float | None,
    weight: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """(x - centre) / sqrt(spread + epsilon) * weight + bias, without the terms that are None."""
    centre, spread = moments
    wide = widened(x.dtype)
    scale = inverse_deviation(b, spread, epsilon, wide)
    steps = [
        (centre, Scalar.__sub__),
        (scale, Scalar.__mul__),
        (weight, Scalar.__mul__),
        (bias, Scalar.__add__),
    ]
    present = [(tensor, step) for tensor, step in steps if tensor is not None]

    def compute(element: Scalar, *terms: Scalar) -> Scalar:
        result = element.to(wide)
        for (_, step), term in zip(present, terms, strict=True):
            result = step(result, term.to(wide))
        return result

    return pointwise(b, x.shape, x.dtype, [x, *(tensor for tensor, _ in present)], compute)


def moments_of(b: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    centre = mean(b, x, axes, widened(x.dtype))
    return centre, variance(b, x, centre, axes)


@lowers("layer_norm")
def _layer_norm(
    b: Builder, out: Spec, x: Tensor, shape: Any, weight: Any, bias: Any, epsilon: float, _: bool
) -> Tensor:
    moments = moments_of(b, x, range(x.rank - len(shape), x.rank))
    return _normalize(b, x, moments, epsilon, weight, bias)


@lowers("rms_norm")
def _rms_norm(
    b: Builder, out: Spec, x: Tensor, shape: Any, weight: Any, epsilon: float | None
) -> Tensor:
    spread = variance(b, x, None, range(x.rank - len(shape), x.rank))
    return _normalize(b, x, (None, spread), epsilon, weight, None)


def per_channel(x: Tensor, vector: Any) -> Any:
    shape = (x.shape[1], *[1] * (x.rank - 2))
    return None if vector is None else vector.placed(shape, [0])


@lowers("group_norm")
def _group_norm(
    b: Builder, out: Spec, x: Tensor, groups: int, weight: Any, bias: Any, epsilon: float, _: bool
) -> Tensor:
    shape = (x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:]))
    x = reshape(b, x, shape)
    weight, bias = (v and reshape(b, v, shape[1:3]).unsqueeze(2) for v in (weight, bias))
    return reshape(b, _normalize(b, x, moments_of(b, x, [2, 3]), epsilon, weight, bias), out.shape)


def _channel_norm(
    b: Builder, x: Tensor, vectors: Sequence[Any], epsilon: float, measured: Sequence[int] | None
) -> Tensor:
    """`vectors` are the weight, the bias and, unless axes are `measured`, the mean and variance."""
    weight, bias, *stored = (per_channel(x, vector) for vector in vectors)
    if measured is not None and any(stored):
        raise ExportError(RUNNING_STATISTICS)
    moments = (stored[0], stored[1]) if measured is None else moments_of(b, x, measured)
    return _normalize(b, x, moments, epsilon, weight, bias)


def all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.rank)]


@lowers("batch_norm")
def _batch_norm(b: Builder, out: Spec, x: Tensor, *arguments: Any) -> Tensor:
    *vectors, measures, _, epsilon, _ = arguments
    return _channel_norm(b, x, vectors, epsilon, all_but_channels(x) if measures else None)


@lowers("instance_norm")
def _instance_norm(b: Builder, out: Spec, x: Tensor, *arguments: Any) -> Tensor:
    *vectors, measures, _, epsilon, _ = arguments
    return _channel_norm(b, x, vectors, epsilon, range(2, x.rank) if measures else None)


# Removing a graph's in-place ops turns both norms into these two. Their further results serve
# only PyTorch's backward pass.
@lowers("_native_batch_norm_legit_no_training")
def _stored_batch_norm(b: Builder, outs: Any, x: Tensor, *arguments: Any) -> list[Tensor]:
    *vectors, _, epsilon = arguments
    return [_channel_norm(b, x, vectors, epsilon, None)]


@lowers("_native_batch_norm_legit.no_stats")
def _measured_batch_norm(b: Builder, outs: Any, x: Tensor, *arguments: Any) -> list[Tensor]:
    *vectors, _, _, epsilon = arguments
    return [_channel_norm(b, x, vectors, epsilon, all_but_channels(x))]
