"""A compiled module's parameters and state dict."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from diecast.compiled.aliasing import check_unshared
from diecast.compiled.keys import find_foreign_rows, match_keys
from diecast.compiled.parts import Part
from diecast.compiled.standin import StandIn
from diecast.errors import DiecastWarning, RunError


class WeightHolder(StandIn):
    """The part of a compiled module that shows PyTorch the runtime's weights."""

    def _add_parameters(self) -> None:
        for master in self._diecast.masters:
            parameter = torch.nn.Parameter(master.data)
            for name in master.names:
                path, _, leaf = name.rpartition(".")
                self._container(path)._parameters[leaf] = parameter

    def _container(self, path: str) -> torch.nn.Module:
        module: Any = self
        names = [*filter(None, path.split("."))]
        for depth, name in enumerate(names, 1):
            if name not in module._modules:
                module._modules[name] = Part(self._diecast, ".".join(names[:depth]))
            module = module._modules[name]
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

    def full_state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of each whole trainable parameter, by all its names. Every rank must call it."""
        state = self._diecast
        result: dict[str, torch.Tensor] = {}
        with state.lock:
            self._adopt_parameters()
            for index, master in enumerate(state.masters):
                result |= dict.fromkeys(master.names, state.session.gather_master(index, master))
        return result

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
        self._diecast.variants.note_weights(tensors)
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
