"""A backend of `torch.distributed` on the runtime's MPI, for DTensors under mpirun.

PyTorch's wheels have no MPI backend, and gloo would need addresses and ports of its own.
"""

import functools
from collections.abc import Mapping, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import torch
import torch.distributed as dist

from diecast import _native
from diecast.errors import RunError
from diecast.ranks.job import Piece

BACKEND = "diecast_mpi"
Tensors = Sequence[torch.Tensor]

_exchange = _native.fallible(
    "diecastMpiExchange", c_void_p, c_int64, c_void_p, c_int64, raises=RunError
)
_REDUCTIONS: dict[str, Any] = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class _Done(dist.Work):
    def wait(self, timeout: object = None) -> bool:
        return True


def _describe(tensors: Mapping[int, torch.Tensor]) -> tuple[Any, int]:
    pieces = [Piece(rank, x.data_ptr(), x.nbytes) for rank, x in tensors.items()]
    return (Piece * len(pieces))(*pieces), len(pieces)


class _Group(dist.ProcessGroup):
    """Every collective is one exchange through the host's memory, and is done when it returns."""

    def __init__(self, _: object, rank: int, size: int, timeout: object) -> None:
        if dist.is_initialized():
            raise RunError(
                "Diecast's group under mpirun has no subgroups; call init_process_group with "
                "another backend before you compile"
            )
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._ranks = range(size)

    def getBackendName(self) -> str:
        return BACKEND

    @property
    def group_name(self) -> Any:
        """A group written in Python does not keep the name that it is registered under."""
        return self._name

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _move(self, sends: Mapping[int, Any], receives: Mapping[int, Any]) -> dist.Work:
        """Both are tensors by rank."""
        own = self.rank()
        out = {rank: _native.as_dense(x) for rank, x in sends.items() if rank != own}
        rooms = {
            rank: torch.empty(x.shape, dtype=x.dtype, device="cpu") if rank != own else sends[own]
            for rank, x in receives.items()
        }
        _exchange(*_describe(out), *_describe({r: x for r, x in rooms.items() if r != own}))
        for rank, x in receives.items():
            x.detach().copy_(rooms[rank].detach().reshape(x.shape))
        return _Done()

    def _reduce(self, result: torch.Tensor, parts: Tensors, options: Any) -> dist.Work:
        """Rank r gets the reduction of every rank's `parts[r]`, in the order of the ranks."""
        name = options.reduceOp.op.name if options else "SUM"
        if name not in _REDUCTIONS:
            raise RunError(f"Diecast's group under mpirun has no reduction {name}")
        terms = [torch.empty_like(result) for _ in self._ranks]
        self._move(dict(enumerate(parts)), dict(enumerate(terms)))
        total = functools.reduce(_REDUCTIONS[name], terms)
        result.detach().copy_(total / len(terms) if name == "AVG" else total)
        return _Done()

    def _from_root(self, tensors: Tensors, options: Any) -> dict[int, torch.Tensor]:
        return dict(enumerate(tensors)) if self.rank() == options.rootRank else {}

    def barrier(self, opts: Any = None) -> dist.Work:
        return self._move({}, {})

    def allreduce(self, tensors: Tensors, opts: Any = None) -> dist.Work:  # type: ignore[override]
        for x in tensors:
            self._reduce(x, [x] * self.size(), opts)
        return _Done()

    def reduce_scatter_single_coalesced(
        self, results: Tensors, wholes: Tensors, opts: Any = None
    ) -> dist.Work:
        for result, whole in zip(results, wholes, strict=True):
            self._reduce(result, whole.reshape(self.size(), result.numel()).unbind(), opts)
        return _Done()

    def allgather(self, lists: Sequence[Tensors], own: Tensors, opts: Any = None) -> dist.Work:  # type: ignore[override]
        for parts, x in zip(lists, own, strict=True):
            self._move(dict.fromkeys(self._ranks, x), dict(enumerate(parts)))
        return _Done()

    def all_gather_single_coalesced(
        self, wholes: Tensors, own: Tensors, opts: Any = None
    ) -> dist.Work:
        return self.allgather(
            [x.view(self.size(), x.numel() // self.size()).unbind() for x in wholes], own
        )

    def all_gather_single(self, whole: Any, own: Any, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([whole], [own])

    def reduce_scatter_single(self, result: Any, whole: Any, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([result], [whole], opts)

    def all_to_all_single(
        self, result: Any, own: Any, result_sizes: Any, own_sizes: Any, opts: Any = None
    ) -> dist.Work:
        def split(x: Any, sizes: list[int]) -> dict[int, torch.Tensor]:
            return dict(enumerate(x.split(sizes or [len(x) // self.size()] * self.size())))

        return self._move(split(own, own_sizes), split(result, result_sizes))

    def broadcast(self, tensors: Tensors, opts: Any) -> dist.Work:  # type: ignore[override]
        return self.scatter(tensors, [[tensors[0]] * self.size()], opts)

    def scatter(self, own: Tensors, lists: Sequence[Tensors], opts: Any) -> dist.Work:  # type: ignore[override]
        return self._move(self._from_root(lists[0] if lists else [], opts), {opts.rootRank: own[0]})

    def gather(self, lists: Sequence[Tensors], own: Tensors, opts: Any) -> dist.Work:  # type: ignore[override]
        return self._move({opts.rootRank: own[0]}, self._from_root(lists[0] if lists else [], opts))

    allreduce_coalesced = allreduce
    # PyTorch before 2.13 calls them by these names.
    _allgather_base = all_gather_single  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]


dist.Backend.register_backend(BACKEND, _Group, devices=["cpu", "cuda"])
