"""Finds the job that this process is a rank of."""

import atexit
import ctypes
import datetime
import os
import weakref

import torch
import torch.distributed as dist

from diecast import _native
from diecast.errors import RunError

_get_timeout = _native.fallible("diecastGetTimeout", ctypes.c_void_p, raises=RunError)
_NO_LIMIT = 365 * 24 * 3600

_gloo_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, dist.ProcessGroup]
_gloo_groups = weakref.WeakKeyDictionary()
"""By default group, of which a program can have one after another."""


class Piece(ctypes.Structure):
    """DiecastPiece."""

    _fields_ = (("rank", ctypes.c_int64), ("data", ctypes.c_void_p), ("bytes", ctypes.c_int64))


def _is_several(variable: str) -> bool:
    return os.environ.get(variable, "1") != "1"


def start_default_group(**options: object) -> None:
    """As `fully_shard` does for a program that has started none."""
    dist.init_process_group(**options)  # type: ignore[arg-type]
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())


def _get_gloo_group(world: dist.ProcessGroup) -> dist.ProcessGroup:
    if world not in _gloo_groups:
        seconds = ctypes.c_double()
        _get_timeout(ctypes.byref(seconds))
        limit = datetime.timedelta(seconds=min(seconds.value or _NO_LIMIT, _NO_LIMIT))
        _gloo_groups[world] = dist.new_group(backend="gloo", timeout=limit)
    return _gloo_groups[world]


def find_host_group() -> dist.ProcessGroup | None:
    """All ranks of `torch.distributed`, on gloo. Every rank must call it.

    There is none if this process is alone, or if the runtime reaches the others itself, by MPI.
    """
    under_torchrun = dist.is_torchelastic_launched()
    if os.environ.get("DIECAST_REPLICAS", "") not in ("", "0"):
        return None
    if _is_several("OMPI_COMM_WORLD_SIZE") and not under_torchrun:
        return None
    if under_torchrun and _is_several("WORLD_SIZE") and not dist.is_initialized():
        start_default_group()
    world = dist.group.WORLD
    return None if world is None or world.size() == 1 else _get_gloo_group(world)


def find_group_for(device: torch.device, rank: int, ranks: int) -> dist.ProcessGroup:
    """The group for the collectives of a session's tensors. Every rank must call it."""
    if dist.group.WORLD is None:
        from diecast.ranks.mpi import BACKEND

        store = dist.HashStore()  # type: ignore[attr-defined]
        start_default_group(backend=BACKEND, store=store, rank=rank, world_size=ranks)
    world = dist.group.WORLD
    if world is None or (world.rank(), world.size()) != (rank, ranks):
        raise RunError(
            f"this process is rank {rank} of {ranks} for mpirun, but {dist.get_rank()} of "
            f"{dist.get_world_size()} for torch.distributed; give init_process_group the same"
        )
    return world if f"{device.type}:" in dist.get_backend_config() else _get_gloo_group(world)
