"""Describes how an exported model is called."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from diecast._interface import Interface
from diecast.compiled.leaves import is_empty
from diecast.exporter.cache import wants_cache
from diecast.exporter.libraries import without_cache
from diecast.exporter.names import name_arguments
from diecast.exporter.result import Result


def _flatten(bound: inspect.BoundArguments) -> dict[str, Any]:
    return name_arguments(bound, is_empty) if bound.arguments else {}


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
    )
    interface.fix(args, kwargs, result.sees_identity)
    return interface
