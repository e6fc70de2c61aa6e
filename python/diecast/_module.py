"""The module that `diecast.compile` returns."""

import functools
import os
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from diecast import _native
from diecast._interface import Interface
from diecast._session import Session
from diecast.compiled.aliasing import check_apart
from diecast.compiled.autograd import Tensors, with_late_gradients, without_gradients
from diecast.compiled.conditions import find_conditions
from diecast.compiled.differentiable import GRAD
from diecast.compiled.parts import check_trainable, set_mode
from diecast.compiled.randomness import AS_COMPILED
from diecast.compiled.saving import save_module
from diecast.compiled.training import Trainer
from diecast.compiled.variants import Variants
from diecast.compiled.weights import WeightHolder
from diecast.errors import DiecastWarning, Error, RunError
from diecast.ranks.layout import find_layout


class CompiledModule(WeightHolder):
    """A compiled model, which is called like the original.

    If it trains, it has the trainable parameters under their own names: DTensors on several ranks.
    """

    _diecast: "Program"

    def __init__(self, session: Session, interface: Interface) -> None:
        super().__init__()
        # One attribute, so that no name of a parameter is likely to be taken.
        with torch.inference_mode(False):
            self._diecast = Program(session, interface)
        self._take_class(interface)
        self._add_parameters()
        if trainer := self._diecast.trainer:
            set_mode(self, self._diecast, "", trainer.model.training)
        else:
            self.training = False

    def _take_variants(self, variants: Variants) -> None:
        self._diecast.variants = variants
        for path, module in self.named_modules() if self._diecast.trainer else ():
            module.training = variants.compiled_modes.get(path, module.training)

    def _restore_modes(self, modes: Mapping[str, bool]) -> None:
        """Takes what `save` wrote."""
        if modes:
            self.train(modes[""])
            for path, module in self.named_modules():
                module.training = modes.get(path, module.training)

    def train(self, mode: bool = True) -> Self:
        """As for the original, this sets the mode of every submodule."""
        if not (trainer := self._diecast.trainer):
            return super().train(mode)
        set_mode(self, self._diecast, "", mode)
        trainer.has_set_mode = True
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Raises `RunError` if it would unfreeze a parameter that was compiled as frozen."""
        if requires_grad:
            check_trainable(self._diecast, "")
        return super().requires_grad_(requires_grad)

    def _run(self, program: "Program", inputs: Tensors) -> list[torch.Tensor]:
        """Runs the model, and changes the inputs that are states."""
        session, states = program.session, program.interface.states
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
            results = session.run(dense, described, session.is_on_device(inputs))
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
        if states:
            return without_gradients(results, inputs)
        repeat = functools.partial(self._repeat, self._diecast.generation)
        return with_late_gradients(results, inputs, repeat)

    def _repeat(self, generation: int, inputs: Tensors) -> Sequence[torch.Tensor]:
        state = self._diecast
        with state.lock:
            if state.generation != generation:
                raise RunError("the parameters have changed since this output was computed")
            program = state.variants.find(state, find_conditions(inputs), {}, gradients=True)
            return self._train(program, inputs, {})

    def _train(
        self, program: "Program", inputs: Tensors, parameters: Tensors
    ) -> Sequence[torch.Tensor]:
        def notice_changes() -> None:
            self._notice_changes()
            self._diecast.variants.update(self._diecast, program)

        trainer: Any = program.trainer
        own = self._diecast
        mode = own.variants.name_mode(own, self.training) if program is own else AS_COMPILED
        return trainer.run(inputs, parameters, notice_changes, mode)  # type: ignore[no-any-return]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model's forward pass."""
        state = self._diecast
        inputs = state.interface.inputs(args, kwargs)
        with state.lock:
            modes = self._get_modes()
            self._notice_changes()
            found: dict[str, Any] = {x.names[0]: self._find(x.names[0]) for x in state.masters}
            program = state
            if state.trainer or all(state.interface.answers):
                conditions, trains = find_conditions(inputs, found), bool(state.trainer)
                program = state.variants.find(state, conditions, modes if trains else {}, trains)
            if program is not state:
                inputs = program.interface.inputs(args, kwargs)
            if not program.trainer:
                return program.interface.result(self._run(program, inputs))
            outputs = self._train(program, inputs, {GRAD + name: x for name, x in found.items()})
            messages = program.session.stats()["warnings"] if state.masters else []
        for message in messages:
            warnings.warn(message, DiecastWarning, stacklevel=4)
        return program.interface.result(outputs)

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
        state.interface.outline.edits.check()
        with state.lock:
            self._notice_changes()
            modes = state.variants.describe_modes(state, self._get_modes()) if state.trainer else {}
            save_module(Path(folder), state.session, state.interface, weights, modes)


class Program:
    """A session, and how it is called. A variant's has the module's own as its `owner`."""

    def __init__(
        self, session: Session, interface: Interface, owner: "Program | None" = None
    ) -> None:
        self.session, self.interface = session, interface
        self._lock: Any = threading.RLock()
        self.variants = Variants()
        self.generation = 0
        """Counts changes of the weights."""
        self.parts: dict[str, str | None] = {}
        """What `locate_parts` gave when the module was made."""
        self.layout = find_layout(session)
        self.masters = self.layout.masters
        model, this = interface.returns.differentiable, weakref.proxy(owner or self)
        if self.masters and not model:
            raise RunError(
                "this save of a module that trains has no backward pass; compile it again"
            )
        self.trainer = Trainer(session, self.layout, model, lambda: this.lock) if model else None
        _states.add(self)

    def note_new_weights(self) -> None:
        self.generation += 1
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


_states: weakref.WeakSet[Program] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
