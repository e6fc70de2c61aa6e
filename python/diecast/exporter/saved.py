"""Reads a Hugging Face folder's tensors with the runtime's reader, which knows their scales."""

import ctypes
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import torch

from diecast import _native
from diecast.errors import ExportError
from diecast.exporter.hints import named_tensors

_pointer, _integer, _text = ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p
_open, _get_tensor, _read, _check_unused = (
    _native.fallible(f"diecastCheckpoint{name}", *parameters, raises=ExportError)
    for name, parameters in (
        ("Open", (_text, _text, _pointer, _pointer)),
        ("GetTensor", (_pointer, _integer, _pointer)),
        ("Read", (_pointer, _integer, _pointer)),
        ("CheckUnused", (_pointer, _pointer, _integer, _pointer, _integer)),
    )
)
_destroy = _native.function("diecastCheckpointDestroy", None, _pointer)


class Saved:
    """A checkpoint whose config and headers have been checked."""

    def __init__(self, folder: Path, weights: Path | None) -> None:
        """`weights` is a safetensors file or an index, if the folder has one."""
        self._handle, count = _pointer(), _integer()
        paths = os.fsencode(folder), os.fsencode(weights or "")
        _open(*paths, ctypes.byref(self._handle), ctypes.byref(count))
        weakref.finalize(self, _destroy, self._handle)
        self._tensors = [_native.Tensor() for _ in range(count.value)]
        for index, tensor in enumerate(self._tensors):
            _get_tensor(self._handle, index, ctypes.byref(tensor))

    @property
    def has_fp8(self) -> bool:
        return bool(self._tensors)

    def find_wide_dtype(self) -> torch.dtype:
        """The dtype of the weights that were not quantised."""
        dtypes = (_native.DTYPES[x.dtype] for x in self._tensors if x.name.endswith(b"weight"))
        return next((d for d in dtypes if d.is_floating_point and not _is_fp8(d)), torch.float32)

    def dequantize(self, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        """All tensors by their saved names. Those in fp8 are scaled, and rounded to `dtype`."""
        tensors = {}
        for index, tensor in enumerate(self._tensors):
            saved, shape = _native.DTYPES[tensor.dtype], tensor.shape[: tensor.num_axes]
            data = torch.empty(shape, dtype=torch.float32 if _is_fp8(saved) else saved)
            _read(self._handle, index, data.data_ptr())
            tensors[tensor.name.decode()] = data.to(dtype) if _is_fp8(saved) else data
        return tensors

    def check_unused(self, model: torch.nn.Module, unused: Iterable[str]) -> None:
        """Raises if `model` would compute something else for lack of these tensors."""
        described = [
            _native.Tensor(name.encode(), 0, x.dim(), (_integer * x.dim())(*x.shape))
            for name, x in named_tensors(model).items()
        ]
        names = sorted(name.encode() for name in unused)
        _check_unused(
            self._handle,
            (_native.Tensor * len(described))(*described),
            len(described),
            (_text * len(names))(*names),
            len(names),
        )


def _is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1
