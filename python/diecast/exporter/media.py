"""Finds the images and sounds in a decoder's call, which only a prompt has."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.cache import CachingCall, run_example, wants_cache
from diecast.exporter.compressed import is_compressed, unwrap_compressed
from diecast.exporter.state import Snapshot
from diecast.exporter.trace import Dynamic


def _name_arguments(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**dict(zip(inspect.signature(model.forward).parameters, args, strict=False)), **kwargs}


def find_media(model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> set[str]:
    """The arguments of a call with a cache that `generate` leaves out of its later steps."""
    if not wants_cache(model, kwargs):
        return set()
    from transformers.generation.utils import MULTIMODAL_INPUTS_TO_DROP_OUTSIDE_PREFILL as NAMES

    keywords = _name_arguments(model, args, kwargs)
    return {name for name in NAMES if keywords.get(name) is not None}


def _check_keeps_nothing(model: torch.nn.Module, keywords: Mapping[str, Any]) -> None:
    """The graph of the later steps would not see it, as with the offsets of Qwen2-VL's RoPE."""
    # A call would widen the weights of a model that compressed-tensors has loaded.
    model = unwrap_compressed(model, None)[0] if is_compressed(model) else model
    before = Snapshot(model)
    try:
        run_example(model, keywords)
        kept = [x.spell(key) for x, key in before.changes() if torch.is_tensor(x.read().get(key))]
    finally:
        before.restore()
    if kept:
        raise ExportError(
            f"the model keeps '{kept[0]}' from a prompt for its later steps; call it with "
            "use_cache=False"
        )


def leave_media_out(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: Dynamic
) -> CachingCall:
    """The example call with its text alone."""
    keywords, media = _name_arguments(model, args, kwargs), find_media(model, args, kwargs)
    _check_keeps_nothing(model, keywords)
    axes = {name: x for name, x in dynamic.items() if name.partition(".")[0] not in media}
    return CachingCall(model, {k: v for k, v in keywords.items() if k not in media}, axes)
