"""Finds the tensors that a compiled module keeps in its runtime, and gives it new ones."""

import warnings
from collections.abc import Mapping

import torch

from diecast._module import CompiledModule
from diecast.errors import DiecastWarning, RunError, TransferError
from diecast.transfer._manifest import Manifest


class Update:
    """Room on the host for all of one compiled module's tensors."""

    def __init__(self, module: CompiledModule, prefix: str, manifest: Manifest) -> None:
        """`prefix` is the module's place in the manifest's model."""
        self._module, self._prefix = module, prefix
        self._own: dict[str, torch.Tensor] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        """By the manifest's names. The names of a tie have one tensor."""
        state = module._diecast
        masters = {name: master.data.dtype for master in state.masters for name in master.names}
        for key, (name, shape, dtype, _) in state.session.keys.items():
            if shape is not None:
                wanted = masters.get(name or key) or (getattr(torch, dtype) if dtype else None)
                # A hook may save a tensor under a key that is not its name.
                known = key if prefix + key in manifest.formats else name or key
                self._add(known, name or key, shape, wanted, manifest)
        # A state dict leaves out some buffers, and the attributes that were exported as buffers.
        listed = {manifest._tensors[n]["name"] for n in self.tensors if n in manifest._tensors}
        for name, tensor in manifest._tensors.items():
            if (
                name.startswith(prefix)
                and tensor["kind"] == "buffer"
                and tensor["name"] not in listed
            ):
                listed.add(tensor["name"])
                key = name.removeprefix(prefix)
                self._add(key, key, tensor["shape"], None, manifest)

    def _add(
        self, key: str, name: str, shape: list[int], dtype: torch.dtype | None, manifest: Manifest
    ) -> None:
        if name not in self._own:
            if dtype is None and self._prefix + key in manifest.formats:
                dtype = manifest._allocate(self._prefix + key)[0].dtype
                if dtype.is_floating_point:
                    dtype = torch.float64 if dtype == torch.float64 else torch.float32
            self._own[name] = torch.empty(shape, dtype=dtype or torch.float32, device="cpu")
        self.tensors[self._prefix + key] = self._own[name]

    def apply(self) -> None:
        """Has the runtime encode what has been written to `tensors`: all of them, or none."""
        with self._module._diecast.lock:
            try:
                messages = self._module._replace_weights(self._own)
            except RunError as error:
                raise TransferError(f"cannot fill a compiled module: {error}") from error
        torch.autograd.graph.increment_version([*self._module.parameters()])
        for message in messages:
            warnings.warn(message, DiecastWarning, stacklevel=3)


def list_updates(parts: Mapping[str, torch.nn.Module], manifest: Manifest) -> list[Update]:
    """`parts` are a model's modules, by the prefixes of their tensors' names."""
    compiled = {path: part for path, part in parts.items() if isinstance(part, CompiledModule)}
    return [Update(part, path, manifest) for path, part in compiled.items()]
