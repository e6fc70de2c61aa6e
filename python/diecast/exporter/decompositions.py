"""PyTorch's rules for the ops without a lowering, corrected where they differ from its kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from diecast.exporter.ops import LOWERINGS

_Rule = Callable[..., Any]

_aten = torch.ops.aten
_NEAREST = [getattr(_aten, f"upsample_nearest{count}d") for count in (1, 2, 3)]
_LINEAR = [_aten.upsample_linear1d, _aten.upsample_bilinear2d, _aten.upsample_trilinear3d]


def _rounds_to(size: Any, factor: float, multiple: int) -> bool:
    """Whether a factor such as 1.05 gives the same size as `multiple` does."""
    return multiple < factor < multiple + 1 and bool(
        torch.sym_int(size * factor) <= size * multiple
    )


def _linear(rule: _Rule, x: torch.Tensor, size: Any, aligned: bool, factors: Any) -> Any:
    """The kernels copy an axis whose size stays, whatever its factor."""
    if factors:
        pairs = zip(x.shape[2:], factors, strict=True)
        factors = [1.0 if _rounds_to(n, factor, 1) else factor for n, factor in pairs]
    return rule(x, size, aligned, factors)


def _runs_channels_last(x: torch.Tensor, factors: list[float]) -> bool:
    """Whether the CPU picks its channels-last kernel, which it also does for small images."""
    if x.dim() == 3:
        return False
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    if x.is_contiguous(memory_format=layout) and x.shape[1] > 3:
        return True
    sizes = (torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True))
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


def decomposition_table() -> dict[Any, _Rule]:
    defaults = torch.export.default_decompositions()
    table = {op: defaults[op] for op in defaults if op not in LOWERINGS}
    # PyTorch has rules for these, but leaves them out of its default table.
    table.update(get_decompositions([*_NEAREST, *_LINEAR]))
    corrections: dict[_Rule, list[Any]] = {
        _linear: [op.vec for op in _LINEAR],
        _nearest: [op.vec for op in _NEAREST],
        _without_negative_ids: [_aten.index_add.default, _aten.index_copy.default],
    }
    for correct, ops in corrections.items():
        table.update({op: functools.partial(correct, table[op]) for op in ops})
    return table
