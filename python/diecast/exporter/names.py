"""Names the parts of a call's arguments."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast.errors import ExportError


def name_leaves(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Names what `forward` is given: `x` for an argument, `x.0` or `x.key` for a part of one."""
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ExportError(f"the example arguments don't fit forward: {error}") from None
    return name_arguments(bound)


def name_arguments(bound: inspect.BoundArguments, is_leaf: Any = None) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        gathers = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        arguments.update(value if gathers else {name: value})
    return {
        ".".join(str(key).strip("[]'.") for key in path): leaf
        for path, leaf in pytree.tree_leaves_with_path(arguments, is_leaf)
    }
