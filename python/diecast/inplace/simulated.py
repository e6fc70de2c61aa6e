"""Runs the GPU's ops in the simulator, through the same C calls, on tensors that are on the CPU.

with devices.using(Simulator("sm_90a")):
    model(ids)
"""

import ctypes
import json
from ctypes import byref, c_char_p, c_void_p
from pathlib import Path
from typing import Any

import torch

from diecast import _paths
from diecast._compiler import cache_options
from diecast.compiled.simulated import SimulatedGpu
from diecast.errors import RunError
from diecast.inplace.gpus import Gpu, Launch, compile_op
from diecast.inplace.kernels import Operands, Spec

_NON_BLOCKING = 1


class Simulator(Gpu):
    def __init__(self, target: str) -> None:
        super().__init__(torch.device("cpu"), target)
        self._driver = ctypes.CDLL(str(_paths.find("lib/libDiecastSimulator.so")))
        self._driver.diecastSimulatorGetFault.restype = c_char_p
        self._driver.diecastSimulatorGetCounters.restype = c_char_p
        self.counters: dict[str, Any] = {}
        """What the latest C call asked of the driver."""

    def compile(self, spec: Spec, folder: Path) -> Path:
        return compile_op(spec, folder, self.target, "--ptx-only", *cache_options())

    def _do(self, function: str, *arguments: Any) -> None:
        if getattr(self._driver, function)(*arguments):
            raise RunError(self._driver.diecastSimulatorGetFault().decode())

    def queue(self, launch: Launch, tensors: Operands) -> int | None:
        """It waits for the work, since PyTorch reads the CPU's tensors at once."""
        given = {str(i): each for i, each in enumerate(tensors) if each is not None}
        adopted = SimulatedGpu(0).describe(given)
        addresses = {name: entry.data or 0 for name, entry in zip(given, adopted, strict=True)}
        context, stream = c_void_p(), c_void_p()
        self._do("cuDevicePrimaryCtxRetain", byref(context), 0)
        self._do("cuCtxSetCurrent", context)
        self._do("cuStreamCreate", byref(stream), _NON_BLOCKING)
        try:
            self._driver.diecastSimulatorClearCounters()
            error = launch(
                stream.value or 0, [addresses.get(str(i), 0) for i in range(len(tensors))]
            )
            self.counters = json.loads(self._driver.diecastSimulatorGetCounters())
            self._do("cuStreamSynchronize", stream)
        finally:
            self._driver.cuStreamDestroy_v2(stream)
            self._driver.cuCtxSetCurrent(None)
            self._driver.cuDevicePrimaryCtxRelease_v2(0)
        return error
