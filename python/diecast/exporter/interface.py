"""Describes how an exported model is called."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from diecast._interface import Interface
from diecast.compiled.leaves import is_empty
from diecast.compiled.outline import Outline
from diecast.exporter.cache import wants_cache
from diecast.exporter.libraries import without_cache
from diecast.exporter.names import name_arguments
from diecast.exporter.result import Result


def _flatten(bound: inspect.BoundArguments) -> dict[str, Any]:
    return name_arguments(bound, is_empty) if bound.arguments else {}


def _find_neutral(model: Any) -> dict[str, list[Any]]:
    """transformers takes these from the config if a call leaves them out, and its callers vary."""
    if not (getattr(model.forward, "__module__", None) or "").startswith("transformers.models."):
        return {}
    parameters = inspect.signature(model.forward).parameters
    usual = {"return_dict": True, "output_attentions": False, "output_hidden_states": False}
    configs = [x.config for x in model.modules() if hasattr(x, "config")]
    return {
        name: [None, value]
        for name, value in usual.items()
        if (name not in parameters or parameters[name].default is None)
        and configs
        and all(getattr(config, name, None) is value for config in configs)
    }


def find_interface(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], result: Result
) -> Interface:
    interface = Interface(
        signature=inspect.signature(model.forward),
        implied={k: v for k, v in without_cache(model, args, kwargs).items() if k not in kwargs},
        returns=result,
        flatten=_flatten,
        has_cache=wants_cache(model, kwargs),
        example={},
        neutral=_find_neutral(model),
        answers=result.answers,
        outline=Outline.of(model, result.changed, result.settings),
    )
    interface.fix(args, kwargs, result.sees_identity)
    return interface
