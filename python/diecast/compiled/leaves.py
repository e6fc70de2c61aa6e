"""Names the leaves of a call's arguments as the exporter does, without PyTorch's private trees."""

import dataclasses
import inspect
from collections import deque
from collections.abc import Container, Iterable
from typing import Any


def is_empty(value: object) -> bool:
    """An empty list has no leaves, but a model can tell it from None."""
    return isinstance(value, list | tuple | dict) and not value


def _name_parts(value: Any) -> Iterable[tuple[str, Any]] | None:
    if isinstance(value, dict):
        return ((repr(key).strip("[]'."), part) for key, part in value.items())
    if isinstance(value, list | tuple | deque):
        return zip(map(str, getattr(value, "_fields", range(len(value)))), value, strict=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = ((f.name, getattr(value, f.name)) for f in dataclasses.fields(value) if f.init)
        return ((name, part) for name, part in fields if part is not None)
    return None


def name_plainly(bound: inspect.BoundArguments, known: Container[str]) -> dict[str, Any]:
    """Looks into dicts, sequences and dataclasses, unless their names are `known` as leaves."""
    leaves: dict[str, Any] = {}

    def add(name: str, value: Any) -> None:
        parts = None if name in known or is_empty(value) else _name_parts(value)
        if parts is None:
            leaves[name] = value
        for key, part in parts or ():
            add(f"{name}.{key}", part)

    for name, value in bound.arguments.items():
        gathers = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        for key, part in _name_parts(value if gathers else {name: value}) or ():
            add(key, part)
    return leaves
