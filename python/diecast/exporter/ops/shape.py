"""Lowers ops that move elements without computing: views, slices and concatenation."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import sympy

from diecast.exporter import views
from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Scalar
from diecast.exporter.sizes import plain
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor


@lowers("clone contiguous alias detach lift_fresh_copy")
def _identity(b: Builder, out: Spec, x: Tensor, *_: Any) -> Tensor:
    return x


@lowers("view reshape _unsafe_view flatten.using_ints unflatten.int")
@lowers("squeeze squeeze.dim squeeze.dims")
def _reshape(b: Builder, out: Spec, x: Tensor, *_: Any) -> Tensor:
    return views.reshape(b, x, out.shape)


@lowers("unsqueeze")
def _unsqueeze(b: Builder, out: Spec, x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@lowers("expand expand_as")
def _expand(b: Builder, out: Spec, x: Tensor, *_: Any) -> Tensor:
    return views.broadcast(b, x, out.shape)


@lowers("permute")
def _permute(b: Builder, out: Spec, x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permute(order)


@lowers("transpose.int")
def _transpose(b: Builder, out: Spec, x: Tensor, first: int, second: int) -> Tensor:
    return x.swap(first, second) if x.rank else x


@lowers("t numpy_T")
def _reverse_axes(b: Builder, out: Spec, x: Tensor) -> Tensor:
    return x.permute(range(x.rank)[::-1])


@lowers("repeat")
def _repeat(b: Builder, out: Spec, x: Tensor, counts: Sequence[Size]) -> Tensor:
    while x.rank < out.rank:
        x = x.unsqueeze(0)
    pairs = tuple(size for pair in zip(counts, x.shape, strict=True) for size in pair)
    return views.reshape(b, x.placed(pairs, range(1, len(pairs), 2)), out.shape)


def position_in(position: Size, size: Size) -> Size:
    """Resolves a position that may count from the end."""
    if sympy.sympify(position).is_nonnegative:
        return position
    if sympy.sympify(position).is_negative:
        return position + size
    # Adds `size` only where the position turns out to be negative.
    return position - size * sympy.Max(sympy.Min(position, 0), -1)


@functools.lru_cache
def slice_start(start: Size | None, size: Size) -> Size:
    if start is None or start == 0:
        return 0
    return sympy.Min(sympy.Max(position_in(start, size), 0), size)


def _check_length(b: Builder, length: Size, size: Size, start: Any, end: Any, step: Size) -> None:
    """Tracing derives `length` as if a dynamic `size` were never 0, and leaves no guard."""
    end = None if end == sys.maxsize else end
    is_static = not any(isinstance(n, sympy.Basic) for n in (size, start, end, step))
    if is_static or (start in (None, 0) and end in (None, size) and step == 1):
        return
    extent = b.sizes.value(size)

    def clamped(bound: Size) -> Scalar:
        at = b.sizes.value(bound)
        return (at < 0).select((at + extent).maximum(0), at.minimum(extent))

    span = (extent if end is None else clamped(end)) - clamped(start or 0)
    found = (span.maximum(0) - 1) // b.sizes.value(step) + 1
    b.require(found.eq(b.sizes.value(length)), "an axis that is long enough for its slice")


@lowers("slice.Tensor")
def slice_axis(
    b: Builder, out: Spec, x: Tensor, axis: int, start: Any, end: Any, step: Size
) -> Tensor:
    axis %= x.rank
    _check_length(b, out.shape[axis], x.shape[axis], start, end, step)
    return views.narrow(b, x, axis, slice_start(start, x.shape[axis]), out.shape[axis], step)


@lowers("select.int")
def select(b: Builder, out: Spec, x: Tensor, axis: int, position: Size) -> Tensor:
    axis %= x.rank
    at = plain(position_in(position, x.shape[axis]))
    # The compiler checks a slice of a value, but an axis that only repeats needs none.
    if axis not in x.axes:
        b.require_at_least(at, 0, "an index that is in range")
        b.require_at_least(x.shape[axis], at + 1, "an index that is in range")
    return views.reshape(b, views.narrow(b, x, axis, at, 1), out.shape)


@lowers("split.Tensor split_with_sizes chunk")
def split(b: Builder, outs: Sequence[Spec], x: Tensor, _: Any, axis: int) -> list[Tensor]:
    axis %= x.rank
    parts: list[Tensor] = []
    start: Size = 0
    for out in outs:
        parts.append(views.narrow(b, x, axis, start, out.shape[axis]))
        start += out.shape[axis]
    return parts


def place(b: Builder, part: Tensor, whole: Tensor, axis: int, start: Size, step: Size) -> Tensor:
    offsets = [start if a == axis else 0 for a in range(whole.rank)]
    strides = [step if a == axis else 1 for a in range(whole.rank)]
    return views.insert(b, convert(b, part, whole.dtype), whole, offsets, strides)


@lowers("slice_scatter")
def slice_scatter(
    b: Builder, out: Spec, x: Tensor, part: Tensor, axis: int, start: Any, _: Any, step: Size
) -> Tensor:
    return place(b, part, x, axis % x.rank, slice_start(start, x.shape[axis]), step)


@lowers("select_scatter")
def select_scatter(b: Builder, out: Spec, x: Tensor, part: Tensor, axis: int, at: Size) -> Tensor:
    return place(b, part.unsqueeze(axis), x, axis % x.rank, position_in(at, x.shape[axis]), 1)


@lowers("cat")
def cat(b: Builder, out: Spec, tensors: Sequence[Tensor], axis: int) -> Tensor:
    parts = [convert(b, x, out.dtype) for x in tensors if not x.is_empty]
    if len(parts) < 2:
        return parts[0] if parts else b.empty(out.shape, out.dtype)
    parts = [views.dense(b, x) for x in parts]
    names, types = ", ".join(x.name for x in parts), ", ".join(x.type for x in parts)
    text = f"tensor.concat dim({axis % out.rank}) {names} {b.origin} : ({types}) ->"
    return b.tensor(text, out.shape, out.dtype)


@lowers("constant_pad_nd")
def _pad(b: Builder, out: Spec, x: Tensor, margins: Sequence[Size], value: float) -> Tensor:
    return views.pad(b, x, list(zip(margins[::2], margins[1::2], strict=True))[::-1], value)
