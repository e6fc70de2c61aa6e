"""Stand-ins for Python values that differ from call to call, such as a counter or the time.

A model may compute with one, store it or print it. If it gives it to PyTorch, or a branch on it
changes the result, no graph can stand for the model.
"""

import contextlib
import datetime
import os
import random
import secrets
import sys
import sysconfig
import threading
import time
import types
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from diecast.errors import ExportError
from diecast.exporter.origin import is_model_code

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_DERIVING = [
    *(f"{side}{name}" for name in _ARITHMETIC.split() for side in ("", "r")),
    *("neg", "pos", "abs", "invert", "round", "floor", "ceil", "trunc", "eq", "ne", "lt", "le"),
    *("gt", "ge", "call", "getitem", "setitem", "delitem"),
]
_REVEALING = [
    "bool",
    "int",
    "float",
    "complex",
    "index",
    "len",
    "iter",
    "contains",
    "hash",
    "array",
]
_ADDING = {"append", "appendleft", "extend", "insert", "update"}
# Each branch on a hidden value doubles the number of traces.
_MOST_QUESTIONS = 3

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_FUNCTIONS = [
    *((time, f"{clock}{unit}") for clock in _CLOCKS for unit in ("", "_ns")),
    *((os, "urandom"), (uuid, "uuid4"), (np.random, "default_rng"), (np.random, "seed")),
    *((secrets, name) for name in ("randbelow", "randbits", "choice")),
    *(
        (module, name)
        for module in (random, np.random)
        for name, value in vars(module).items()
        if isinstance(getattr(value, "__self__", None), GENERATORS) and "state" not in name
    ),
]
_STANDARD = sysconfig.get_path("stdlib")


def is_standard(filename: str) -> bool:
    """Whether a file is part of Python itself."""
    is_inside = filename.startswith((_STANDARD, "<frozen"))
    return is_inside and "-packages" not in filename


class Opaque:
    """A value that is not known. `uses` gets the message if the model depends on it."""

    # Without this, NumPy would convert it before it tries the reflected operator.
    __array_ufunc__ = None

    def __init__(self, message: str, uses: list[str]) -> None:
        self._message, self._uses = message, uses

    def _derive(self, *_: Any, **__: Any) -> "Opaque":
        return Opaque(self._message, self._uses)

    def reveal(self, *_: Any, **__: Any) -> NoReturn:
        self._uses.append(self._message)
        raise ExportError(self._message)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # A hook that records something often returns what `append` does, which must be None.
        return (lambda *_, **__: None) if name in _ADDING else self._derive()

    def __format__(self, _: str) -> str:
        return "?"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        next(x for x in tree_leaves((args, kwargs)) if isinstance(x, Opaque)).reveal()


for _name in _DERIVING:
    setattr(Opaque, f"__{_name}__", Opaque._derive)
for _name in _REVEALING:
    setattr(Opaque, f"__{_name}__", Opaque.reveal)


class _OpaqueFraction(Opaque):
    """A draw from [0, 1), which a model compares with a probability that may be 0."""

    def __lt__(self, other: Any) -> Any:
        return False if isinstance(other, int | float) and other <= 0 else self._derive()


class _OpaqueState(Opaque):
    """What an earlier call left. A branch on it goes the way that the trace was told to take."""

    def __init__(self, message: str, sources: "Sources", kind: type | None = None) -> None:
        super().__init__(message, sources.uses)
        self._sources, self._kind = sources, kind

    def _derive(self, *_: Any, **__: Any) -> Opaque:
        return _OpaqueState(self._message, self._sources)

    def __bool__(self) -> bool:
        questions, path = self._sources.questions, self._sources.path
        if len(questions) == _MOST_QUESTIONS:
            self.reveal()
        questions.append(self._message)
        return len(questions) <= len(path) and path[len(questions) - 1]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Gives the model's `isinstance` the answer that the hidden value would."""
        code = sys._getframe(1).f_code
        is_asked = is_model_code(code.co_filename) or code is torch.is_tensor.__code__
        return self._kind if is_asked and self._kind else _OpaqueState


for _name in _DERIVING:
    setattr(_OpaqueState, f"__{_name}__", _OpaqueState._derive)


class _Source:
    """Stands for a generator, a clock or a function of one. Only the model gets opaque values."""

    def __init__(self, sources: "Sources", real: Any, name: str, family: Any) -> None:
        self._sources, self._real, self._name, self._family = sources, real, name, family

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if not callable(value) or not self._sources.is_asked():
            return value
        return _Source(self._sources, value, f"{self._name}.{name}", self._family)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._real)

    def __iter__(self) -> "_Source":
        return self

    def __next__(self) -> Any:
        return self._sources.draw(self._name) if self._sources.is_asked() else next(self._real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        sources, verb = self._sources, getattr(self._real, "__name__", "")
        if not sources.is_asked() or id(self._family) in sources.seeded:
            return self._real(*args, **kwargs)
        if verb in ("seed", "default_rng") and any(
            x is not None for x in (*args, *kwargs.values())
        ):
            # What follows a seed is the same in every call.
            if verb == "seed":
                sources.seeded.add(id(self._family))
            return self._real(*args, **kwargs)
        is_fraction = verb in ("random", "rand", "uniform") and args in ((), (0, 1)) and not kwargs
        value = sources.draw(f"{self._name}()", _OpaqueFraction if is_fraction else Opaque)
        return value.reveal() if verb == "shuffle" else value


class Sources:
    """Hides randomness, clocks and iterators from one run of a model."""

    def __init__(self, path: Sequence[bool]) -> None:
        """`path` are the outcomes of the first branches on hidden state. Later ones are false."""
        self.path = path
        self.questions: list[str] = []
        """The message of the value that each such branch tested."""
        self.uses: list[str] = []
        self.latest: str | None = None
        """The message of the opaque value that was made last."""
        self.seeded: set[int] = set()
        self._thread: int | None = None
        self._functions = {id(getattr(*place)): place for place in _FUNCTIONS}

    def hide(self, message: str, kind: type[Opaque] = Opaque) -> Opaque:
        self.latest = message
        return kind(message, self.uses)

    def hide_state(self, message: str, value: Any) -> Opaque:
        self.latest = message
        return _OpaqueState(message, self, type(value))

    def draw(self, name: str, kind: type[Opaque] = Opaque) -> Opaque:
        message = f"its result depends on '{name}', which differs from call to call"
        return self.hide(f"{message}; pass the value to forward as a tensor", kind)

    def is_asked(self) -> bool:
        """Whether the caller's caller is the model, and not a library that logs or is imported."""
        frame: Any = sys._getframe(2)
        filename = frame.f_code.co_filename
        if threading.get_ident() != self._thread or is_standard(filename):
            return False
        while frame and is_model_code(frame.f_code.co_filename):
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return False
            frame = frame.f_back
        return is_model_code(filename)

    def is_source(self, value: Any) -> bool:
        owner = _owner(value)
        is_clock = owner is datetime or owner is datetime.datetime or owner is datetime.date
        is_known = id(value) in self._functions or issubclass(type(owner), GENERATORS)
        return is_clock or is_known or _is_iterator(value)

    def stand_in(self, source: Any, name: str) -> Any:
        """What takes the place of a source that the model holds under `name`."""
        family = self._functions.get(id(source), [_owner(source)])[0]
        return _Source(self, source, name, family)

    def explain(self, error: Exception) -> str | None:
        """The message for a failure that came from an opaque value."""
        named = self.latest if Opaque.__name__ in str(error) else None
        return next(iter(self.uses + self.questions), named)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module, name in _FUNCTIONS:
                source = _Source(self, getattr(module, name), f"{module.__name__}.{name}", module)
                stack.enter_context(mock.patch.object(module, name, source))
            stack.enter_context(mock.patch.object(self, "_thread", threading.get_ident()))
            yield


def _is_iterator(value: Any) -> bool:
    """True of those written in C, whose position is in no attribute."""
    return hasattr(type(value), "__next__") and type(value).__module__ in ("builtins", "itertools")


def _owner(value: Any) -> Any:
    is_method = type(value) in (types.MethodType, types.BuiltinMethodType)
    return value.__self__ if is_method else value
