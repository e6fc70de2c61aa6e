"""Prepares and runs the ops of diecast-c/Ops.h, one for each shape, format, dtype and device."""

import ctypes
import functools
import struct
import warnings
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64, c_void_p
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from diecast import _native
from diecast.errors import DiecastWarning, RunError

_MOST_PLANES = 4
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
_pack_call = struct.Struct(f"2q{7 + _MOST_PLANES}P").pack
_Warn = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)


def _declare(name: str, *parameters: Any) -> Any:
    return _native.fallible(f"diecast{name}", *parameters, raises=RunError)


_describe = _declare("EncodingDescribe", POINTER(_Encoding), *[c_void_p] * 4)
_is_supported = _declare("OpIsSupported", POINTER(_Options), POINTER(c_bool))
_create = _declare("OpCreate", POINTER(_Options), POINTER(c_void_p))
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


class Kernel:
    """An op on any weight of one encoding, on the CPU.

    Its methods take dense tensors of the shapes and dtypes that it was made for.
    """

    def __init__(
        self,
        kind: Kind,
        spelling: str,
        channels: tuple[int, ...],
        shape: tuple[int, ...],
        device: torch.device,
        result: torch.dtype | None = None,
        source: torch.dtype | None = None,
        axis: int = 1,
        compute: torch.dtype | None = None,
        output: torch.dtype | None = None,
        bias: torch.dtype | None = None,
    ) -> None:
        if device.type != "cpu":
            raise RunError(f"diecast's ops run on the CPU, and found a tensor on {device}")
        self.planes = describe(spelling, channels, shape)
        self.device = device
        self._format = spelling
        dtypes = (c_int32 * 5)(*map(_number, (source, compute, output, result, bias)))
        weight = _encoding(spelling, channels, shape)
        options = _Options(weight, kind, axis, dtypes, bias is not None)
        is_supported = c_bool()
        _is_supported(options, is_supported)
        self.is_fused = is_supported.value
        """False for a product that has to decode its weight."""
        self._op = c_void_p()
        self._run = _native.load("diecastOpRun", c_void_p, c_void_p, c_char_p)
        if self.is_fused:
            _create(options, self._op)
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

    def run(
        self,
        planes: Sequence[Tensor],
        result: Tensor,
        rows: int = 0,
        source: Tensor | None = None,
        indices: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> None:
        call = _pack_call(
            rows,
            torch.get_num_threads(),
            0,
            0,
            0 if source is None else source.data_ptr(),
            0 if indices is None else indices.data_ptr(),
            0 if bias is None else bias.data_ptr(),
            result.data_ptr(),
            0,
            planes[0].data_ptr() if planes else 0,
            planes[1].data_ptr() if len(planes) > 1 else 0,
            0,
            0,
        )
        if error := self._run(self._op, call):
            raise RunError(_native.take_message(error))

    def encode(
        self,
        planes: Sequence[Tensor],
        source: Tensor,
        maxima: Tensor | None,
        name: str,
        saturates: bool,
    ) -> None:
        tensors = [source, None, None, None, maxima, *planes]
        addresses = [0 if each is None else each.data_ptr() for each in tensors]
        addresses += [0] * (_MOST_PLANES - len(planes))
        call = _pack_call(0, torch.get_num_threads(), 0, 0, *addresses)
        messages: list[bytes] = []
        warn = _Warn(lambda message, _: messages.append(message))
        _encode(self._op, call, name.encode(), saturates, warn, None)
        for message in messages:
            warnings.warn(message.decode(errors="replace"), DiecastWarning, stacklevel=2)


prepare = functools.cache(Kernel)
