"""Maps a call's arguments to the compiled graph's inputs, and its outputs to the model's result."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from diecast.compiled.conditions import Answers
from diecast.compiled.differentiable import Differentiable
from diecast.compiled.leaves import is_empty, name_plainly
from diecast.compiled.outline import Outline
from diecast.compiled.tracers import check_untraced
from diecast.errors import RunError

_ABSENT = inspect.Parameter.empty
_PLAIN = frozenset({type(None), bool, int, float, str})
_TOKENS = ("input_ids", "inputs_embeds")

Flatten = Callable[[inspect.BoundArguments], dict[str, Any]]


class Result(Protocol):
    """What the exporter found out about `forward`, or what a saved module says of it."""

    @property
    def states(self) -> Mapping[str, torch.Tensor]: ...
    @property
    def sees_order(self) -> bool: ...
    @property
    def differentiable(self) -> Differentiable | None: ...
    def rebuild(self, outputs: Sequence[torch.Tensor]) -> Any: ...


def find_tokens(keywords: Mapping[str, Any]) -> str | None:
    """A decoder's argument whose first two axes are the batch and the new positions."""
    return next((name for name in _TOKENS if keywords.get(name) is not None), None)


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


def _keep(leaf: object) -> object:
    """A stand-in that holds none of the example's memory, and that no later change reaches."""
    if isinstance(leaf, torch.Tensor):
        return torch.empty(0)
    return copy.copy(leaf) if is_empty(leaf) else leaf


def _autocast() -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None


def _first_names(inputs: Mapping[str, object]) -> dict[str, str]:
    """For each tensor, the first in alphabetical order of the names under which it is given."""
    names = sorted(name for name, x in inputs.items() if isinstance(x, torch.Tensor))
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(id(inputs[name]), name) for name in names}


@dataclass(eq=False)
class Interface:
    """What the example call fixed: which arguments are tensors, and the values of the others."""

    signature: inspect.Signature
    implied: Mapping[str, Any]
    """Keywords that the export added, which a call may leave out or repeat."""
    returns: Result
    flatten: Flatten
    """Names the leaves of a call's arguments."""
    has_cache: bool
    example: Mapping[str, Any]
    """The example call's leaves, with empty tensors for its tensors."""
    sharing: Mapping[str, str] | None = None
    """Which inputs were one object, if the model can tell."""
    autocast: torch.dtype | None = None
    hidden_leaf: str | None = None
    """A leaf in a container of the user's own, which only the exporter's `flatten` finds."""
    neutral: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """For some keywords, the values that mean the same as leaving them out."""
    answers: Sequence[Answers] = ({},)
    """What the model's code was told about gradients. A call must agree with one of these."""
    outline: Outline = field(default_factory=lambda: Outline({}))
    encoder: str | None = None
    """For an encoder-decoder with a cache, the checksum of its encoder's latest save."""

    def __post_init__(self) -> None:
        self.states = {name: x.dtype for name, x in self.returns.states.items()}
        self._forms: dict[object, dict[str, int]] = {}

    def fix(self, args: Sequence[Any], kwargs: Mapping[str, Any], sees_identity: bool) -> None:
        """Takes this call as the example."""
        bound = self._bind_given(args, kwargs)
        leaves = self.flatten(bound)
        self.example = {name: _keep(leaf) for name, leaf in leaves.items()}
        self.sharing = _first_names(leaves) if sees_identity else None
        self.autocast = _autocast()
        plain = name_plainly(bound, leaves)
        hidden = (name for name, leaf in leaves.items() if plain.get(name, _ABSENT) is not leaf)
        self.hidden_leaf = next(hidden, None)

    def _bind_given(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        """Raises TypeError as the model would. A default counts the same, given or not."""
        neutral = self.neutral
        kwargs = {k: v for k, v in kwargs.items() if not any(v is x for x in neutral.get(k, ()))}
        extra = {k: v for k, v in self.implied.items() if k not in self.signature.parameters}
        bound = self.signature.bind(*args, **extra | kwargs)
        for name in self.implied.keys() - extra.keys():
            bound.arguments.setdefault(name, self.implied[name])
        for name, value in list(bound.arguments.items()):
            default = self.signature.parameters[name].default
            if type(value) is type(default):
                alone = inspect.BoundArguments(self.signature, OrderedDict({name: value}))
                has_tensors = any(map(torch.is_tensor, self.flatten(alone).values()))
                if not has_tensors and _is_same(value, default):
                    del bound.arguments[name]
        return bound

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """The call's tensors by name. Raises unless the graph stands for this call."""
        check_untraced()
        self.outline.edits.check()
        if _autocast() != self.autocast:
            expected, found = (x or "off" for x in (self.autocast, _autocast()))
            raise RunError(
                f"expected autocast to be {expected}, as when the model was compiled, found "
                f"{found}; compile and call under the same torch.autocast"
            )
        inputs = self._bind(args, kwargs)
        if torch.is_autocast_enabled("cuda") and any(x.is_cuda for x in inputs.values()):
            raise RunError(
                "CUDA's autocast would change the original model's dtypes, but not these, which "
                'the policy sets; make the call under torch.autocast("cuda", enabled=False)'
            )
        if self.sharing is not None:
            self._check_sharing(self.sharing, _first_names(inputs))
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
        leaves = self.flatten(self._bind_given(args, kwargs))
        for name in {**self.example, **leaves}:
            parameter = self.signature.parameters.get(name)
            default = parameter.default if parameter else _ABSENT
            found, example = leaves.get(name, default), self.example.get(name, default)
            if name not in leaves or name not in self.example or not _is_same(found, example):
                raise RunError(
                    f"expected {_describe(example)} for '{name}', as in the example call, found "
                    f"{_describe(found)}; compile the model again for these arguments"
                )
        if self.returns.sees_order:
            self._check_order(leaves)
        return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}

    def _check_order(self, leaves: Mapping[str, Any]) -> None:
        expected, found = (
            [name for name in names if name not in self.signature.parameters]
            for names in (self.example, leaves)
        )
        if found != expected:
            raise RunError(
                f"expected the order {', '.join(expected)}, as in the example call, found "
                f"{', '.join(found)}; the model's result may depend on it, so keep that order"
            )

    def result(self, outputs: Sequence[torch.Tensor]) -> Any:
        return self.returns.rebuild(outputs)
