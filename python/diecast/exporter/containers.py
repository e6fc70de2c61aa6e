"""Lets torch.export find the inputs that come through `**kwargs` or inside a dataclass."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from diecast.errors import ExportError


@contextlib.contextmanager
def naming_keywords(model: torch.nn.Module, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Gives `forward` a parameter for each keyword: torch.export miscounts those in `**kwargs`."""
    original = model.forward
    signature = inspect.signature(original)
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    gathered = [name for name in kwargs if name not in {p.name for p in named}]
    if not gathered:
        yield
        return

    def forward(*args: Any, **keywords: Any) -> Any:
        return original(*args, **keywords)

    named += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in gathered]
    vars(forward).update(__wrapped__=original, __signature__=signature.replace(parameters=named))
    with mock.patch.object(model, "forward", forward):
        yield


def _is_only_its_fields(record: Any) -> bool:
    """Whether its constructor gives it back from its fields, as PyTorch will rebuild it."""
    try:
        fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        rebuilt = type(record)(**fields)
    except (AttributeError, TypeError):
        return False
    states = (getattr(x, "__dict__", {}) for x in (record, rebuilt))
    return all(state.keys() <= fields.keys() for state in states) and all(
        getattr(rebuilt, name) is value for name, value in fields.items()
    )


def register_dataclasses(arguments: Any) -> None:
    """Registers with PyTorch each dataclass among `arguments` that it does not know yet."""
    for leaf in pytree.tree_leaves(arguments):
        if not dataclasses.is_dataclass(leaf) or isinstance(leaf, type):
            continue
        if not _is_only_its_fields(leaf):
            raise ExportError(
                f"expected a dataclass that its constructor rebuilds from its fields, found a "
                f"{type(leaf).__name__} that changes them or has other attributes; pass its "
                "tensors in a dict"
            )
        # An earlier leaf may have had the same class.
        if pytree.tree_is_leaf(leaf):
            torch.export.register_dataclass(type(leaf))
        register_dataclasses(leaf)
