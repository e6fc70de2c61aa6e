"""Keeps contexts open for a model's outermost call, so that the tracer runs outside them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

Start = Callable[[contextlib.ExitStack], object]


class Outermost:
    def __init__(self, start: Start) -> None:
        self._start, self._depth = start, 0
        self.running = contextlib.ExitStack()

    def enter(self, *_: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._start(self.running)

    def leave(self, *_: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.running.close()


@contextlib.contextmanager
def around_forward(model: torch.nn.Module, start: Start) -> Iterator[Outermost]:
    """`start` enters the contexts. Use it for one trace only: under torch.export, an error in
    `forward` skips even the hooks that are always called, so they then end with this."""
    call = Outermost(start)
    with (
        call.running,
        model.register_forward_pre_hook(call.enter, prepend=True),
        model.register_forward_hook(call.leave, always_call=True),
    ):
        yield call
