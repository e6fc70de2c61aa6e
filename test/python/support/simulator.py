"""Drives the GPU simulator through the CUDA driver API, with NumPy arrays."""

import ctypes
import json
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from unittest import mock

import numpy as np

from driver import BIN

LIBRARY = BIN.parent / "lib" / "libDiecastSimulator.so"
SHIM_FOLDER = BIN.parent / "test" / "shim"

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_TENSOR_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


class Fault(Exception):
    """A call that failed. `code` is a name such as CUDA_ERROR_INVALID_VALUE."""

    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


@dataclass(frozen=True)
class Buffer:
    """An array in device memory. As an argument it stands for its address."""

    address: int
    shape: tuple
    dtype: np.dtype

    @property
    def nbytes(self):
        return int(np.prod(self.shape)) * self.dtype.itemsize

    @property
    def _as_parameter_(self):
        return c_uint64(self.address)


def _pack(argument):
    if isinstance(argument, Buffer):
        return np.uint64(argument.address).tobytes()
    return argument if isinstance(argument, bytes) else argument.tobytes()


def _dimensions(size):
    return (*(size if isinstance(size, tuple) else (size,)), 1, 1)[:3]


class Simulator:
    """A fresh machine, with device 0 current. Making one ends the one before."""

    def __init__(self, capability=80, devices=1, seed=0, resident=2, library=LIBRARY):
        self.library = ctypes.CDLL(str(library))
        self.library.diecastSimulatorGetFault.restype = c_char_p
        self.library.diecastSimulatorGetCounters.restype = c_char_p
        settings = {"DIECAST_SIM_SEED": str(seed), "DIECAST_SIM_RESIDENT": str(resident)}
        with mock.patch.dict(os.environ, settings):
            if self.library.diecastSimulatorReset(devices, capability):
                raise Fault("reset", self.library.diecastSimulatorGetFault().decode())
        self.call("cuInit", 0)
        self.contexts = [self.create("cuDevicePrimaryCtxRetain", i) for i in range(devices)]
        self.use(0)

    def call(self, name, *arguments):
        """Calls the driver. A Python int is passed as 64 bits, and an array as its address."""

        def convert(argument):
            if isinstance(argument, np.ndarray):
                return argument.ctypes
            return c_uint64(argument) if isinstance(argument, int) else argument

        if status := getattr(self.library, name)(*map(convert, arguments)):
            text = self.library.diecastSimulatorGetFault().decode()
            code = c_char_p(str(status).encode())
            if name.startswith("cu"):
                self.library.cuGetErrorName(c_int(status), byref(code))
            raise Fault(code.value.decode(), text)

    def create(self, name, *arguments):
        """Makes a call whose first argument receives a handle or a number, and returns that."""
        result = c_uint64()
        self.call(name, byref(result), *arguments)
        return result.value

    def use(self, device):
        self.call("cuCtxSetCurrent", self.contexts[device])

    def empty(self, shape, dtype, name=None):
        """Uninitialised memory on the current device."""
        shape, dtype = tuple(np.atleast_1d(shape)), np.dtype(dtype)
        address = self.create("cuMemAlloc_v2", Buffer(0, shape, dtype).nbytes)
        if name:
            self.library.diecastSimulatorName(c_uint64(address), name.encode())
        return Buffer(address, shape, dtype)

    def upload(self, array, name=None):
        array = np.ascontiguousarray(array)
        buffer = self.empty(array.shape, array.dtype, name)
        self.call("cuMemcpyHtoD_v2", buffer, array, array.nbytes)
        self.call("cuStreamSynchronize", None)
        return buffer

    def download(self, buffer):
        array = np.empty(buffer.shape, buffer.dtype)
        self.call("cuMemcpyDtoH_v2", array, buffer, array.nbytes)
        return array

    def load(self, ptx, name):
        """Loads a module, and returns its kernel of that name."""
        module = self.create("cuModuleLoadData", ptx.encode())
        return self.create("cuModuleGetFunction", module, name.encode())

    def enqueue(self, kernel, grid, block, *arguments, shared=0, stream=None):
        """An argument is a Buffer, a NumPy scalar such as np.int32(3), or bytes."""
        packed = [ctypes.create_string_buffer(_pack(argument)) for argument in arguments]
        pointers = (c_void_p * len(packed))(*map(ctypes.addressof, packed))
        offset, size = c_size_t(), c_size_t()
        sizes = []
        while not self.library.cuFuncGetParamInfo(
            c_uint64(kernel), c_size_t(len(sizes)), byref(offset), byref(size)
        ):
            sizes.append(size.value)
        assert [len(argument) - 1 for argument in packed] == sizes
        shape = (*_dimensions(grid), *_dimensions(block))
        self.call("cuLaunchKernel", kernel, *shape, shared, stream, pointers, None)

    def launch(self, kernel, grid, block, *arguments, shared=0):
        """Opts in to `shared` bytes, enqueues the kernel and waits for it."""
        self.call("cuFuncSetAttribute", kernel, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        self.enqueue(kernel, grid, block, *arguments, shared=shared)
        self.synchronize()

    def synchronize(self):
        self.call("cuCtxSynchronize")

    def tensor_map(self, buffer, box, swizzle=0):
        """A CUtensorMap's bytes. `box` is in NumPy's order, and `swizzle` in bytes."""
        rank, itemsize = len(buffer.shape), buffer.dtype.itemsize
        extents = np.array(buffer.shape[::-1], np.uint64)
        storage = np.zeros(192, np.uint8)
        result = storage[-storage.ctypes.data % 64 :][:128]
        self.call(
            "cuTensorMapEncodeTiled",
            *(result, _TENSOR_MAP_TYPES[itemsize], rank, buffer),
            *(extents, np.cumprod(extents) * np.uint64(itemsize)),
            *((c_uint32 * rank)(*box[::-1]), np.ones(rank, np.uint32)),
            *(0, _SWIZZLES[swizzle], 0, 0),
        )
        return result.tobytes()

    def counters(self):
        return json.loads(self.library.diecastSimulatorGetCounters())

    def clear_counters(self):
        self.library.diecastSimulatorClearCounters()
