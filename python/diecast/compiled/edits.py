"""Notices a change in place to an attribute or a config that the graph may have read.

An example is `fast.weights["kl"] = 0.5`, which reaches only the module's copy of that dict.
"""

import enum
import functools
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

from diecast.errors import RunError

_CONTAINERS = (list, tuple, set, deque)


def _refuse(name: str) -> NoReturn:
    raise RunError(
        f"'{name}' was fixed when the model was compiled, and has changed since; change the "
        "original's and compile again, or pass it to forward as a tensor"
    )


def _is_transformers_config(value: object) -> bool:
    return hasattr(type(value), "to_diff_dict")


class Edits:
    """Of the attributes, it watches only those that were handed out, so most calls compare none."""

    def __init__(self, settings: Sequence[str]) -> None:
        """`settings` are those that the trace read from configs of transformers."""
        self._settings = settings
        self._attributes: dict[int, tuple[str, Any, Any]] = {}
        self._configs: dict[int, tuple[torch.nn.Module, Any]] = {}

    def _copy(self, value: Any, within: frozenset[int] = frozenset()) -> Any:
        """Nested dicts that stay as they are when `value` changes."""
        if isinstance(value, type | enum.Enum | int | float | str | None) or id(value) in within:
            return value
        parts = getattr(value, "__dict__", {})
        if _is_transformers_config(value):
            parts = {name: parts.get(name) for name in self._settings}
        elif isinstance(value, (Mapping, *_CONTAINERS)):
            parts = dict(value.items() if isinstance(value, Mapping) else enumerate(value))
        elif not parts:
            return value
        else:
            lazy = functools.cached_property
            parts = {n: x for n, x in parts.items() if type(getattr(type(value), n, 0)) is not lazy}
        within |= {id(value)}
        return {key: self._copy(part, within) for key, part in parts.items()}

    def watch(self, name: str, value: Any) -> None:
        if id(value) not in self._attributes and (copy := self._copy(value)) is not value:
            self._attributes[id(value)] = name, value, copy

    def watch_config(self, module: torch.nn.Module) -> None:
        """Another config may be assigned, if it agrees in what the graph has read."""
        config = vars(module).get("config")
        if config is not None and id(config) not in self._configs:
            self._configs[id(config)] = module, self._copy(config)

    def check(self) -> None:
        for name, value, copy in [*self._attributes.values()]:
            if self._copy(value) != copy:
                _refuse(name)
        for module, copy in self._configs.values():
            if (found := self._copy(vars(module)["config"])) != copy:
                keys = found if isinstance(found, dict) and isinstance(copy, dict) else ()
                _refuse(next((f"config.{k}" for k in keys if found[k] != copy.get(k)), "config"))
