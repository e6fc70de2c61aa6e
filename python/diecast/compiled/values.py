"""Spells the Python values of a call and its result as JSON, and builds them again."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from diecast.compiled.classes import describe_class, find_class
from diecast.errors import Error

Build = Callable[[Sequence[torch.Tensor]], Any]
"""Makes a new value, given the tensors that it refers to by position."""

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list, "deque": deque, "size": torch.Size}
_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered_dict": OrderedDict}
_FACTORIES = {factory.__name__: factory for factory in (list, dict, set, int, float, str)}
# JSON has no NaN or infinity, so even floats go as text.
_SPELLED: dict[str, Any] = {"float": float, "complex": complex, "device": torch.device}
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class UnsavableError(Error):
    """Its message is the name of a type."""


def _find_tag(table: Mapping[str, Any], cls: object) -> str | None:
    return next((tag for tag, each in table.items() if each is cls), None)


def encode(value: Any, positions: Mapping[int, int]) -> Any:
    """`positions` gives the position of each tensor that may occur, by its `id`."""

    def encode_all(parts: Any) -> list[Any]:
        return [encode(part, positions) for part in parts]

    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    if id(value) in positions:
        return {"tensor": positions[id(value)]}
    if cls in _CONSTANTS:
        return {"torch": str(value).removeprefix("torch.")}
    if tag := _find_tag(_SPELLED, cls):
        return {tag: str(value)}
    if tag := _find_tag(_SEQUENCES, cls):
        return {tag: encode_all(value)}
    if tag := _find_tag(_MAPPINGS, cls):
        return {tag: [encode_all(item) for item in value.items()]}
    if cls is defaultdict and (tag := _find_tag(_FACTORIES, value.default_factory)):
        return {"default_dict": [tag, encode(dict(value), positions)]}
    if not (described := describe_class(cls)):
        raise UnsavableError(cls.__qualname__)
    if described["kind"] == "enum":
        content = value.value
    elif described["kind"] == "structseq":
        content = tuple(value)
    elif described["kind"] == "record":
        content = dict(value)
    else:
        content = {name: getattr(value, name) for name in described["fields"]}
    return {"object": [described, encode(content, positions)]}


def _decode_constant(tag: str, content: str) -> Any:
    if tag in _SPELLED:
        return _SPELLED[tag](content)
    if tag != "torch" or not isinstance(constant := getattr(torch, content, None), _CONSTANTS):
        raise ValueError(f"found the unknown value {tag} {content}")
    return constant


def decode(saved: Any) -> Build:
    """Does all its lookups now, since a result is built in every call."""
    if not isinstance(saved, dict):
        return lambda _: saved
    ((tag, content),) = saved.items()
    if tag == "tensor":
        return lambda tensors: tensors[content]
    if tag in _SEQUENCES:
        parts = [*map(decode, content)]
        return lambda tensors: _SEQUENCES[tag]([part(tensors) for part in parts])
    if tag in _MAPPINGS:
        items = [(decode(key)(()), decode(part)) for key, part in content]
        return lambda tensors: _MAPPINGS[tag]([(key, part(tensors)) for key, part in items])
    if tag == "default_dict":
        factory, build = _FACTORIES[content[0]], decode(content[1])
        return lambda tensors: defaultdict(factory, build(tensors))
    if tag == "object":
        cls, build = find_class(content[0]), decode(content[1])
        if content[0]["kind"] in ("enum", "structseq"):
            return lambda tensors: cls(build(tensors))
        return lambda tensors: cls(**build(tensors))
    constant = _decode_constant(tag, content)
    return lambda _: constant
