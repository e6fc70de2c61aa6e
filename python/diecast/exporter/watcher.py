"""Surrounds the traced call of a model with what observes its Python code."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from diecast.exporter.effects import DataAccess, Effects, OtherReferences, check_arguments
from diecast.exporter.names import name_arguments
from diecast.exporter.narrower import NarrowerInputs
from diecast.exporter.state import Snapshot

Later = tuple[bool, ...] | None
"""For a call that has others before it, which way its branches on what those changed go."""


class Watcher:
    """Works through hooks, so that it sees the model's outermost call and none of the tracer."""

    def __init__(
        self,
        model: torch.nn.Module,
        prepare: Callable[[Any, Any], tuple[Any, Any]],
        later: Later,
        earlier_modes: Sequence[bool],
    ) -> None:
        """`prepare` may replace the arguments. Unless `later` is None, other calls come first."""
        self._earlier_modes, self._references = earlier_modes, OtherReferences(model)
        self._model, self._prepare, self._is_later = model, prepare, later is not None
        self.effects = Effects(model, later or ())
        self.other_types: dict[str, list[str]] = {}
        self._running = contextlib.ExitStack()
        self._depth = 0
        self._handled = sys.exception()

    def _enter(self, _: Any, args: Any, kwargs: Any) -> Any:
        self._depth += 1
        if self._depth > 1:
            return None
        model, start = self._model, self._running.enter_context
        args, kwargs = self._prepare(args, kwargs)
        bound = inspect.signature(model.forward).bind(*args, **kwargs)
        inputs = {name: x for name, x in name_arguments(bound).items() if torch.is_tensor(x)}
        start(self.effects.undone())
        start(DataAccess([*inputs.values(), *model.parameters(), *model.buffers()]))
        start(self._references)
        if self._is_later:
            start(self.effects.after_earlier_calls(args, kwargs, self._earlier_modes))
        self._arguments = [Snapshot(x, name) for name, x in bound.arguments.items()]
        self._narrower = start(NarrowerInputs(inputs))
        return args, kwargs

    def _leave(self, _: Any, __: Any, result: Any) -> None:
        self._depth -= 1
        if self._depth > 0:
            return
        # PyTorch also calls this hook while an error of the model passes through.
        if (error := sys.exception()) is not self._handled:
            self._running.__exit__(type(error) if error else None, error, None)
            return
        with self._running:
            self.effects.check_result(result)
        check_arguments(self._arguments, result)
        self.other_types = self._narrower.finish(result)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # torch.export leaves copies in the place of the lists and dicts among the attributes.
        before = Snapshot(self._model)
        try:
            with (
                self._running,
                self._model.register_forward_pre_hook(self._enter, prepend=True, with_kwargs=True),
                self._model.register_forward_hook(self._leave, always_call=True),
            ):
                yield
        finally:
            before.restore()
