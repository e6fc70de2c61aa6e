"""Notes what a traced model asks autograd, since the graph has only the branch that it took."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any
from unittest import mock

import torch

from diecast.compiled.conditions import Conditions
from diecast.exporter.libraries import asks_for_checkpoints
from diecast.exporter.outermost import Start, around_forward
from diecast.exporter.state import Snapshot

_FUNCTIONS = {
    torch.is_grad_enabled: "grad_enabled",
    torch.is_inference_mode_enabled: "inference_mode",
}
_ATTRIBUTES = (torch.Tensor.requires_grad, torch.Tensor.grad_fn, torch.Tensor.is_leaf)
_start: ContextVar[Start | None] = ContextVar("start", default=None)


def _is_the_models(frame: FrameType) -> bool:
    """PyTorch's own questions, as that of `no_grad`, change no value."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in ("torch", "diecast") and not asks_for_checkpoints(frame)


class _AttributeReads(torch.overrides.TorchFunctionMode):
    """It must be the innermost mode, so that its caller is the code that reads."""

    def __init__(self, asked: set[str]) -> None:
        super().__init__()
        self._asked = asked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_read = getattr(func, "__name__", None) == "__get__" and func.__self__ in _ATTRIBUTES
        if is_read and _is_the_models(sys._getframe(1)):
            # Whether a computed tensor requires a gradient follows from all three.
            self._asked |= {"grad_enabled", "requires_grad", "frozen"}
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _watching_functions(conditions: Conditions, asked: set[str]) -> Iterator[None]:
    thread = threading.get_ident()

    def watch(function: Callable[[], bool], question: str) -> Callable[[], bool]:
        def answer() -> bool:
            if threading.get_ident() != thread or not _is_the_models(sys._getframe(1)):
                return function()
            asked.add(question)
            # A trace need not be in inference mode to stand for it.
            return function() or (question == "inference_mode" and conditions.inference_mode)

        return answer

    answers = {function.__name__: watch(function, name) for function, name in _FUNCTIONS.items()}
    with mock.patch.multiple(torch, **answers):  # type: ignore[call-overload]
        yield


@contextlib.contextmanager
def _through_every_name(model: torch.nn.Module) -> Iterator[None]:
    """After `from torch import is_grad_enabled`, the model has its own name for that function."""
    places = [
        (holder, key, value)
        for holder in Snapshot(model).holders
        for key, value in holder.before.items()
        if any(value is function for function in _FUNCTIONS)
    ]
    with contextlib.ExitStack() as stack:
        for holder, key, function in places:
            stack.callback(holder.put, key, function)
            holder.put(key, getattr(torch, function.__name__))
        yield


@contextlib.contextmanager
def asking(model: torch.nn.Module, conditions: Conditions) -> Iterator[set[str]]:
    """Has `forward` run under `conditions`, and yields the names of those that it asks about."""
    asked: set[str] = set()

    def start(running: contextlib.ExitStack) -> None:
        if torch.is_grad_enabled() != conditions.grad_enabled:
            running.enter_context(torch.set_grad_enabled(conditions.grad_enabled))
        running.enter_context(_AttributeReads(asked))

    with (
        _watching_functions(conditions, asked),
        _through_every_name(model),
        contextlib.ExitStack() as stack,
    ):
        stack.callback(_start.reset, _start.set(start))
        yield asked


def answering(model: torch.nn.Module) -> contextlib.AbstractContextManager[object]:
    """For each trace within `asking`."""
    start = _start.get()
    return around_forward(model, start) if start else contextlib.nullcontext()
