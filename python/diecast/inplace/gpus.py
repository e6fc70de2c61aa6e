"""Runs the ops on a GPU: on the tensors' device and its current stream, with PyTorch's memory."""

import functools
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from diecast import _native
from diecast._compiler import cache_options, run_compiler
from diecast._temporary import temporary_folder
from diecast.errors import RunError
from diecast.inplace.kernels import Kernel, Kind, Operands, Spec, pack_call

_open = _native.fallible("diecastGpuOpen", c_int32, c_char_p, POINTER(c_void_p), raises=RunError)
_destroy = _native.function("diecastGpuDestroy", None, c_void_p)
_get_target = _native.function("diecastGpuGetTarget", c_char_p, c_void_p)
_get_workspace_bytes = _native.fallible(
    "diecastOpGetWorkspaceBytes", c_void_p, c_int64, POINTER(c_int64), raises=RunError
)

# In bytes, for each of the Operands. One that is not so aligned is copied. What a call writes
# must not be, so it has 1 here, and is aligned because it is new.
_ALIGNMENTS = (16, 16, 16, 1, 16, 128, 16, 16, 16)
_ENCODING_ALIGNMENTS = (16, 16, 16, 1, 16, 1, 1, 1, 1)

Launch = Callable[[int, list[int]], int | None]
"""Makes the C call, given a stream and the addresses of tensors."""


def compile_op(spec: Spec, folder: Path, target: str, *options: str) -> Path:
    """Compiles in an empty folder, and returns the artifact."""
    spec.write_source(folder / "op.mlir")
    run_compiler(folder, ["compile", "op.mlir", "-o", "artifact", f"--target={target}", *options])
    return folder / "artifact"


class Gpu:
    """The GPU that computes with the tensors on `device`."""

    def __init__(self, device: torch.device, simulated: str | None = None) -> None:
        self.device, self.handle = device, c_void_p()
        _open(device.index or 0, simulated and simulated.encode(), self.handle)
        self.close = weakref.finalize(self, _destroy, self.handle)
        self.close.atexit = False
        self.target: str = _get_target(self.handle).decode()

    def compile(self, spec: Spec, folder: Path) -> Path:
        return compile_op(spec, folder, self.target, *cache_options())

    def queue(self, launch: Launch, tensors: Operands) -> int | None:
        stream = torch.cuda.current_stream(self.device).cuda_stream
        return launch(stream, [0 if each is None else each.data_ptr() for each in tensors])


def _align(tensor: Tensor | None, alignment: int) -> Tensor | None:
    return tensor if tensor is None or tensor.data_ptr() % alignment == 0 else tensor.clone()


class GpuKernel(Kernel):
    def __init__(self, spec: Spec, gpu: Gpu) -> None:
        self._gpu = gpu
        self._alignments = _ENCODING_ALIGNMENTS if spec.kind is Kind.ENCODE else _ALIGNMENTS
        super().__init__(spec, gpu.device)
        self._workspace_bytes = functools.lru_cache(functools.partial(_count_workspace, self._op))

    def _open(self, spec: Spec) -> bool:
        if not spec.is_supported(is_on_gpu=True):
            return False
        if spec.kind in (Kind.MEASURE, Kind.ENCODE):
            self._create(spec, self._gpu.handle, None)
        else:
            with temporary_folder() as folder:
                self._create(spec, self._gpu.handle, self._gpu.compile(spec, folder))
        return True

    def _call(
        self, function: Callable[[bytes], int | None], rows: int, operands: Operands
    ) -> int | None:
        # PyTorch gives this memory again only to work that comes later on the same stream.
        workspace = torch.empty(self._workspace_bytes(rows), dtype=torch.uint8, device=self.device)
        tensors = [workspace, *map(_align, operands, self._alignments)]
        return self._gpu.queue(
            lambda stream, addresses: function(pack_call(rows, 0, stream, *addresses)), tensors
        )


def _count_workspace(op: c_void_p, rows: int) -> int:
    count = c_int64()
    _get_workspace_bytes(op, rows, count)
    return count.value
