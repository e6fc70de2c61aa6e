"""Loads the runtime's C library, and carries errors and tensors across to it."""

import ctypes
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import dlpack

from diecast import _paths
from diecast.errors import Error

# By their numbers in DiecastDType, which never change.
DTYPES = {
    0: torch.float32,
    1: torch.bfloat16,
    2: torch.float16,
    3: torch.float8_e4m3fn,
    4: torch.float8_e5m2,
    5: torch.float8_e4m3fnuz,
    6: torch.float64,
    7: torch.int64,
    8: torch.int32,
    9: torch.int16,
    10: torch.int8,
    11: torch.bool,
    12: torch.uint64,
    13: torch.uint32,
    14: torch.uint16,
    15: torch.uint8,
}
_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


class Tensor(ctypes.Structure):
    """DiecastTensor."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("num_axes", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )

    def allocate(self, device: torch.device | str = "cpu") -> torch.Tensor:
        """A new PyTorch tensor of this shape and dtype."""
        return torch.empty(self.shape[: self.num_axes], dtype=DTYPES[self.dtype], device=device)

    def view(self, owner: object = None) -> torch.Tensor:
        """The same memory as a PyTorch tensor, which keeps `owner` alive as long as it lives."""
        dtype, shape = DTYPES[self.dtype], torch.Size(self.shape[: self.num_axes])
        if shape.numel() == 0:
            return self.allocate()
        memory: Any = (ctypes.c_byte * (shape.numel() * dtype.itemsize)).from_address(self.data)
        memory.owner = owner
        # Detached, since autograd restricts what may be done to a view.
        return torch.frombuffer(memory, dtype=dtype).view(shape).detach()


def borrow(owner: torch.Tensor) -> torch.Tensor:
    """A dense tensor's memory, which the result keeps alive but no `resize_` of it can free."""
    if owner.numel() == 0:
        return owner
    # Unlike the tensor's own `__dlpack__`, this works whichever GPU is current.
    capsule = dlpack.to_dlpack(owner.view(-1))  # type: ignore[attr-defined]
    return dlpack.from_dlpack(capsule).view(owner.shape).detach()


def is_dense(tensor: torch.Tensor, device: torch.device | None = None) -> bool:
    """Whether the library can use a strided tensor where it lies: on the CPU, or on `device`."""
    is_reached = tensor.is_cpu or tensor.device == device
    if not is_reached or not tensor.is_contiguous() or tensor.is_neg():
        return False
    # A tensor that is mapped from a file may begin at any byte.
    return tensor.data_ptr() % tensor.itemsize == 0


def as_dense(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """The tensor itself if it is dense, or else a copy, which stays on `device` if it is there."""
    if is_dense(tensor, device):
        return tensor
    reached = tensor.detach() if tensor.device == device else tensor.detach().cpu()
    dense = reached.resolve_neg().contiguous()
    return dense if is_dense(dense, device) else dense.clone()


def describe(
    tensors: Mapping[str, torch.Tensor], device: torch.device | None = None
) -> "ctypes.Array[Tensor]":
    """Points at dense tensors by name, with no copy. The result keeps them alive."""
    array: Any = (Tensor * len(tensors))()
    array.tensors = list(tensors.values())
    for index, (name, tensor) in enumerate(tensors.items()):
        if tensor.dtype not in _NUMBERS:
            raise Error(f"'{name}' is {tensor.dtype}, which diecast does not support; convert it")
        if tensor.layout != torch.strided or not is_dense(tensor, device):
            raise Error(f"expected '{name}' to be contiguous and on the CPU")
        shape = (ctypes.c_int64 * tensor.dim())(*tensor.shape)
        dtype = _NUMBERS[tensor.dtype]
        array[index] = Tensor(name.encode(), dtype, tensor.dim(), shape, tensor.data_ptr())
    return array  # type: ignore[no-any-return]


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(_paths.find("lib/libDiecastRuntimeC.so")))
    except OSError as error:
        raise Error(f"cannot load diecast's runtime: {error}; install that library") from None


def load(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A C function itself, for a caller that has no time to go through `function`."""
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library()))


def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Declares a C function. The library is loaded at its first call, which releases the GIL."""
    find = functools.cache(lambda: load(name, result, *parameters))
    return lambda *arguments: find()(*arguments)


_get_message = function("diecastErrorGetMessage", ctypes.c_char_p, ctypes.c_void_p)
_destroy_error = function("diecastErrorDestroy", None, ctypes.c_void_p)


def take_message(error: int) -> str:
    """That of a DiecastError, which it destroys."""
    message: str = _get_message(error).decode(errors="replace")
    _destroy_error(error)
    return message


def fallible(name: str, *parameters: Any, raises: type[Exception] = Error) -> Callable[..., None]:
    """Declares a C function that returns a DiecastError, which is raised with its message."""
    call = function(name, ctypes.c_void_p, *parameters)

    def checked(*arguments: Any) -> None:
        if error := call(*arguments):
            raise raises(take_message(error))

    return checked
