"""A compiled module's parameters and state dict."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from diecast.compiled.keys import match_keys
from diecast.compiled.parts import Part, bind_reset, locate_parts
from diecast.compiled.standin import StandIn, Submodule
from diecast.errors import DiecastWarning, RunError
from diecast.ranks.layout import is_sharded

_PART_GETTERS = ("get_decoder", "get_encoder", "get_input_embeddings", "get_output_embeddings")


class WeightHolder(StandIn):
    """The part of a compiled module that shows PyTorch the runtime's weights."""

    def __getattr__(self, name: str) -> Any:
        # DDP asks for this first.
        if name == "_ddp_params_and_buffers_to_ignore" and any(map(is_sharded, self.parameters())):
            raise RunError(
                "this module is sharded, and averages its own gradients, so DDP cannot wrap it; in "
                "place of transformers' Trainer use diecast.transformers.ShardedTrainer, or set "
                "DIECAST_REPLICAS=1 for a whole copy on each rank"
            )
        if name == "reset_parameters":
            return bind_reset(self, self._diecast.interface.outline.model, self._diecast, "")
        found = super().__getattr__(name)
        if name in _PART_GETTERS and self._diecast.trainer:
            return lambda *args, **kwargs: self._find_part(found(*args, **kwargs))
        return found

    def _find_part(self, found: Any) -> Any:
        """The part, with its parameters, in place of a view of the original's submodule."""
        if isinstance(found, Submodule):
            for path, module in self._diecast.interface.outline.model.named_modules():
                if module is found._module and path in self._diecast.parts:
                    return self._container(path)
        return found

    def _add_parameters(self) -> None:
        state, layout = self._diecast, self._diecast.layout
        outline = state.interface.outline
        # Those without parameters too, since a loop over `modules()` looks for dropouts and norms.
        for path, first in outline.modules if state.trainer else ():
            parent, _, leaf = path.rpartition(".")
            self._container(parent)._modules[leaf] = self._container(first)
        parameters: dict[str, torch.nn.Parameter] = {}
        for master, parameter in zip(layout.masters, layout.make_parameters(), strict=True):
            vars(parameter).update(outline.find_attributes(master.names[0]))
            parameters |= dict.fromkeys(master.names, parameter)
        # An optimiser's state dict goes by position, so the order must be the original's.
        for name in dict.fromkeys([*outline.parameters, *parameters]):
            if name in parameters:
                path, _, leaf = name.rpartition(".")
                self._container(path)._parameters[leaf] = parameters[name]
        state.parts = locate_parts(self)

    def _get_modes(self) -> dict[str, bool]:
        """Those of the module and its parts, by path. Raises if a part has come or gone."""
        changes = locate_parts(self).items() ^ self._diecast.parts.items()
        if changes:
            raise RunError(
                f"'{min(path for path, _ in changes)}' was added, removed or replaced after "
                "compiling, which the graph does not follow; change the original, and compile again"
            )
        return {path: module.training for path, module in self.named_modules()}

    def _container(self, path: str) -> torch.nn.Module:
        module: Any = self
        names = [*filter(None, path.split("."))]
        for depth, name in enumerate(names, 1):
            if name not in module._modules:
                module._modules[name] = Part(self._diecast, ".".join(names[:depth]))
            module = module._modules[name]
        return module  # type: ignore[no-any-return]

    def _list_parameters(self) -> list[torch.nn.Parameter]:
        """One for each master. Raises if one was replaced by a tensor that cannot stand for it."""
        parameters = []
        for master in self._diecast.masters:
            parameter, *tied = (self._find(name) for name in master.names)
            dtype, shape = master.data.dtype, master.whole_shape
            if parameter is None or (parameter.shape, parameter.dtype) != (shape, dtype):
                found = "none" if parameter is None else f"{parameter.dtype} {[*parameter.shape]}"
                raise RunError(
                    f"expected '{master.names[0]}' to stay {dtype} {[*shape]}, found {found}; set "
                    "dtypes in the policy"
                )
            if any(other is not parameter for other in tied):
                raise RunError(
                    f"expected {' and '.join(master.names)} to stay one parameter; load them "
                    "without assign=True"
                )
            parameters.append(parameter)
        return parameters

    def _adopt_parameters(self) -> None:
        self._diecast.layout.adopt(self._list_parameters())

    @contextlib.contextmanager
    def _writing_masters(self) -> Iterator[None]:
        self._adopt_parameters()
        yield
        self._diecast.layout.publish(self._list_parameters())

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
        match = match_keys(state_dict, self._diecast.session.keys, self._diecast.layout)
        match.check(strict)
        result = super().load_state_dict(state_dict, strict=False, assign=assign)
        return type(result)(match.missing, match.unexpected)

    def _replace_weights(self, tensors: Mapping[str, torch.Tensor]) -> list[str]:
        """Takes whole tensors by the runtime's names, under the lock, and gives the warnings."""
        with self._writing_masters():
            self._diecast.session.replace_weights(tensors)
        self._diecast.note_new_weights()
        self._diecast.variants.note_weights(tensors)
        return list(self._diecast.session.stats()["warnings"])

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
        match = match_keys(given, state.session.keys, state.layout)
        match.check(strict=False)
        messages = []
        if match.whole:
            with state.lock:
                messages = self._replace_weights(match.round_whole())
        own = {name: master for master in state.masters for name in master.names}
        if match.rows:
            with state.lock, self._writing_masters():
                for name, rows in match.rows.items():
                    own[name].data.copy_(rows.detach())
        # PyTorch copies into the parameters, and lists those that are missing. A copy onto itself
        # tells autograd that a master has changed. A holder's own state dict has nothing else.
        written = [k for name in {*match.whole, *match.rows} & own.keys() for k in own[name].names]
        loaded = {key: self._find(key) for key in written} | match.shards
        state_dict.update({prefix + key: value for key, value in loaded.items()})
        missing += [prefix + k for k in match.missing if given and (k not in own or k in loaded)]
        unexpected += [prefix + key for key in match.unexpected]
        super()._load_from_state_dict(
            state_dict, prefix, metadata, strict, missing, unexpected, errors
        )
        for message in messages:
            warnings.warn(message, DiecastWarning, stacklevel=5)
