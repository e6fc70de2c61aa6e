"""The manifest, which says in what format each tensor is sent."""

import ctypes
import json
import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch

import diecast
from diecast import _native
from diecast._compiler import Policy, policy_options, run_compiler
from diecast._temporary import temporary_folder
from diecast.errors import DiecastWarning, TransferError

_pointer, _text = ctypes.c_void_p, ctypes.c_char_p
_create = _native.fallible(
    "diecastManifestCreate", _text, ctypes.c_int64, _text, _pointer, raises=TransferError
)
_destroy = _native.function("diecastManifestDestroy", None, _pointer)
_get_tensor = _native.fallible(
    "diecastManifestGetTensor", _pointer, _text, _pointer, _pointer, raises=TransferError
)
# More than the library accepts, so that it refuses a huge file that has not been read whole.
_MOST_BYTES_READ = 65 << 20


class Manifest:
    """The format, shape and offset of each of a model's tensors under a policy.

    It can be pickled. Every sender and receiver needs the same one.

    Attributes:
        text: Its JSON, as `diecast manifest` writes it.
        formats: The format of each tensor, such as `bf16`, by each of its names.
    """

    def __init__(self, text: str | bytes, name: str = "text") -> None:
        """Reads a manifest's JSON, which messages call `name`."""
        data = text.encode() if isinstance(text, str) else text
        self._handle = ctypes.c_void_p()
        _create(data, len(data), os.fsencode(name), ctypes.byref(self._handle))
        weakref.finalize(self, _destroy, self._handle)
        self.text = data.decode("utf-8-sig")
        self._tensors: dict[str, dict[str, Any]] = {
            each: tensor
            for tensor in json.loads(self.text)["tensors"]
            for each in (tensor["name"], *tensor.get("aliases", ()))
        }
        self.formats: dict[str, str] = {n: tensor["format"] for n, tensor in self._tensors.items()}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a file that `diecast manifest` or `save` wrote."""
        with Path(path).open("rb") as file:
            return cls(file.read(_MOST_BYTES_READ), os.fspath(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.text, encoding="utf-8")

    @classmethod
    def compile(
        cls,
        model: torch.nn.Module | str | os.PathLike[str],
        args: Sequence[Any] | torch.Tensor = (),
        kwargs: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> Self:
        """Has the compiler resolve each tensor's `wire` format.

        Args:
            model: An exported model's folder or MLIR file, or a module that is not yet sharded.
                One on the meta device serves, and saves writing its weights to a temporary folder.
            args: For a module, example positional arguments of `forward`.
            kwargs: Likewise, keyword arguments.
            policy: A policy's file, a preset's name, or a policy as a dict.

        Raises:
            ExportError: If the module can't be exported.
            CompileError: With the compiler's message, if it refuses the model or the policy.
        """
        with temporary_folder() as folder:
            options = policy_options(policy, folder)
            if isinstance(model, torch.nn.Module):
                diecast.export(model, args, kwargs, folder / "model")
                model = folder / "model"
            command = ["manifest", str(Path(model).absolute()), "-o", "manifest.json", *options]
            for message in run_compiler(folder, command):
                warnings.warn(message, DiecastWarning, stacklevel=2)
            return cls.load(folder / "manifest.json")

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)

    def _allocate(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Room for a tensor's data as it is sent, and for its scales if it has any."""
        data, scales = _native.Tensor(), _native.Tensor()
        _get_tensor(self._handle, name.encode(), ctypes.byref(data), ctypes.byref(scales))
        return data.allocate(), None if scales.name is None else scales.allocate()
