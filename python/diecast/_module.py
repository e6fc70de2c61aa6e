"""The module that `diecast.compile` returns."""

import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

import torch

from diecast import _native
from diecast._interface import Interface
from diecast._session import Master, Session
from diecast.compiled.aliasing import check_apart, check_unshared
from diecast.compiled.autograd import without_gradients
from diecast.compiled.differentiable import GRAD
from diecast.compiled.keys import find_foreign_rows, match_keys
from diecast.compiled.saving import save_module
from diecast.compiled.standin import StandIn
from diecast.compiled.training import Trainer
from diecast.errors import DiecastWarning, Error, RunError


class CompiledModule(StandIn):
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
        for master in self._diecast.masters:
            parameter = torch.nn.Parameter(master.data)
            for name in master.names:
                path, _, leaf = name.rpartition(".")
                self._container(path)._parameters[leaf] = parameter
        if trainer := self._diecast.trainer:
            super().train(trainer.model.training)

    def train(self, mode: bool = True) -> Self:
        """As for the original, this sets the mode of every submodule."""
        if trainer := self._diecast.trainer:
            trainer.has_set_mode = True
        return super().train(mode)

    def _container(self, path: str) -> torch.nn.Module:
        module: Any = self
        for name in filter(None, path.split(".")):
            module = module._modules.setdefault(name, _Part())
        return module  # type: ignore[no-any-return]

    def _adopt_parameters(self) -> None:
        """Takes in values that were assigned, as by `p.data = x`, and not written in place."""
        state = self._diecast
        for master in state.masters:
            parameter, *tied = (self._find(name) for name in master.names)
            data = master.data
            if parameter is None or (parameter.shape, parameter.dtype) != (data.shape, data.dtype):
                found = "none" if parameter is None else f"{parameter.dtype} {[*parameter.shape]}"
                raise RunError(
                    f"expected '{master.names[0]}' to stay {data.dtype} {[*data.shape]}, found "
                    f"{found}; set dtypes in the policy"
                )
            if any(other is not parameter for other in tied):
                raise RunError(
                    f"expected {' and '.join(master.names)} to stay one parameter; load them "
                    "without assign=True"
                )
            if not parameter.is_set_to(data) and data.numel():
                check_unshared(master.names[0], data, parameter)
                data.copy_(parameter.detach().clone())
                parameter.data = data

    def _notice_changes(self) -> None:
        state = self._diecast
        self._adopt_parameters()
        if state.masters and state.session.check_masters():
            state.note_new_weights()

    def _find(self, name: str) -> torch.nn.Parameter | None:
        path, _, leaf = name.rpartition(".")
        return self._container(path)._parameters.get(leaf)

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
            outputs = state.trainer.run(inputs, parameters, self._notice_changes)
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

    def full_state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of each whole trainable parameter, by all its names. Every rank must call it."""
        state = self._diecast
        result: dict[str, torch.Tensor] = {}
        with state.lock:
            self._adopt_parameters()
            for index, master in enumerate(state.masters):
                result |= dict.fromkeys(master.names, state.session.gather_master(index, master))
        return result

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

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Takes new weights as the original would, with no compile. Every rank must call it.

        The policy encodes them, on the module's GPU if they are there. If this raises, nothing has
        changed. A module that trains also takes its own `state_dict()`.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"expected a dict of tensors, found {type(state_dict).__name__}")
        match = match_keys(state_dict, self._diecast.session.keys, self._diecast.masters)
        match.check(strict)
        result = super().load_state_dict(state_dict, strict=False, assign=assign)
        return type(result)(match.missing, match.unexpected)

    def _replace_weights(self, tensors: Mapping[str, torch.Tensor]) -> list[str]:
        """Takes whole tensors by the runtime's names, under the lock, and gives the warnings."""
        self._diecast.session.replace_weights(tensors)
        self._diecast.note_new_weights()
        return list(self._diecast.session.stats()["warnings"])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Notes which rows these are, since another rank's may have the same shape."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["first_rows"] = {
                name: master.rows.start for master in self._diecast.masters for name in master.names
            }

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        """PyTorch calls this also when it loads a module that holds this one."""
        state = self._diecast
        ours = [key for key in state_dict if key.startswith(prefix)]
        given = {key.removeprefix(prefix): state_dict.pop(key) for key in ours}
        match = match_keys(given, state.session.keys, state.masters)
        match.faults += find_foreign_rows(given, metadata.get("first_rows", {}), state.masters)
        match.check(strict=False)
        messages = []
        if match.whole:
            with state.lock:
                messages = self._replace_weights(match.round_whole())
        # PyTorch copies into the parameters, and lists those that are missing. That holder's own
        # state dict has nothing else of ours.
        state_dict.update({prefix + key: rows for key, rows in match.rows.items()})
        own = {name for master in state.masters for name in master.names}
        missing += [
            prefix + k for k in match.missing if given and (k not in own or k in match.rows)
        ]
        unexpected += [prefix + key for key in match.unexpected]
        super()._load_from_state_dict(
            state_dict, prefix, metadata, strict, missing, unexpected, errors
        )
        for message in messages:
            warnings.warn(message, DiecastWarning, stacklevel=5)


class _Part(torch.nn.Module):
    """Holds the parameters of one of the model's submodules. It cannot be called."""

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RunError(
            "a part of a compiled module is never called; hook the original, and compile"
        )

    register_forward_pre_hook = register_full_backward_hook = register_forward_hook

    def __getitem__(self, key: int | str) -> Any:
        """As in the original's lists and dictionaries of modules."""
        return {**self._modules, **self._parameters}[str(key)]

    def __iter__(self) -> Iterator[Any]:
        """A list's modules in order, or a dictionary's keys."""
        keys = [*self._modules, *self._parameters]
        is_list = all(map(str.isdigit, keys))
        return map(self.__getitem__, sorted(keys, key=int)) if is_list else iter(keys)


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
