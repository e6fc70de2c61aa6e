"""Wraps the `forward` of the modules whose own ops a policy changes.

A hook could not do it: after Ctrl-C, the one that ends a mode would never run.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from diecast.inplace.attention import AttentionMode
from diecast.inplace.fp32_math import run_in_fp32
from diecast.inplace.module_types import is_attention
from diecast.inplace.resolver import Resolution
from diecast.inplace.uses import NARROW, Uses, is_within, name_module
from diecast.inplace.widening import WideningMode, is_widening


class Forward:
    """It is copied and pickled with its module, and has the signature of what it wraps."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.inner = module, vars(module).get("forward")
        self.function = type(module).forward
        """For Dynamo, which cannot look into an `allow_in_graph` class, such as diffusers'."""
        module.forward = self

    def __getstate__(self) -> dict[str, Any]:
        """A decorated function may have no name to be pickled by."""
        return vars(self) | {"function": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=type(state["module"]).forward)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.inner or type(self.module).forward.__get__(self.module)  # type: ignore[no-any-return]

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.inner is not None:
            return self.inner(*args, **kwargs)
        function = self.function if torch.compiler.is_compiling() else type(self.module).forward
        return function(self.module, *args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


class _Attention(Forward):
    def __init__(self, module: nn.Module, compute: torch.dtype, takes_products: bool) -> None:
        super().__init__(module)
        self.compute, self.takes_products = compute, takes_products

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with AttentionMode(self.compute, self.takes_products):
            return self.run(*args, **kwargs)


class _Widening(Forward):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_widening():
            return self.run(*args, **kwargs)
        with WideningMode():
            return self.run(*args, **kwargs)


class _Math(Forward):
    def __init__(self, module: nn.Module, is_narrow: bool) -> None:
        super().__init__(module)
        self.is_narrow = is_narrow

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
        autocasts = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        if not (self.is_narrow or autocasts or any(x.dtype in NARROW for x in inputs)):
            return self.run(*args, **kwargs)
        if torch.compiler.is_compiling():
            reason = "Diecast's 'math: fp32' runs eagerly in place; diecast.compile compiles it"
            return torch.compiler.disable(run_in_fp32, reason=reason)(self.run, args, kwargs)  # type: ignore[no-untyped-call]
        return run_in_fp32(self.run, args, kwargs)


def _may_spell_out(module: nn.Module) -> bool:
    configs = (getattr(part, "config", None) for part in module.modules())
    settings = {getattr(config, "_attn_implementation", None) for config in configs} - {None}
    return not settings or "eager" in settings


def _wrap_attention(module: nn.Module, path: str, compute: torch.dtype, uses: Uses) -> None:
    seen = [found for inner, found in uses.attentions.items() if is_within(inner, path)]
    takes_products = bool(seen) or is_attention(module)
    is_spelt_out = any(found.is_spelt_out for found in seen) or (
        not seen and takes_products and _may_spell_out(module)
    )
    # Operands in `compute` are all that scaled_dot_product_attention needs, so most 16-bit models
    # pay nothing for a mode.
    dtypes = {x.dtype for x in module.parameters() if x.dim() > 1}
    if dtypes != {compute} or (is_spelt_out and compute in NARROW):
        _Attention(module, compute, takes_products)


def _is_head_alone(model: nn.Module, paths: set[str]) -> bool:
    """Whether only the logits of a transformers model are wide, which no other layer reads."""
    head = getattr(model, "get_output_embeddings", lambda: None)()
    heads = {name_module(path) for path, module in model.named_modules() if module is head}
    return hasattr(model, "generate") and paths <= heads


def wrap_forwards(model: nn.Module, uses: Uses, resolution: Resolution) -> None:
    widens = bool(resolution.widening) and not _is_head_alone(model, resolution.widening)
    is_narrow = any(uses.sites.values())
    for name, module in model.named_modules():
        path = name_module(name)
        if type(module).forward is nn.Module.forward and "forward" not in vars(module):
            continue
        if path in resolution.attentions:
            _wrap_attention(module, path, resolution.attentions[path], uses)
        if path in resolution.math:
            _Math(module, is_narrow)
        # Any module may be the outermost that runs, as in checkpointing or `generate`'s encoder.
        if widens:
            _Widening(module)
