"""The gradients of ops that move elements without computing."""

from collections.abc import Sequence
from typing import Any

from diecast.exporter import views
from diecast.exporter.builder import Builder
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.gradients.sums import Slice
from diecast.exporter.ops import LOWERINGS, shape
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.reduction import total_along
from diecast.exporter.ops.registry import aten_ops
from diecast.exporter.scalar import widened
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor


@differentiates("clone contiguous alias lift_fresh_copy dropout expand expand_as", view=True)
@differentiates("_to_copy to.dtype to.dtype_layout to.device type_as", view=True)
def _identity(b: Builder, g: Tensor, *_: Any) -> list[Tensor]:
    return [g]


differentiates("copy")(lambda b, g, *_: [None, g])


@differentiates("view reshape _unsafe_view flatten.using_ints unflatten.int", view=True)
@differentiates("squeeze squeeze.dim squeeze.dims unsqueeze", view=True)
def _reshape(b: Builder, g: Tensor, out: Tensor, x: Tensor, *_: Any) -> list[Tensor]:
    return [views.reshape(b, g, x.shape)]


@differentiates("permute", view=True)
def _permute(b: Builder, g: Tensor, out: Tensor, x: Tensor, order: Sequence[int]) -> list[Tensor]:
    return [g.permute(sorted(range(x.rank), key=lambda axis: order[axis] % x.rank))]


def _register_own_adjoints() -> None:
    for name in ("transpose.int", "t", "numpy_T", "flip", "tril", "triu"):
        lower = LOWERINGS[aten_ops(name)[0]]
        differentiates(name, view=True)(lambda b, g, _, x, *rest, f=lower: [f(b, x, g, *rest)])


_register_own_adjoints()


@differentiates("repeat")
def _repeat(b: Builder, g: Tensor, out: Tensor, x: Tensor, counts: Sequence[Size]) -> list[Tensor]:
    sizes = (1,) * (out.rank - x.rank) + x.shape
    pairs = tuple(size for pair in zip(counts, sizes, strict=True) for size in pair)
    total = total_along(b, views.reshape(b, g, pairs), range(0, len(pairs), 2), widened(g.dtype))
    return [views.reshape(b, total, x.shape)]


@differentiates("slice.Tensor", view=True)
def _slice(
    b: Builder, g: Tensor, out: Tensor, x: Tensor, axis: int, start: Any, _: Any, step: Size
) -> list[Slice]:
    return [Slice(g, axis % x.rank, shape.slice_start(start, x.shape[axis]), step)]


@differentiates("select.int", view=True)
def _select(b: Builder, g: Tensor, out: Tensor, x: Tensor, axis: int, at: Size) -> list[Slice]:
    return [Slice(g.unsqueeze(axis), axis % x.rank, shape.position_in(at, x.shape[axis]))]


@differentiates("split.Tensor split_with_sizes chunk", view=True)
def _split(b: Builder, gs: Any, outs: Any, x: Tensor, _: Any, axis: int) -> list[Tensor]:
    dtype = next(g.dtype for g in gs if g)
    parts = [g or b.fill(out.shape, dtype, 0) for g, out in zip(gs, outs, strict=True)]
    return [shape.cat(b, Spec(x.shape, dtype), parts, axis)]


@differentiates("cat")
def _cat(b: Builder, g: Tensor, out: Tensor, parts: Sequence[Tensor], axis: int) -> list[Any]:
    filled = [part for part in parts if 0 not in part.shape]
    pieces = iter(shape.split(b, filled, g, None, axis))
    return [[None if 0 in part.shape else next(pieces) for part in parts]]


@differentiates("slice_scatter")
def _slice_scatter(b: Builder, g: Tensor, out: Tensor, x: Tensor, part: Tensor, *at: Any) -> Any:
    return [shape.slice_scatter(b, g, g, splat(b, part, 0), *at), shape.slice_axis(b, part, g, *at)]


@differentiates("select_scatter")
def _select_scatter(b: Builder, g: Tensor, out: Tensor, x: Tensor, part: Tensor, *at: Any) -> Any:
    return [shape.select_scatter(b, g, g, splat(b, part, 0), *at), shape.select(b, part, g, *at)]


@differentiates("constant_pad_nd")
def _pad(b: Builder, g: Tensor, out: Tensor, x: Tensor, margins: Any, _: float) -> list[Tensor]:
    return [unpadded(b, g, list(zip(margins[::2], margins[1::2], strict=True))[::-1])]


def unpadded(b: Builder, g: Tensor, margins: Sequence[tuple[Size, Size]]) -> Tensor:
    """The gradient of the operand of `views.pad`."""
    cropped = []
    for axis, margin in enumerate(margins, g.rank - len(margins)):
        low, high = (0 if isinstance(m, int) and m < 0 else m for m in margin)
        g = views.narrow(b, g, axis, low, g.shape[axis] - low - high)
        cropped.append((low - margin[0], high - margin[1]))
    return views.pad(b, g, cropped, 0)
