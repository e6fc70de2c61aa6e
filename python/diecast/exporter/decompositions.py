"""PyTorch's rules for the ops without a lowering, corrected where they differ from its kernels."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._decomp.decompositions import upsample_compute_output_size
from torch.fx.experimental.symbolic_shapes import statically_known_true

from diecast.exporter.ops import LOWERINGS
from diecast.exporter.scalar import widened

_Rule = Callable[..., Any]

_aten = torch.ops.aten
_NEAREST = [getattr(_aten, f"upsample_nearest{count}d") for count in (1, 2, 3)]
_LINEAR = [_aten.upsample_linear1d, _aten.upsample_bilinear2d, _aten.upsample_trilinear3d]


def _rounds_to(size: Any, factor: float, multiple: int) -> bool:
    """Whether a factor such as 1.05 gives the same size as `multiple` does."""
    return multiple < factor < multiple + 1 and bool(math.trunc(size * factor) <= size * multiple)


def _blended(x: torch.Tensor, axis: int, size: Any, aligned: bool, factor: float | None) -> Any:
    old = x.shape[axis]
    positions = torch.arange(size, device=x.device).to(x.dtype)
    if aligned:
        gaps = torch.sym_max(size - 1, 1)  # type: ignore[no-untyped-call]
        positions = positions * ((old - 1) / gaps)
    else:
        step = 1 / factor if factor and not _rounds_to(old, factor, 1) else old / size
        positions = ((positions + 0.5) * step - 0.5).clamp(min=0)
    before = positions.long().clamp(max=old - 1)
    # Along an axis whose size stays, the kernels read no neighbour, which could be infinite.
    after = (before + (before.new_full((), size - old) != 0)).clamp(max=old - 1)
    share = (positions - before).clamp(max=1).view(size, *[1] * (x.dim() - 1 - axis))
    return x.index_select(axis, before) * (1 - share) + x.index_select(axis, after) * share


def _linear(x: torch.Tensor, sizes: Any, aligned: bool, factors: Any) -> torch.Tensor:
    """Linear interpolation as the kernels do it.

    They ignore the factor of an axis whose size stays. PyTorch's rule does not, and it subtracts
    neighbours, which turns an infinity into NaN.
    """
    sizes = sizes or upsample_compute_output_size(x.shape, None, factors)  # type: ignore[no-untyped-call]
    result = x.to(widened(x.dtype))
    for i in reversed(range(len(sizes))):
        result = _blended(result, 2 + i, sizes[i], aligned, factors[i] if factors else None)
    return result.to(x.dtype)


def _bicubic(rule: _Rule, x: torch.Tensor, sizes: Any, aligned: bool, factors: Any) -> Any:
    """The backward kernel copies a gradient of the same size, and gives neighbours no share."""
    pairs = zip(sizes, x.shape[2:], strict=True) if sizes else ((f, 1) for f in factors)
    if all(statically_known_true(new == old) for new, old in pairs):
        return x.clone()
    return rule(x, sizes, aligned, factors)


def _runs_channels_last(x: torch.Tensor, factors: list[float]) -> bool:
    """Whether the CPU picks its channels-last kernel, which it also does for small images."""
    if x.dim() == 3:
        return False
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    if x.is_contiguous(memory_format=layout) and x.shape[1] > 3:
        return True
    sizes = (math.trunc(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True))
    return x.dim() == 4 and bool(sum(sizes) <= 128)


def _nearest(rule: _Rule, x: torch.Tensor, size: Any, factors: Any) -> Any:
    """The channels-last kernel ignores the factor of an axis whose size stays or doubles."""
    if factors:
        whole = [
            next((float(m) for m in (1, 2) if _rounds_to(n, factor, m)), factor)
            for n, factor in zip(x.shape[2:], factors, strict=True)
        ]
        if whole != list(factors) and _runs_channels_last(x, factors):
            factors = whole
    return rule(x, size, factors)


def _without_negative_ids(
    rule: _Rule, x: torch.Tensor, axis: int, ids: torch.Tensor, *rest: Any, **options: Any
) -> Any:
    """The rule would count a negative id from the end, where the kernel raises an error."""
    positions = torch.arange(x.shape[axis] if x.dim() else 1, device=ids.device)
    return rule(x, axis, positions.index_select(0, ids).view(ids.shape), *rest, **options)


def _masked_scatter(x: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Counts whole rows where the mask repeats along the last axes, as one over tokens does."""
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    rank = x.dim()
    while (
        rank
        and isinstance(x.shape[rank - 1], int)
        and statically_known_true(mask.stride(rank - 1) == 0)
    ):
        rank -= 1
    if statically_known_true(x.numel() == 0):
        return x.clone()
    width = math.prod(x.shape[rank:])
    first: list[Any] = [..., *[0] * (x.dim() - rank)]
    chosen = mask[tuple(first)].reshape(-1, 1)
    counts = chosen.cumsum(0)
    enough = chosen.sum() * width <= source.numel()
    _aten._assert_async.msg(enough, "expected a source element for each one that a mask selects")
    # Rows that the mask leaves read the zero in front.
    positions = (counts - 1) * width + torch.arange(1, width + 1, device=x.device)
    padded = torch.cat([source.new_zeros(1), source.reshape(-1)])
    picked = padded[torch.where(chosen, positions, 0).clamp(max=source.numel())]
    return torch.where(mask, picked.view(x.shape), x)


def _solve_triangular(
    a: torch.Tensor, b: torch.Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """Inverts ever larger blocks of a unit diagonal, from the inverses of their two halves."""
    size = a.shape[-1]
    if upper or not (left and unitriangular and isinstance(size, int)):
        return NotImplemented
    positions = torch.arange(size, device=a.device)
    inverse = torch.eye(size, dtype=a.dtype, device=a.device)
    for level in range((size - 1).bit_length()):
        block = positions // 2**level
        joins = (block[:, None] == block + 1) & (block % 2 == 0)
        inverse = inverse - inverse @ torch.where(joins, a, 0) @ inverse
    return (inverse.expand(a.shape) @ b).contiguous()


@functools.cache
def decomposition_table() -> dict[Any, _Rule]:
    defaults = torch.export.default_decompositions()
    table = {op: defaults[op] for op in defaults if op not in LOWERINGS}
    # PyTorch has rules for these, but leaves them out of its default table.
    table.update(get_decompositions([*_NEAREST, *_LINEAR]))
    table.update({op.vec: _linear for op in _LINEAR})
    table[_aten.masked_scatter.default] = _masked_scatter
    table[_aten.linalg_solve_triangular.default] = _solve_triangular
    # Some rules for 16-bit floats cast with this.
    table[torch.ops.prims.convert_element_type.default] = lambda x, dtype: x.to(dtype)
    corrections: dict[_Rule, list[Any]] = {
        _nearest: [op.vec for op in _NEAREST],
        _bicubic: [_aten.upsample_bicubic2d.vec],
        _without_negative_ids: [_aten.index_add.default, _aten.index_copy.default],
    }
    for correct, ops in corrections.items():
        table.update({op: functools.partial(correct, table[op]) for op in ops})
    return table
