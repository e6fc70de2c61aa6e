"""Gives QK^T and PV the `compute` of their attention unit."""

import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from diecast.inplace.dynamo import avoid_super
from diecast.inplace.fp32_math import round_to
from diecast.inplace.stored import Stored

_PRODUCTS = {torch.matmul, torch.bmm, torch.mm, torch.einsum, Tensor.__matmul__}
_PRODUCTS |= {Tensor.matmul, Tensor.bmm, Tensor.mm, torch.baddbmm, Tensor.baddbmm}
_SOFTMAXES = {F.softmax, torch.softmax, Tensor.softmax, torch.exp, Tensor.exp}


def _open_up(function: Any) -> Callable[..., Any]:
    """A copy that runs its own code under a mode, where the function hands itself over whole."""
    names = {**function.__globals__, "has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, names, None, function.__defaults__)


_multi_head_attention = _open_up(F.multi_head_attention_forward)


def is_weight(tensor: Tensor) -> bool:
    own = (Stored, torch.nn.Parameter)
    return isinstance(tensor, own) or isinstance(tensor._base, own)


def _without_autocast(func: Any, x: Tensor, args: Any, kwargs: Any) -> Any:
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return func(*args, **kwargs)
    with torch.autocast(x.device.type, enabled=False):
        return func(*args, **kwargs)


class AttentionMode(torch.overrides.TorchFunctionMode):
    """For one call of the unit's module."""

    def __init__(self, compute: torch.dtype, takes_products: bool) -> None:
        super().__init__()
        self.compute, self.takes_products = compute, takes_products
        self.is_after_softmax = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func, kwargs = avoid_super(func), kwargs or {}
        if func is F.scaled_dot_product_attention:
            return self._attend(*args, **kwargs)
        if func is F.multi_head_attention_forward:
            with AttentionMode(self.compute, takes_products=True):
                result, weights = _multi_head_attention(*args, **kwargs)
            return result, None if weights is None else weights.to(result.dtype)
        if self.takes_products and func in _PRODUCTS:
            return self._multiply(func, args, kwargs)
        if self.takes_products and func in _SOFTMAXES:
            self.is_after_softmax = True
        return func(*args, **kwargs)

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        operands = [round_to(x, self.compute) for x in (query, key, value)]
        mask = attn_mask
        if mask is not None and mask.is_floating_point() and mask.dtype != self.compute:
            # The scores stay in fp32 through the mask, which a GPU's kernels take in no other dtype
            # than the operands'.
            mask = mask.float()
            operands = operands if query.is_cpu else [x.float() for x in operands]
        attend = F.scaled_dot_product_attention
        result = _without_autocast(attend, query, (*operands, mask, *args), kwargs)
        return round_to(result, self.compute).to(value.dtype)

    def _multiply(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is torch.einsum and isinstance(args[-1], list | tuple):
            args = (*args[:-1], *args[-1])
        factors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)][-2:]
        is_plain = all(x.is_floating_point() and not is_weight(x) for x in factors)
        if len(factors) < 2 or not is_plain or "out" in kwargs:
            return func(*args, **kwargs)
        is_scores, self.is_after_softmax = not self.is_after_softmax, False
        # An outer product, such as RoPE's angles, is no QK^T.
        # Nor is Longformer's, of ones and a mask, whose values would round to infinity.
        summed = factors if func is torch.einsum else factors[:1]
        is_outer = factors[0].dim() < 2 or all(x.shape[-1:] == (1,) for x in summed)
        if is_scores and is_outer:
            return func(*args, **kwargs)
        dtype = torch.float32 if is_scores else self.compute

        def cast(x: Any) -> Any:
            if x is factors[0] or x is factors[1]:
                return round_to(x, self.compute).to(dtype)
            return x.to(dtype) if isinstance(x, Tensor) else x

        keywords = {name: cast(x) for name, x in kwargs.items()}
        result = _without_autocast(func, factors[0], [cast(x) for x in args], keywords)
        # The probabilities are in fp32, and the values have the model's dtype.
        own = min(factors[0].dtype, factors[1].dtype, key=lambda each: each.itemsize)
        return result if is_scores else round_to(result, self.compute).to(own)
