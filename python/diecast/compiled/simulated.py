"""Keeps tensors on a simulated GPU, where PyTorch cannot allocate.

The simulator adopts a CPU tensor's bytes as memory of a device. Kernels then use them where they
lie, as they use a CUDA tensor's, and PyTorch can still copy and slice the tensor.
"""

import ctypes
import functools
import os
import weakref
from collections.abc import Mapping
from ctypes import c_bool, c_char_p, c_int, c_uint64, c_void_p
from typing import Any

import torch

from diecast import _native, _paths
from diecast.errors import RunError

_Adopted = list[tuple[int, torch.Tensor]]

# Tensors that are out of use, but that the kernels of an interrupted call may still write.
_leaving: _Adopted = []


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_paths.find("lib/libDiecastSimulator.so")))
    for name, result, parameters in (
        ("Adopt", c_uint64, (c_int, c_void_p, c_uint64)),
        ("GiveBack", c_bool, (c_uint64, c_void_p)),
        ("Name", None, (c_uint64, c_char_p)),
        ("GetFault", c_char_p, ()),
    ):
        function = getattr(library, f"diecastSimulator{name}")
        function.restype, function.argtypes = result, parameters
    return library


def _give_back(adopted: _Adopted, process: int) -> None:
    if process != os.getpid():
        return
    _leaving.extend(adopted)
    # Another thread, or the garbage collector, may do the same meanwhile.
    while True:
        try:
            address, tensor = _leaving.pop()
        except IndexError:
            return
        if not _library().diecastSimulatorGiveBack(address, tensor.data_ptr()):
            _leaving.append((address, tensor))
            return


class SimulatedGpu:
    """The device of one session."""

    def __init__(self, index: int) -> None:
        self._index, self._process = index, os.getpid()

    @staticmethod
    def find(stats: Mapping[str, Any]) -> "SimulatedGpu | None":
        is_simulated = stats.get("device", "").startswith("simulated ")
        return SimulatedGpu(stats["device_index"]) if is_simulated else None

    def describe(self, tensors: Mapping[str, torch.Tensor]) -> "ctypes.Array[_native.Tensor]":
        """As `_native.describe`, but the tensors are on the device while the result lives."""
        described = _native.describe(tensors)
        # A forked child must leave the simulator alone. Its session refuses the call.
        if self._process != os.getpid():
            return described
        adopted: _Adopted = []
        weakref.finalize(described, _give_back, adopted, self._process).atexit = False
        library = _library()
        for entry, tensor in zip(described, tensors.values(), strict=True):
            if not tensor.numel():
                continue
            address = library.diecastSimulatorAdopt(self._index, entry.data, tensor.nbytes)
            if not address:
                fault = library.diecastSimulatorGetFault().decode()
                raise RunError(f"cannot put '{entry.name.decode()}' on the simulated GPU: {fault}")
            adopted.append((address, tensor))
            library.diecastSimulatorName(address, entry.name)
            entry.data = address
        return described
