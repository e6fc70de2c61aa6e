"""Maps a call's arguments to the compiled graph's inputs, and its outputs to the model's result."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast.errors import RunError
from diecast.exporter.names import name_arguments
from diecast.exporter.result import Result

_ABSENT = inspect.Parameter.empty
_PLAIN = frozenset({type(None), bool, int, float, str})


def _describe(value: object) -> str:
    if value is _ABSENT:
        return "nothing"
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)


def _is_same(found: object, example: object) -> bool:
    if isinstance(example, torch.Tensor) or isinstance(found, torch.Tensor):
        return isinstance(example, torch.Tensor) and isinstance(found, torch.Tensor)
    if type(found) is type(example) is float:
        return repr(found) == repr(example)
    return found is example or (type(found) is type(example) and bool(found == example))


def _is_empty(value: object) -> bool:
    """An empty list has no leaves, but a model can tell it from None."""
    return isinstance(value, list | tuple | dict) and not value


def _keep(leaf: object) -> object:
    """A stand-in that holds none of the example's memory, and that no later change reaches."""
    if isinstance(leaf, torch.Tensor):
        return torch.empty(0)
    return copy.copy(leaf) if _is_empty(leaf) else leaf


def _autocast() -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None


def _first_names(inputs: Mapping[str, object]) -> dict[str, str]:
    """For each tensor, the first in alphabetical order of the names under which it is given."""
    names = sorted(name for name, x in inputs.items() if isinstance(x, torch.Tensor))
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(id(inputs[name]), name) for name in names}


class Interface:
    """What the example call fixed: which arguments are tensors, and the values of the others."""

    def __init__(
        self,
        signature: inspect.Signature,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        implied: Mapping[str, Any],
        result: Result,
    ) -> None:
        """`implied` are keywords that the export added, which a call may leave out or repeat."""
        self.signature, self._implied, self._result = signature, implied, result
        self.states = {name: x.dtype for name, x in result.states.items()}
        example = self._name(args, kwargs)
        self._example = {name: _keep(leaf) for name, leaf in example.items()}
        self._sharing = _first_names(example) if result.sees_identity else None
        self._autocast = _autocast()
        self._forms: dict[object, dict[str, int]] = {}

    def _name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Raises TypeError as the model would. A default counts the same, given or not."""
        bound = self.signature.bind(*args, **kwargs)
        for name, value in self._implied.items():
            bound.arguments.setdefault(name, value)
        parameters = self.signature.parameters
        for name, value in list(bound.arguments.items()):
            if not pytree.tree_any(torch.is_tensor, value) and _is_same(
                value, parameters[name].default
            ):
                del bound.arguments[name]
        return name_arguments(bound, _is_empty) if bound.arguments else {}

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """The call's tensors by name. Raises unless the graph stands for this call."""
        if _autocast() != self._autocast:
            expected, found = (x or "off" for x in (self._autocast, _autocast()))
            raise RunError(
                f"expected autocast to be {expected}, as when the model was compiled, found "
                f"{found}; compile and call under the same torch.autocast"
            )
        inputs = self._bind(args, kwargs)
        if self._sharing is not None:
            self._check_sharing(self._sharing, _first_names(inputs))
        return inputs

    @staticmethod
    def _check_sharing(example: Mapping[str, str], found: Mapping[str, str]) -> None:
        for name, first in example.items():
            if found[name] != first:
                other, count = (
                    (found[name], "two tensors") if first == name else (first, "one tensor")
                )
                raise RunError(
                    f"expected {count} for '{other}' and '{name}', as in the example call, since "
                    "the model's code compares with 'is'; compile it again for these arguments"
                )

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Checks each form of a call once, as binding takes longer than a small model runs."""
        values = [*args, *kwargs.values()]
        fixed = {i: v for i, v in enumerate(values) if not isinstance(v, torch.Tensor)}
        if not all(type(v) in _PLAIN for v in fixed.values()):
            return self._check(args, kwargs)
        form = (len(args), *kwargs, repr(fixed))
        if form not in self._forms:
            marks = [
                v if i in fixed else torch.tensor(i, device="cpu") for i, v in enumerate(values)
            ]
            keywords = dict(zip(kwargs, marks[len(args) :], strict=True))
            named = self._check(marks[: len(args)], keywords)
            self._forms[form] = {name: int(mark) for name, mark in named.items()}
        return {name: values[position] for name, position in self._forms[form].items()}

    def _check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        leaves = self._name(args, kwargs)
        for name in {**self._example, **leaves}:
            parameter = self.signature.parameters.get(name)
            default = parameter.default if parameter else _ABSENT
            found, example = leaves.get(name, default), self._example.get(name, default)
            if name not in leaves or name not in self._example or not _is_same(found, example):
                raise RunError(
                    f"expected {_describe(example)} for '{name}', as in the example call, found "
                    f"{_describe(found)}; compile the model again for these arguments"
                )
        if self._result.sees_order:
            self._check_order(leaves)
        return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}

    def _check_order(self, leaves: Mapping[str, Any]) -> None:
        expected, found = (
            [name for name in names if name not in self.signature.parameters]
            for names in (self._example, leaves)
        )
        if found != expected:
            raise RunError(
                f"expected the order {', '.join(expected)}, as in the example call, found "
                f"{', '.join(found)}; the model's result may depend on it, so keep that order"
            )

    def result(self, outputs: Sequence[torch.Tensor]) -> Any:
        return self._result.rebuild(outputs)
