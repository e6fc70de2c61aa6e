"""Keeps the original model's classes and plain attributes, and none of its weights."""

import copy
import enum
import functools
import numbers
import os
import re
import types
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import torch

from diecast.compiled.classes import import_class
from diecast.compiled.edits import Edits
from diecast.compiled.values import UnsavableError, decode, encode
from diecast.errors import RunError

_SCALARS = (type(None), numbers.Number, str, bytes, range, type, enum.Enum, os.PathLike)
_CONSTANTS = (torch.dtype, torch.device)
_CONTAINERS = (list, tuple, set, frozenset, deque)
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
# These say where the original's weights lie or how they were loaded, which no longer holds.
_OF_THE_WEIGHTS = frozenset({"hf_device_map", "hf_quantizer", "_hf_hook", "_diffusers_hook"})
_CONFIGS = ("config", "generation_config")
CHANGING = "_diecast_changing"
"""The attribute of a module without weights that names those which its `forward` would change."""
NAMES = "_diecast_names"
"""Another, which names all that the original had, also those with tensors or functions."""
EDITS = "_diecast_edits"
"""Another, which all modules of a model share."""


def comes_from(library: str, value: object) -> bool:
    """Whether the class of `value`, or a base of it, is defined in that package."""
    return any(base.__module__.startswith(f"{library}.") for base in type(value).__mro__)


def is_stock(module: object) -> bool:
    """Whether its class is that of a library which keeps its own records on its models."""
    return type(module).__module__.startswith(("transformers.", "diffusers.", "peft."))


def is_plain(value: Any, within: frozenset[int] = frozenset()) -> bool:
    """Whether it is data, through which no tensor, module or function can be reached."""
    if isinstance(value, _SCALARS + _CONSTANTS) or id(value) in within:
        return True
    if callable(value) or torch.is_tensor(value) or isinstance(value, types.ModuleType):
        return False
    # A config may name its activation by a function.
    if comes_from("transformers", value) and hasattr(value, "to_diff_dict"):
        return True
    if not isinstance(value, (dict, *_CONTAINERS)) and not hasattr(value, "__dict__"):
        return False
    parts = [*getattr(value, "__dict__", {}).values()]
    if isinstance(value, dict):
        parts += [*value.keys(), *value.values()]
    elif isinstance(value, _CONTAINERS):
        parts += value
    return all(is_plain(part, within | {id(value)}) for part in parts)


def refuse_call(*_: Any, **__: Any) -> NoReturn:
    raise RunError(
        "a part of a compiled module cannot be called alone; compile that part, and put it in "
        "the original model"
    )


def _hollow_tensor(tensor: Any, copies: dict[int, Any]) -> Any:
    if tensor is not None and id(tensor) not in copies:
        empty = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        copies[id(tensor)] = (
            torch.nn.Parameter(empty, tensor.requires_grad) if is_parameter else empty
        )
    return copies.get(id(tensor))


def _list_names(module: torch.nn.Module) -> list[str]:
    names = {*vars(module), *module._parameters, *module._buffers}
    names -= _OF_EVERY_MODULE | _OF_THE_WEIGHTS
    return sorted(name for name in names if not (name.startswith("_") and is_stock(module)))


def _hollow(module: torch.nn.Module, copies: dict[int, Any]) -> Any:
    """A module of the same class, with tensors on the meta device, no hooks and no `forward`."""
    if id(module) in copies:
        return copies[id(module)]
    hollow = copies[id(module)] = object.__new__(type(module))
    vars(hollow).update(vars(torch.nn.Module()), training=False, forward=refuse_call)
    vars(hollow)[NAMES] = _list_names(module)
    for name, value in vars(module).items():
        if name in _OF_EVERY_MODULE or name in _OF_THE_WEIGHTS or name == "forward":
            continue
        if is_plain(value):
            # An open file looks plain, and cannot be copied.
            with suppress(TypeError, copy.Error):
                vars(hollow)[name] = copy.deepcopy(value, copies)
        if name not in vars(hollow) and hasattr(type(module), name):
            # The class's own would take the place of what the user had put over it.
            vars(hollow)[name] = refuse_call
    for name, parameter in module._parameters.items():
        hollow._parameters[name] = _hollow_tensor(parameter, copies)
    for name, buffer in module._buffers.items():
        hollow._buffers[name] = _hollow_tensor(buffer, copies)
    for name, child in module._modules.items():
        hollow._modules[name] = None if child is None else _hollow(child, copies)
    return hollow


def _mark_changing(model: torch.nn.Module, changed: Sequence[str]) -> None:
    """`changed` are names such as `self.block.losses[0]`."""
    for root, *names in (re.split(r"[.\[]", each) for each in changed):
        module: Any = model
        while len(names) > 1 and module._modules.get(names[0]) is not None:
            module = module._modules[names.pop(0)]
        if root == "self" and names and names[0] not in _CONFIGS:
            vars(module).setdefault(CHANGING, set()).add(names[0])


def _describe_parameters(model: torch.nn.Module) -> dict[str, Any]:
    every = model.named_parameters(remove_duplicate=False)
    return {name: _encode_each(vars(x)) for name, x in every if x.requires_grad and vars(x)}


def _list_modules(model: torch.nn.Module) -> list[list[str]]:
    firsts: dict[int, str] = {}
    every = model.named_modules(remove_duplicate=False)
    return [[path, firsts.setdefault(id(module), path)] for path, module in every if path]


def _encode_each(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what a saved module cannot hold."""
    encoded = {}
    for name, value in values.items():
        with suppress(UnsavableError, RecursionError):
            encoded[name] = encode(value, {})
    return encoded


def _decode_each(encoded: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out values of classes that are not installed here."""
    values = {}
    for name, value in encoded.items():
        with suppress(RunError):
            values[name] = decode(value)(())
    return values


def build_from_config(cls: Any, config: Mapping[str, Any]) -> Any:
    """A diffusers model. That list would reset the arguments that were given by position."""
    return cls.from_config({k: v for k, v in config.items() if k != "_use_default_values"})


def _name_class(value: object) -> list[str]:
    return [type(value).__module__, type(value).__qualname__]


class Outline:
    """What a compiled module knows of its original."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        """Takes what `describe` gave. Modules that were saved without one have an empty outline."""
        self._saved = saved
        self.name: str | None = saved.get("name")
        """Of the original's class."""
        self.dtypes: list[torch.dtype] = decode(saved.get("dtypes", {"list": []}))(())
        """Those of its floating-point parameters, in their order."""
        self.parameters: list[str] = saved.get("parameters", [])
        """Every name of each of those."""
        self.modules: list[list[str]] = saved.get("modules", [])
        """Each submodule's path, with the first path that leads to the same module."""
        self.names: list[str] = saved.get("names", [])
        """Those of the root's own attributes."""
        self.edits = Edits(saved.get("settings", ()))

    @staticmethod
    def of(model: torch.nn.Module, changed: Sequence[str], settings: Sequence[str]) -> "Outline":
        """Its `forward` changes the Python state in `changed`, and reads a config's `settings`."""
        every = model.named_parameters(remove_duplicate=False)
        floats = {name: x.dtype for name, x in every if x.is_floating_point()}
        dtypes = encode([*dict.fromkeys(floats.values())], {})
        saved = {"name": type(model).__name__, "dtypes": dtypes, "parameters": [*floats]}
        saved |= {"modules": _list_modules(model), "changed": [*changed], "settings": [*settings]}
        saved |= {"names": _list_names(model), "parameter_attributes": _describe_parameters(model)}
        outline = Outline(saved)
        outline.model = outline._mark(_hollow(model, {}))
        return outline

    def _mark(self, model: torch.nn.Module) -> torch.nn.Module:
        _mark_changing(model, self._saved.get("changed", ()))
        vars(model)[NAMES] = self.names
        for module in model.modules():
            vars(module)[EDITS] = self.edits
            self.edits.watch_config(module)
        return model

    def find_attributes(self, parameter: str) -> dict[str, Any]:
        """What a trainable parameter was tagged with, such as Mamba's `_no_weight_decay`."""
        return _decode_each(self._saved.get("parameter_attributes", {}).get(parameter, {}))

    @functools.cached_property
    def model(self) -> Any:
        """The original without its weights. Made on demand, as that imports its library."""
        configs = _decode_each(self._saved.get("configs", {}))
        model = self._rebuild(configs)
        if model is None:
            model = torch.nn.Module()
            vars(model).update({name: types.SimpleNamespace(**x) for name, x in configs.items()})
        vars(model).update(_decode_each(self._saved.get("attributes", {})))
        return self._mark(model)

    def _rebuild(self, configs: Mapping[str, Any]) -> Any:
        classes = {name: import_class(*x) for name, x in self._saved.get("classes", {}).items()}
        if "config" not in configs or not classes or not all(classes.values()):
            return None
        with torch.device("meta"), torch.random.fork_rng([]):
            if "config" not in classes:
                return _hollow(build_from_config(classes["model"], configs["config"]), {})
            model = classes["model"](classes["config"].from_dict(configs["config"]))
        if "generation_config" in classes and "generation_config" in configs:
            settings = configs["generation_config"]
            model.generation_config = classes["generation_config"].from_dict(settings)
        return _hollow(model, {})

    def describe(self) -> Mapping[str, Any]:
        """The root's attributes as JSON, and for a library's model what it is built from."""
        model = vars(self).get("model")
        if model is None or (type(model) is torch.nn.Module and "attributes" in self._saved):
            return self._saved
        configs: dict[str, Any] = {}
        classes = {"model": _name_class(model)}
        if comes_from("diffusers", model):
            configs = {"config": dict(getattr(model, "config", {}))}
        for name in _CONFIGS:
            if comes_from("transformers", config := vars(model).get(name)):
                configs[name], classes[name] = config.to_dict(), _name_class(config)
        # Another class may need more than its config to be built.
        is_rebuilt = classes["model"][0].startswith(("transformers.", "diffusers."))
        public = {k: v for k, v in vars(model).items() if k[0] != "_" and k != "training"}
        return {
            **self._saved,
            "classes": classes if is_rebuilt else {},
            "configs": _encode_each(configs),
            "attributes": _encode_each({k: v for k, v in public.items() if k not in configs}),
        }
