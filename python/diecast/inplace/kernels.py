"""Prepares and runs the ops of diecast-c/Ops.h, one for each shape, format, dtype and device."""

import ctypes
import functools
import os
import struct
import warnings
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from diecast import _native
from diecast.errors import DiecastWarning, RunError

Operands = Sequence[Tensor | None]
"""The tensors of a DiecastOpCall, from its `input` on."""

_MOST_PLANES = 4
_NO_PLANES = [(None,) * (_MOST_PLANES - count) for count in range(_MOST_PLANES + 1)]
_NUMBERS = {dtype: number for number, dtype in _native.DTYPES.items()}


class Kind(IntEnum):
    """DiecastOpKind."""

    MEASURE = 0
    ENCODE = 1
    DECODE = 2
    LOOKUP = 3
    LINEAR = 4
    EXPERTS = 5


class Plane(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    group: tuple[int, ...]
    """How many of the tensor's values along each axis share an entry."""


class _Encoding(ctypes.Structure):
    _fields_ = (
        ("format", c_char_p),
        ("num_axes", c_int64),
        ("shape", POINTER(c_int64)),
        ("num_channel_axes", c_int64),
        ("channel_axes", POINTER(c_int64)),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("weight", _Encoding),
        ("kind", c_int32),
        ("axis", c_int32),
        ("dtypes", c_int32 * 5),
        ("has_bias", c_bool),
    )


# DiecastOpCall. To pack it takes a fraction of the time that ctypes takes to fill a structure.
pack_call = struct.Struct(f"2q{7 + _MOST_PLANES}P").pack
_Warn = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)


def _declare(name: str, *parameters: Any) -> Any:
    return _native.fallible(f"diecast{name}", *parameters, raises=RunError)


_describe = _declare("EncodingDescribe", POINTER(_Encoding), *[c_void_p] * 4)
_is_supported = _declare("OpIsSupported", POINTER(_Options), c_bool, POINTER(c_bool))
_write_source = _declare("OpWriteSource", POINTER(_Options), c_char_p)
_create = _declare("OpCreate", POINTER(_Options), c_void_p, c_char_p, POINTER(c_void_p))
_encode = _declare("OpEncode", c_void_p, c_char_p, c_char_p, c_bool, _Warn, c_void_p)
_destroy = _native.function("diecastOpDestroy", None, c_void_p)


def _encoding(spelling: str, channels: Sequence[int], shape: Sequence[int]) -> _Encoding:
    extents, axes = (c_int64 * len(shape))(*shape), (c_int64 * len(channels))(*channels)
    return _Encoding(spelling.encode(), len(shape), extents, len(channels), axes)


@functools.cache
def describe(spelling: str, channels: tuple[int, ...], shape: tuple[int, ...]) -> tuple[Plane, ...]:
    rank, count, dtypes = len(shape), c_int64(), (c_int32 * _MOST_PLANES)()
    shapes, groups = ((c_int64 * rank * _MOST_PLANES)() for _ in range(2))
    _describe(_encoding(spelling, channels, shape), ctypes.byref(count), dtypes, shapes, groups)
    return tuple(
        Plane(tuple(shapes[plane]), _native.DTYPES[dtypes[plane]], tuple(groups[plane]))
        for plane in range(count.value)
    )


def _number(dtype: torch.dtype | None) -> int:
    if dtype is not None and dtype not in _NUMBERS:
        raise RunError(f"diecast does not support {dtype}; convert the tensor")
    return _NUMBERS[dtype or torch.float32]


class Spec(NamedTuple):
    """DiecastOpOptions. A dtype is None where the op has no such operand."""

    kind: Kind
    format: str
    channels: tuple[int, ...]
    shape: tuple[int, ...]
    result: torch.dtype | None = None
    source: torch.dtype | None = None
    axis: int = 1
    compute: torch.dtype | None = None
    output: torch.dtype | None = None
    bias: torch.dtype | None = None

    def options(self) -> _Options:
        dtypes = map(_number, (self.source, self.compute, self.output, self.result, self.bias))
        weight = _encoding(self.format, self.channels, self.shape)
        return _Options(weight, self.kind, self.axis, (c_int32 * 5)(*dtypes), self.bias is not None)

    def is_supported(self, is_on_gpu: bool) -> bool:
        result = c_bool()
        _is_supported(self.options(), is_on_gpu, result)
        return result.value

    def write_source(self, file: Path) -> None:
        _write_source(self.options(), os.fsencode(file))


class Kernel:
    """An op on any weight of one encoding, on the CPU.

    Its methods take dense tensors of the shapes and dtypes that it was made for.
    """

    def __init__(self, spec: Spec, device: torch.device) -> None:
        self.planes = describe(spec.format, spec.channels, spec.shape)
        self.device, self._format = device, spec.format
        self._op = c_void_p()
        run = _native.load("diecastOpRun", c_void_p, c_void_p, c_char_p)
        self.run_packed = functools.partial(run, self._op)
        """Takes what `pack_call` gives, and returns a DiecastError."""
        self.exists = self._open(spec)
        """False if PyTorch has to do the op, on the decoded weight."""

    def _open(self, spec: Spec) -> bool:
        if not spec.is_supported(is_on_gpu=False):
            return False
        self._create(spec, None, None)
        return True

    def _create(self, spec: Spec, gpu: c_void_p | None, artifact: Path | None) -> None:
        _create(spec.options(), gpu, artifact and os.fsencode(artifact), self._op)
        weakref.finalize(self, _destroy, self._op).atexit = False

    def check(self, planes: Sequence[Tensor]) -> None:
        """The kernel would read past the end of a plane that is smaller than it expects."""
        if len(planes) == len(self.planes):
            for plane, (shape, dtype, _) in zip(planes, self.planes, strict=True):
                if plane.shape != shape or plane.dtype != dtype or plane.device != self.device:
                    break
            else:
                return
        expected = ", ".join(f"{each.dtype} {list(each.shape)}" for each in self.planes)
        found = ", ".join(f"{each.dtype} {list(each.shape)} on {each.device}" for each in planes)
        raise RunError(
            f"expected the planes of {self._format} to be {expected} on {self.device}, "
            f"found {found}"
        )

    def _call(
        self, function: Callable[[bytes], int | None], rows: int, operands: Operands
    ) -> int | None:
        """Gives `function` a DiecastOpCall, and returns its DiecastError."""
        addresses = [0 if each is None else each.data_ptr() for each in operands]
        return function(pack_call(rows, torch.get_num_threads(), 0, 0, *addresses))

    def run(
        self,
        planes: Sequence[Tensor],
        result: Tensor,
        rows: int = 0,
        source: Tensor | None = None,
        indices: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> None:
        operands = (source, indices, bias, result, None, *planes, *_NO_PLANES[len(planes)])
        if error := self._call(self.run_packed, rows, operands):
            raise RunError(_native.take_message(error))

    def encode(
        self,
        planes: Sequence[Tensor],
        source: Tensor,
        maxima: Tensor | None,
        name: str,
        saturates: bool,
    ) -> None:
        messages: list[bytes] = []
        warn = _Warn(lambda message, _: messages.append(message))
        operands = (source, None, None, None, maxima, *planes, *_NO_PLANES[len(planes)])
        self._call(
            lambda call: _encode(self._op, call, name.encode(), saturates, warn, None), 0, operands
        )
        for message in messages:
            warnings.warn(message.decode(errors="replace"), DiecastWarning, stacklevel=2)
