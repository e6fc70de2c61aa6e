"""Notices a change in place to an attribute that the graph may have read.

An example is `fast.weights["kl"] = 0.5`, which reaches only the module's copy of that dict.
"""

import enum
import functools
from collections import deque
from collections.abc import Mapping
from typing import Any

from diecast.errors import RunError

_CONTAINERS = (list, tuple, set, deque)


def _list_contents(value: Any, within: frozenset[int] = frozenset()) -> Any:
    """Nested lists that stay as they are when `value` changes."""
    if isinstance(value, type | enum.Enum) or id(value) in within:
        return value
    parts = [
        (name, part)
        for name, part in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    ]
    if isinstance(value, Mapping):
        parts += value.items()
    elif isinstance(value, _CONTAINERS):
        parts += enumerate(value)
    elif not parts:
        return value
    return [[key, _list_contents(part, within | {id(value)})] for key, part in parts]


class Edits:
    """Watches only the values that were handed out, so that most calls have none to compare."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[str, Any, Any]] = {}

    def watch(self, name: str, value: Any) -> None:
        if id(value) not in self._watched and (contents := _list_contents(value)) is not value:
            self._watched[id(value)] = name, value, contents

    def check(self) -> None:
        for name, value, contents in [*self._watched.values()]:
            if _list_contents(value) != contents:
                raise RunError(
                    f"'{name}' was fixed when the model was compiled, and has changed since; pass "
                    "it to forward as a tensor, or change the original's and compile again"
                )
