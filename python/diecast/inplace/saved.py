"""Reads a model's tensors from a checkpoint or a dict, one at a time, with the runtime's reader."""

import ctypes
import os
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from diecast import _native
from diecast._hub import find_checkpoint
from diecast.errors import Error, RunError
from diecast.inplace import ops
from diecast.inplace.decisions import Encoding
from diecast.inplace.uses import FLOATS, Held

Weights = str | os.PathLike[str] | Mapping[str, torch.Tensor]

_pointer, _integer, _text = ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p
_open, _find_format, _copy_planes, _read = (
    _native.fallible(f"diecastSavedWeights{name}", *parameters, raises=RunError)
    for name, parameters in (
        ("Open", (_text, _pointer, _integer, _pointer, _integer, _pointer, _pointer, _pointer)),
        ("FindFormat", (_pointer, _integer, _pointer)),
        ("CopyPlanes", (_pointer, _integer, _pointer, _pointer, _pointer)),
        ("Read", (_pointer, _integer, _pointer)),
    )
)
_destroy = _native.function("diecastSavedWeightsDestroy", None, _pointer)
_NUMBERS = {dtype: number for number, dtype in _native.DTYPES.items()}


class _Request(ctypes.Structure):
    _fields_ = (
        ("tensor", _native.Tensor),
        ("aliases", ctypes.POINTER(_text)),
        ("num_aliases", _integer),
        ("is_optional", ctypes.c_bool),
    )


class _Encoding(ctypes.Structure):
    _fields_ = (
        ("format", _text),
        ("channels", ctypes.POINTER(_integer)),
        ("num_channels", _integer),
    )


def _make_array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def _request(held: Held, is_optional: bool) -> _Request:
    name, *aliases = (name.encode() for name in held.names)
    shape = _make_array(_integer, held.tensor.shape)
    tensor = _native.Tensor(name, _NUMBERS[held.tensor.dtype], len(shape), shape)
    return _Request(tensor, _make_array(_text, aliases), len(aliases), is_optional)


def _describe(spelling: str, channels: Sequence[int]) -> _Encoding:
    return _Encoding(spelling.encode(), _make_array(_integer, channels), len(channels))


def _describe_dict(weights: Mapping[str, Any]) -> Any:
    tensors = {name: x for name, x in weights.items() if torch.is_tensor(x)}
    for name, tensor in tensors.items():
        if tensor.is_meta or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise RunError(f"expected '{name}' among the weights to be a plain tensor with values")
        if tensor.dtype == torch.float8_e8m0fnu:
            tensors[name] = tensor.view(torch.uint8)
    try:
        return _native.describe({name: _native.as_dense(x) for name, x in tensors.items()})
    except Error as error:
        raise RunError(str(error)) from None


class SavedWeights:
    """Its names, shapes, scales and config have been checked against the model."""

    def __init__(self, weights: Weights, tensors: Sequence[Held], optional: Collection[Held]):
        if not isinstance(weights, str | os.PathLike | Mapping):
            raise RunError(
                "expected a checkpoint, a name on the hub or a dict of tensors as weights, found "
                f"{type(weights).__name__}"
            )
        for held in tensors:
            if held.tensor.dtype not in _NUMBERS and held not in optional:
                raise RunError(
                    f"'{held.names[0]}' is {held.tensor.dtype}, which weights= cannot load; load "
                    "the model first"
                )
        tensors = [held for held in tensors if held.tensor.dtype in _NUMBERS]
        is_dict = isinstance(weights, Mapping)
        self._given = _describe_dict(weights) if isinstance(weights, Mapping) else None
        path = None if is_dict else os.fsencode(find_checkpoint(weights))  # type: ignore[arg-type]
        requests = _make_array(_Request, [_request(held, held in optional) for held in tensors])
        found, quantised = ((ctypes.c_bool * len(tensors))() for _ in range(2))
        self._handle = _pointer()
        given = self._given, len(self._given or ())
        _open(path, *given, requests, len(tensors), found, quantised, ctypes.byref(self._handle))
        weakref.finalize(self, _destroy, self._handle)
        self.positions = {held: index for index, held in enumerate(tensors) if found[index]}
        """Of the tensors that it has."""
        self.quantised = [
            held
            for held, index in self.positions.items()
            if quantised[index] and held.tensor.dtype in FLOATS.values()
        ]

    def find_format(self, held: Held, channels: Sequence[int]) -> str:
        """Empty if no format groups the values as its scales do."""
        encoding = _describe("", channels)
        _find_format(self._handle, self.positions[held], ctypes.byref(encoding))
        return str(encoding.format.decode())

    def _read(self, held: Held, dtype: torch.dtype) -> torch.Tensor:
        values = torch.empty(held.tensor.shape, dtype=dtype, device="cpu")
        _read(self._handle, self.positions[held], values.data_ptr())
        return values

    def read_plain(self, held: Held) -> torch.Tensor:
        """For a tensor that no rule can change, such as one of integers."""
        if held.tensor.dtype.itemsize == 1 and held.tensor.is_floating_point():
            raise RunError(f"'{held.names[0]}' is {held.tensor.dtype}; build the model in bf16")
        return self._read(held, held.tensor.dtype)

    def read_planes(self, held: Held, encoding: Encoding, saturates: bool) -> list[torch.Tensor]:
        """Byte for byte if the tensor is saved in that encoding."""
        layouts = ops.describe(held.tensor.shape, encoding)
        planes = [torch.empty(x.shape, dtype=x.dtype, device="cpu") for x in layouts]
        addresses = _make_array(_pointer, [plane.data_ptr() for plane in planes])
        wanted, is_copied = _describe(encoding.format, encoding.channels), ctypes.c_bool()
        position = self.positions[held]
        _copy_planes(
            self._handle, position, ctypes.byref(wanted), addresses, ctypes.byref(is_copied)
        )
        if is_copied:
            return planes
        return ops.encode(self._read(held, torch.float32), encoding, held.names[0], saturates)
