"""Has a transformers model take the paths through its own code that can be traced."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, cast
from unittest import mock

import sympy
import torch

from diecast.compiled.outline import comes_from as comes_from
from diecast.exporter.sizes import plain


def without_cache(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Mapping[str, Any]:
    """By default a transformers model also returns a cache object, which can't be traced."""
    # A PEFT model passes its keywords on.
    is_adapted = comes_from("peft", model) and hasattr(model, "get_base_model")
    inner = cast(Any, model).get_base_model() if is_adapted else model
    remaining = list(inspect.signature(inner.forward).parameters)[len(args) :]
    caches = comes_from("transformers", inner) and "use_cache" in remaining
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


@contextlib.contextmanager
def grouped_attention() -> Iterator[None]:
    """Leaves the repeating of keys and values to attention, whose lowering writes the same ops.

    Beside a mask transformers repeats them itself, which takes a quarter of a decoder's trace.
    """
    module = sys.modules.get("transformers.integrations.sdpa_attention")
    with contextlib.ExitStack() as stack:
        if hasattr(module, "use_gqa_in_sdpa"):
            stack.enter_context(mock.patch.object(module, "use_gqa_in_sdpa", return_value=True))
        yield


def asks_for_checkpoints(frame: FrameType) -> bool:
    """Whether this is diffusers' `torch.is_grad_enabled() and self.gradient_checkpointing`, if off.

    Knowing it saves tracing each of its models a second time.
    """
    is_there = str(frame.f_globals.get("__name__")).startswith("diffusers.models.")
    return is_there and getattr(frame.f_locals.get("self"), "gradient_checkpointing", True) is False


def branches_agree(frame: FrameType, condition: sympy.Basic) -> bool:
    """Whether this is one of two tests for size 1 in transformers whose paths compute the same.

    Knowing them saves tracing nearly every language model a second time.
    """
    module = frame.f_globals.get("__name__")
    if module == "transformers.masking_utils":
        # It expands positions to the batch, unless that is 1 already.
        is_there = frame.f_code.co_name == "_preprocess_mask_arguments"
        return is_there and condition == sympy.Ne(plain(frame.f_locals.get("batch_size", 1)), 1)
    if module != "transformers.integrations.sdpa_attention":
        return False
    # It decides `is_causal`, which stays false beside a mask and changes nothing for a single key.
    names = frame.f_locals
    queries, keys = (plain(names.get(name)) for name in ("q_length", "kv_length"))
    if not isinstance(queries, sympy.Expr) or condition != (queries > 1):
        return False
    return names["attention_mask"] is not None or not names["is_causal"] or keys == queries
