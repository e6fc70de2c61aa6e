"""Lets an fp32 result flow through a 16-bit model, to the ops that take only equal dtypes.

Most ops promote. A product rounds it to the model's dtype, and a norm runs in fp32.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from diecast.inplace.attention import is_weight
from diecast.inplace.dynamo import avoid_super
from diecast.inplace.stored import Stored
from diecast.inplace.uses import FLOATS

_DTYPES = tuple(FLOATS.values())


def _find(*names: str) -> set[Any]:
    return {getattr(x, name) for name in names for x in (torch, Tensor, F) if hasattr(x, name)}


_PRODUCTS = _find("linear", "bilinear", "matmul", "__matmul__", "mm", "bmm", "mv", "einsum")
_PRODUCTS |= _find("addmm", "baddbmm", "tensordot", "grouped_mm", "_grouped_mm")
_PRODUCTS |= _find(*(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_PRODUCTS |= _find("multi_head_attention_forward", "lstm", "gru", "rnn_tanh", "rnn_relu")
_NORMS = _find("layer_norm", "group_norm", "rms_norm", "batch_norm", "instance_norm")
_NORMS |= _find("prelu", "lerp", "grid_sample")
_WRITES = ("index_add", "index_copy", "index_put", "scatter", "scatter_add", "masked_scatter")
_UPDATES = _find("__setitem__", *_WRITES, *(f"{name}_" for name in _WRITES))


def _list_floats(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [x for value in values for x in _list_floats(value)]
    return [values] if isinstance(values, Tensor) and values.dtype in _DTYPES else []


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(each, dtype) for each in value)
    if isinstance(value, Stored):
        # Spread over a new axis, it gives the values that a use reads. Only an op may ask for
        # those here, since torch.compile traces this code and cannot trace a Stored's own.
        one = torch.ones((1,) * (value.dim() + 1), dtype=torch.float32, device=value.device)
        value = (value * one)[0]
    is_float = isinstance(value, Tensor) and value.dtype in _DTYPES
    return value.to(dtype) if is_float else value


def _list_statistics(func: Any, args: Any, kwargs: Any) -> list[Tensor]:
    """The running mean and variance, if the call updates them."""
    if func is not F.batch_norm and func is not F.instance_norm:
        return []
    flag = "training" if func is F.batch_norm else "use_input_stats"
    updates = args[5] if len(args) > 5 else kwargs.get(flag, func is F.instance_norm)
    statistics = [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    return _list_floats(statistics) if updates else []


def _choose_dtype(func: Any, floats: list[Tensor]) -> torch.dtype | None:
    if func in _UPDATES:
        return None if isinstance(floats[0], Stored) else floats[0].dtype
    if func in _NORMS:
        return torch.float32 if floats[0].dtype == torch.float32 else None
    weights = [x for x in floats if is_weight(x) and x.dim() > 1]
    if weights:
        # A stored weight rounds the other factor to its own `compute`.
        return None if any(isinstance(x, Stored) for x in weights) else weights[0].dtype
    return min((x.dtype for x in floats), key=lambda dtype: dtype.itemsize)


class WideningMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func, kwargs = avoid_super(func), kwargs or {}
        is_attention = func is F.scaled_dot_product_attention
        if not (is_attention or func in _PRODUCTS or func in _NORMS or func in _UPDATES):
            return func(*args, **kwargs)
        # Attention takes an fp32 mask beside any operands.
        mask = kwargs.get("attn_mask", args[3] if len(args) > 3 else None) if is_attention else None
        floats = _list_floats([*args, *kwargs.values()])
        floats = [x for x in floats if x is not mask or x.dtype != torch.float32]
        dtype = _choose_dtype(func, floats) if len({x.dtype for x in floats}) > 1 else None
        if dtype is None:
            return func(*args, **kwargs)
        call = _cast(args, dtype), {name: _cast(x, dtype) for name, x in kwargs.items()}
        result = func(*call[0], **call[1])
        statistics = _list_statistics(func, args, kwargs), _list_statistics(func, *call)
        for own, updated in zip(*statistics, strict=True):
            # PyTorch's own update does not count as a write for autograd either.
            own.data.copy_(updated)
        return result


def is_widening() -> bool:
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return any(isinstance(mode, WideningMode) for mode in modes)
