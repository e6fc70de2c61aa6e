"""Lends the runtime the collectives of a process group."""

import ctypes
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int64, c_void_p
from typing import Any

import torch
import torch.distributed as dist

from diecast.ranks.job import Piece

_Gather = CFUNCTYPE(None, c_void_p, c_int64, c_void_p, c_int64, c_void_p)
_Exchange = CFUNCTYPE(None, c_void_p, c_int64, POINTER(Piece), c_int64, POINTER(Piece), c_int64)
_Reduce = CFUNCTYPE(None, c_void_p, c_int64, c_void_p, c_int64)
_Wait = CFUNCTYPE(None, c_void_p, c_int64, POINTER(c_char_p))


class _Table(ctypes.Structure):
    """DiecastCollectives."""

    _fields_ = (
        ("rank", c_int64),
        ("size", c_int64),
        ("context", c_void_p),
        ("start_gather", _Gather),
        ("start_exchange", _Exchange),
        ("start_max", _Reduce),
        ("start_sum", _Reduce),
        ("wait", _Wait),
    )


def _view(address: int, count: int, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    memory = (ctypes.c_byte * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype)


class Collectives:
    """One session's. It must outlive the session, and `cancel` must come before that ends."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group, self._fault = group, b""
        self._pending: dict[int, list[Any] | BaseException] = {}
        self.table = _Table(
            group.rank(),
            group.size(),
            None,
            _Gather(self._starting(self._gather)),
            _Exchange(self._starting(self._exchange_pieces)),
            _Reduce(self._starting(self._reducing(torch.float32, dist.ReduceOp.MAX))),
            _Reduce(self._starting(self._reducing(torch.int64, dist.ReduceOp.SUM))),
            _Wait(self._wait),
        )

    def cancel(self) -> None:
        """gloo stops using a transfer's memory once its handle has gone."""
        self._pending.clear()

    def _starting(self, start: Callable[..., list[Any]]) -> Callable[..., None]:
        """An exception cannot pass through the runtime, so it is kept for the wait."""

        def callback(_: object, ticket: int, *arguments: Any) -> None:
            try:
                self._pending[ticket] = start(*arguments)
            except BaseException as error:
                self._pending[ticket] = error

        return callback

    def _gather(self, own: int, size: int, whole: int) -> list[Any]:
        """gloo's own all-gather would copy everything once more."""
        if not size:
            return []
        rank = self._group.rank()
        ctypes.memmove(whole + rank * size, own, size)
        others = [other for other in range(self._group.size()) if other != rank]
        return self._exchange(
            (Piece(other, own, size) for other in others),
            (Piece(other, whole + other * size, size) for other in others),
        )

    def _exchange_pieces(self, sends: Any, count: int, receives: Any, expected: int) -> list[Any]:
        return self._exchange(sends[:count], receives[:expected])

    def _exchange(self, sends: Iterable[Piece], receives: Iterable[Piece]) -> list[Any]:
        """Between two ranks, gloo matches messages of one tag in their order."""
        started = [self._group.recv([_view(p.data, p.bytes)], p.rank, 0) for p in receives]
        return started + [self._group.send([_view(p.data, p.bytes)], p.rank, 0) for p in sends]

    def _reducing(self, dtype: torch.dtype, op: Any) -> Callable[[int, int], list[Any]]:
        return lambda values, count: [
            dist.all_reduce(_view(values, count, dtype), op, self._group, async_op=True)
        ]

    def _wait(self, _: object, ticket: int, fault: Any) -> None:
        try:
            started = self._pending.pop(ticket)
            if isinstance(started, BaseException):
                raise started
            for work in started:
                work.wait()
            fault[0] = None
        except BaseException as error:
            self.cancel()
            fault[0] = self._fault = _describe(error).encode(errors="replace")


def _describe(error: BaseException) -> str:
    if not isinstance(error, RuntimeError):
        return f"a wait for the other ranks was stopped by {error!r}"
    return (
        "cannot reach another rank, which has failed, has made fewer calls, or has taken longer "
        f"than DIECAST_TIMEOUT allows: {error}"
    )
