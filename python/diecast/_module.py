"""The module that `diecast.compile` returns."""

import os
import threading
import warnings
import weakref
from pathlib import Path
from typing import Any, Self

import torch

from diecast import _native
from diecast._interface import Interface
from diecast._session import Master, Session
from diecast.compiled.aliasing import check_apart
from diecast.compiled.autograd import without_gradients
from diecast.compiled.differentiable import GRAD
from diecast.compiled.saving import save_module
from diecast.compiled.training import Trainer
from diecast.compiled.weights import WeightHolder
from diecast.errors import DiecastWarning, Error, RunError


class CompiledModule(WeightHolder):
    """A compiled model, which is called like the original.

    If it trains, its parameters are this rank's rows of the trainable ones, under their own names.
    """

    _diecast: "_State"

    def __init__(self, session: Session, interface: Interface) -> None:
        super().__init__()
        # One attribute, so that no name of a parameter is likely to be taken.
        with torch.inference_mode(False):
            self._diecast = _State(session, interface)
        self._take_class(interface)
        self._add_parameters()
        if trainer := self._diecast.trainer:
            super().train(trainer.model.training)

    def train(self, mode: bool = True) -> Self:
        """As for the original, this sets the mode of every submodule."""
        if trainer := self._diecast.trainer:
            trainer.has_set_mode = True
        return super().train(mode)

    def _is_on_device(self, inputs: dict[str, torch.Tensor]) -> bool:
        device = self._diecast.session.device
        return device is not None and any(x.device == device for x in inputs.values())

    def _run(self, inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        """Runs the model, and changes the inputs that are states."""
        session, states = self._diecast.session, self._diecast.interface.states
        for name, dtype in states.items():
            if inputs[name].dtype != dtype or inputs[name].requires_grad:
                raise RunError(
                    f"the model changes '{name}' in place, so expected {dtype} without a "
                    f"gradient, found {inputs[name].dtype}"
                )
        dense = {name: session.as_dense(name, x) for name, x in inputs.items()}
        if states:
            check_apart(states, [n for n, x in inputs.items() if dense[n] is not x], inputs)
        changed = {name: dense.pop(name) for name in states}
        described = _native.describe(changed, session.device)
        try:
            results = session.run(dense, described, self._is_on_device(inputs))
            for name, x in changed.items():
                if x is inputs[name]:
                    torch.autograd.graph.increment_version(x)
                else:
                    inputs[name].copy_(x)
        except BaseException as error:
            if states and not isinstance(error, Error):
                names = ", ".join(map(repr, states))
                error.add_note(f"diecast: the call was stopped, so {names} may be partly written")
            raise
        return without_gradients(results, inputs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model's forward pass."""
        state = self._diecast
        inputs = state.interface.inputs(args, kwargs)
        with state.lock:
            if not state.trainer:
                return state.interface.result(self._run(inputs))
            state.trainer.check_modes({module.training for module in self.modules()})
            self._notice_changes()
            names = [master.names[0] for master in state.masters]
            parameters: dict[str, Any] = {GRAD + name: self._find(name) for name in names}
            outputs = state.trainer.run(inputs, parameters, self._notice_changes, self.training)
            messages = state.session.stats()["warnings"] if state.masters else []
        for message in messages:
            warnings.warn(message, DiecastWarning, stacklevel=4)
        return state.interface.result(outputs)

    def synchronize(self) -> None:
        """Waits for calls on CUDA tensors, and raises `RunError` if one of them has failed."""
        with self._diecast.lock:
            self._diecast.session.wait()

    def stats(self) -> dict[str, Any]:
        """This process's `rank`, and the latest call's figures as in `diecast run --stats`."""
        with self._diecast.lock:
            return self._diecast.session.stats()

    def gather_scales(self, name: str, layout: str, backward: bool = False) -> torch.Tensor:
        """A parameter's mxfp8 scales as bytes in a vendor's layout. Every rank must call it.

        Args:
            name: A parameter that is gathered in mxfp8.
            layout: Such as `cuda` or `hip`.
            backward: Whether to take the scales of its column-wise data.
        """
        with self._diecast.lock:
            self._notice_changes()
            return self._diecast.session.gather_scales(name, layout, backward)

    def save(self, folder: str | os.PathLike[str], *, weights: bool = True) -> None:
        """Writes what `diecast.load` opens, in place of an earlier save. Every rank must call it.

        Args:
            folder: Its other files are left alone.
            weights: Whether to save the weights too, as the module now holds them.
        """
        state = self._diecast
        with state.lock:
            self._notice_changes()
            save_module(Path(folder), state.session, state.interface, weights)


class _State:
    def __init__(self, session: Session, interface: Interface) -> None:
        self.session, self.interface = session, interface
        self._lock: Any = threading.RLock()
        self.masters: list[Master] = session.masters()
        model, this = interface.returns.differentiable, weakref.proxy(self)
        if self.masters and not model:
            raise RunError(
                "this save of a module that trains has no backward pass; compile it again"
            )
        self.trainer = Trainer(session, model, lambda: this.lock) if model else None
        _states.add(self)

    def note_new_weights(self) -> None:
        if self.trainer:
            self.trainer.generation += 1

    @property
    def lock(self) -> Any:
        """For each use of the session, which serves one call at a time."""
        if self._lock._is_owned():
            raise RunError(
                "a signal handler cannot use a compiled module during that module's own call; "
                "set a flag in the handler, and act on it after the call"
            )
        return self._lock

    def forget_other_threads(self) -> None:
        """In a forked child, where a thread that held the lock no longer exists."""
        self._lock = threading.RLock()


def _after_fork() -> None:
    for state in _states:
        state.forget_other_threads()


_states: weakref.WeakSet[_State] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
