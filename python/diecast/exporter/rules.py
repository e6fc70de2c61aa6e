"""Decompositions of the ops in gradient formulas, corrected where they differ from kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from diecast.exporter.decompositions import decomposition_table
from diecast.exporter.ops.loss import MEAN
from diecast.exporter.ops.registry import aten_ops

_aten = torch.ops.aten
_NORMS: Any = aten_ops(
    "native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit.no_stats "
    "_native_batch_norm_legit_no_training"
)
"""These give a norm's result, and the moments that its backward kernel reads."""
_NLL_LOSSES = aten_ops("nll_loss_backward nll_loss2d_backward")

forward_rules = functools.cache(decomposition_table)


def _var_mean(x: torch.Tensor, dim: Any = None, *, keepdim: bool = False, **how: Any) -> Any:
    """Spelled as the norms are lowered, so that a backward pass finds their moments computed."""
    return torch.var(x, dim, keepdim=keepdim, **how), x.mean(dim, keepdim)


def _soft_margin_backward(g: Any, x: Any, target: Any, reduction: int) -> Any:
    """PyTorch's rule subtracts 1 from a sigmoid, which loses a small gradient."""
    slope = -target * g * torch.sigmoid(-target * x)
    return slope / x.numel() if reduction == MEAN else slope


def _batch_norm_backward(g: Any, *rest: Any) -> Any:
    """The moments of an empty batch are NaN, but the weight's gradient is 0."""
    dx, dweight, dbias = forward_rules()[_aten.native_batch_norm_backward.default](g, *rest)
    if dweight is not None and isinstance(g.numel(), torch.SymInt):
        dweight = torch.where(g.new_full((), g.numel()) > 0, dweight, 0)
    return dx, dweight, dbias


def _nll_loss_backward(op: Any, g: Any, x: Any, target: Any, *rest: Any) -> Any:
    """PyTorch's rule multiplies by a one-hot tensor, which spreads an infinity to every class."""
    axis = min(x.dim() - 1, 1)
    classes = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.dim() - 1 - axis))
    wanted = target.unsqueeze(axis) if axis else target.reshape(-1)[:1]
    return torch.where(classes == wanted, forward_rules()[op](g, x, target, *rest), 0)


@functools.cache
def all_rules() -> dict[Any, Callable[..., Any]]:
    return {
        **get_decompositions(_NORMS),
        **forward_rules(),
        **{op: functools.partial(_nll_loss_backward, op) for op in _NLL_LOSSES},
        _aten.var_mean.correction: _var_mean,
        _aten.soft_margin_loss_backward.default: _soft_margin_backward,
        _aten.native_batch_norm_backward.default: _batch_norm_backward,
    }
