"""Has a transformers model take the paths through its own code that can be traced."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch


def comes_from(library: str, value: object) -> bool:
    """Whether the class of `value`, or a base of it, is defined in that package."""
    return any(base.__module__.startswith(f"{library}.") for base in type(value).__mro__)


def without_cache(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Mapping[str, Any]:
    """By default a transformers model also returns a cache object, which can't be traced."""
    remaining = list(inspect.signature(model.forward).parameters)[len(args) :]
    caches = comes_from("transformers", model) and "use_cache" in remaining
    return {"use_cache": False, **kwargs} if caches else kwargs


@contextlib.contextmanager
def batched_experts(model: torch.nn.Module) -> Iterator[None]:
    """Makes each token pick its experts' matrices; the other ways have data-dependent shapes."""
    # The attribute behind `_experts_implementation`, whose setter also rewrites nested configs.
    setting = "_experts_implementation_internal"
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            config = getattr(module, "config", None)
            if hasattr(config, setting):
                stack.enter_context(mock.patch.object(config, setting, "batched_mm"))
        yield
