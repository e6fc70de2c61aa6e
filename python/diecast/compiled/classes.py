"""Finds the classes that a saved module names, or makes stand-ins with the same fields."""

import collections
import dataclasses
import enum
import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

from diecast.errors import RunError


class _Record(collections.OrderedDict[str, Any]):
    """Is read like a ModelOutput of transformers: by attribute, by key or by position."""

    _names: ClassVar[list[str]] = []

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return self.get(name)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


def describe_class(cls: Any) -> dict[str, Any] | None:
    """Gives None for a class that is not just its fields, or one of a set of values."""
    if not isinstance(cls, type):
        return None
    kind: str
    fields: Any
    if issubclass(cls, enum.Enum):
        kind, fields = "enum", []
    elif dataclasses.is_dataclass(cls):
        kind = "record" if issubclass(cls, dict) else "dataclass"
        fields = [field.name for field in dataclasses.fields(cls) if field.init]
    elif issubclass(cls, tuple) and (fields := getattr(cls, "__match_args__", None)):
        # What PyTorch's ops return, as `topk` does, is built from one sequence.
        kind = "namedtuple" if hasattr(cls, "_fields") else "structseq"
    else:
        return None
    return {"kind": kind, "module": cls.__module__, "name": cls.__qualname__, "fields": [*fields]}


def import_class(module: str, name: str) -> Any:
    try:
        found: Any = importlib.import_module(module)
    except ImportError:
        return None
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def find_class(saved: Mapping[str, Any]) -> Any:
    """Only a class of the same kind, with all the saved fields, is taken for the saved one."""
    kind, fields, name = saved["kind"], saved["fields"], saved["name"].rpartition(".")[2]
    cls = import_class(saved["module"], saved["name"])
    found = describe_class(cls)
    # A record's fields all have defaults, and a library's next release may add some.
    if found and found["kind"] == kind:
        has_more = kind == "record" and set(found["fields"]) >= set(fields)
        if has_more or found["fields"] == fields:
            return cls
    if kind == "record":
        return type(name, (_Record,), {"_names": fields})
    if kind == "dataclass":
        return dataclasses.make_dataclass(name, fields)
    if kind == "namedtuple":
        return collections.namedtuple(name, fields)
    raise RunError(
        f"the saved module's call has a value of {saved['module']}.{saved['name']}, which cannot "
        "be imported here; define or install it before loading"
    )
