"""Maps a call's arguments to the compiled graph's inputs, and its outputs to the model's result."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast.errors import RunError
from diecast.exporter.result import Result
from diecast.exporter.trace import name_arguments

_ABSENT = inspect.Parameter.empty
_PLAIN = frozenset({type(None), bool, int, float, str})


def _describe(value: object) -> str:
    if value is _ABSENT:
        return "nothing"
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)


def _is_same(found: object, example: object) -> bool:
    if isinstance(example, torch.Tensor) or isinstance(found, torch.Tensor):
        return isinstance(example, torch.Tensor) and isinstance(found, torch.Tensor)
    return found is example or (type(found) is type(example) and bool(found == example))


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
        # Stand-ins, so that the example's memory is not held.
        self._example = pytree.tree_map_only(
            torch.Tensor, lambda _: torch.empty(0), self._name(args, kwargs)
        )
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
        return name_arguments(bound)

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Checks each form of a call once, as binding takes longer than a small model runs."""
        values = [*args, *kwargs.values()]
        fixed = {i: (type(v), v) for i, v in enumerate(values) if not isinstance(v, torch.Tensor)}
        if not all(kind in _PLAIN for kind, _ in fixed.values()):
            return self._check(args, kwargs)
        form = (len(args), *kwargs, *fixed.items())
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
        return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}

    def result(self, outputs: Sequence[torch.Tensor]) -> Any:
        return self._result.rebuild(outputs)
