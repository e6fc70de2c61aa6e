"""Chooses what runs the ops on each device's tensors, and keeps the kernels once they are ready."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from diecast.errors import RunError
from diecast.inplace.gpus import Gpu, GpuKernel
from diecast.inplace.kernels import Kernel, Kind, Spec

gpus: dict[torch.device, Gpu] = {}


@functools.cache
def prepare(device: torch.device, *spec: Any) -> Kernel:
    """`spec` has the fields of a Spec, which is too slow to make at each call."""
    if device.type == "cuda" and device not in gpus:
        gpus[device] = Gpu(device)
    if device in gpus:
        return GpuKernel(Spec(*spec), gpus[device])
    if device.type != "cpu":
        raise RunError(
            f"found a weight on {device}, and diecast has kernels only for the CPU and for "
            "NVIDIA's GPUs; move the model to one of those"
        )
    if spec[0] is Kind.DECODE:
        # Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise a
        # convolution's decoded weight would get new pages, and their faults, at every call.
        torch.empty(31 << 20, dtype=torch.uint8, device=device)
    return Kernel(Spec(*spec), device)


@contextmanager
def using(gpu: Gpu) -> Iterator[None]:
    """Meanwhile the ops on its device's tensors run on `gpu`, which is closed afterwards."""
    prepare.cache_clear()
    gpus[gpu.device] = gpu
    try:
        yield
    finally:
        del gpus[gpu.device]
        prepare.cache_clear()
        gpu.close()
