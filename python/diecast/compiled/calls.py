"""Writes down how a compiled module is called and what it returns, and reads that back."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from diecast._interface import Interface
from diecast.compiled.differentiable import Differentiable
from diecast.compiled.leaves import name_plainly
from diecast.compiled.outline import Outline
from diecast.compiled.values import UnsavableError, decode, encode
from diecast.errors import RunError

_REMEDY = "use tensors, numbers, strings, tuples, lists, dicts, named tuples and dataclasses"


@dataclass(frozen=True, repr=False)
class _UnsavedDefault:
    """A default such as a function. The graph has its effect, and a call leaves it out."""

    type: str

    def __repr__(self) -> str:
        return f"the default, a {self.type}"


class _SavedResult:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.saved, self.sees_order = saved, bool(saved["sees_order"])
        fields = saved.get("differentiable")
        self.differentiable = Differentiable(*fields) if fields else None
        self._build = decode(saved["result"])
        self.states = {
            name: torch.empty(shape, dtype=decode(dtype)(()), device="cpu")
            for name, dtype, shape in saved["states"]
        }

    def rebuild(self, outputs: Sequence[torch.Tensor]) -> Any:
        return self._build(outputs)


class _Markers(list[torch.Tensor]):
    """As many different tensors as `rebuild` takes."""

    def __iter__(self) -> Any:
        while True:
            self.append(torch.empty(0, device="cpu"))
            yield self[-1]


def _encode(what: str, value: Any, positions: Mapping[int, int]) -> Any:
    try:
        return encode(value, positions)
    except UnsavableError as error:
        raise RunError(f"cannot save {what}, which holds a {error}; {_REMEDY}") from None


def _describe_result(interface: Interface) -> Any:
    markers = _Markers()
    result = interface.result(markers)
    return _encode("the result", result, {id(markers[i]): i for i in range(len(markers))})


def _describe_parameter(parameter: inspect.Parameter) -> dict[str, Any]:
    described = {"name": parameter.name, "kind": parameter.kind.name.lower()}
    if parameter.default is not parameter.empty:
        try:
            described["default"] = encode(parameter.default, {})
        except UnsavableError:
            described["default_type"] = type(parameter.default).__qualname__
    return described


def describe_call(interface: Interface) -> Mapping[str, Any]:
    changing = {"outline": interface.outline.describe(), "encoder": interface.encoder}
    if isinstance(interface.returns, _SavedResult):
        return {**interface.returns.saved, **changing}
    if name := interface.hidden_leaf:
        raise RunError(f"cannot save '{name}', which is in a container of your own; {_REMEDY}")
    states = interface.returns.states.items()
    return {
        "parameters": [*map(_describe_parameter, interface.signature.parameters.values())],
        "example": [
            [name, _encode(f"'{name}'", leaf, {id(leaf): 0} if torch.is_tensor(leaf) else {})]
            for name, leaf in interface.example.items()
        ],
        "implied": encode(dict(interface.implied), {}),
        "sharing": interface.sharing,
        "sees_order": interface.returns.sees_order,
        "autocast": encode(interface.autocast, {}),
        "has_cache": interface.has_cache,
        "states": [[name, encode(x.dtype, {}), [*x.shape]] for name, x in states],
        "result": _describe_result(interface),
        **({"differentiable": passes} if (passes := interface.returns.differentiable) else {}),
        "neutral": interface.neutral,
        **changing,
    }


def _restore_parameter(saved: Mapping[str, Any]) -> inspect.Parameter:
    default: Any = inspect.Parameter.empty
    if "default" in saved:
        default = decode(saved["default"])(())
    elif "default_type" in saved:
        default = _UnsavedDefault(saved["default_type"])
    kind = getattr(inspect.Parameter, saved["kind"].upper())
    return inspect.Parameter(saved["name"], kind, default=default)


def restore_call(saved: Mapping[str, Any]) -> Interface:
    example = {name: decode(leaf)([torch.empty(0)]) for name, leaf in saved["example"]}
    return Interface(
        signature=inspect.Signature([*map(_restore_parameter, saved["parameters"])]),
        implied=decode(saved["implied"])(()),
        returns=_SavedResult(saved),
        flatten=functools.partial(name_plainly, known=example),
        has_cache=saved["has_cache"],
        example=example,
        sharing=saved["sharing"],
        autocast=decode(saved["autocast"])(()),
        neutral=saved.get("neutral", {}),
        outline=Outline(saved.get("outline", {})),
        encoder=saved.get("encoder"),
    )
