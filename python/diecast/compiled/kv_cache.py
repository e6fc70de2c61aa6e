"""The keys and values that a compiled decoder keeps between calls."""

import copy
import ctypes
from collections.abc import Mapping
from typing import Any

import torch

from diecast import _native
from diecast.compiled.simulated import SimulatedGpu
from diecast.errors import RunError

_FIRST_CAPACITY = 256


def list_dtypes(examples: Mapping[str, torch.Tensor]) -> str:
    """One string, since every call compares a cache's with the model's."""
    return repr({name: x.dtype for name, x in examples.items()})


class KVCache:
    """The keys and values of the positions so far. A call that is given it adds its own."""

    # A slot, since it alone differs between a cache and its view for `generate`.
    __slots__ = ("__dict__", "__weakref__", "_crops_to_zero")

    is_compileable = False
    """Keeps transformers from giving the model to `torch.compile`."""
    _simulated: SimulatedGpu | None = None
    """The device that has adopted the buffers, if one has."""
    _stream: torch.cuda.Stream | None = None
    """The stream of the latest work on the buffers, if they are on a GPU."""

    def __init__(self, examples: Mapping[str, torch.Tensor], batch: int) -> None:
        self._length, self._crops_to_zero = 0, True
        self._dtypes = list_dtypes(examples)
        # Positions come first, so that the filled part of a larger buffer is a dense tensor.
        self._buffers = {name: x.new_empty(0, batch, *x.shape[2:]) for name, x in examples.items()}
        self._described: ctypes.Array[_native.Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._take_turn()
        fresh = {"_described": None, "_simulated": None, "_stream": None}
        return {**vars(self), **fresh, "_crops_to_zero": self._crops_to_zero}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._take_turn()

    def _take_turn(self) -> None:
        """Orders the current stream after earlier work on the buffers, which users cannot reach."""
        first = next(iter(self._buffers.values()))
        stream = torch.cuda.current_stream(first.device) if first.is_cuda else None
        if stream is not None and self._stream is not None and stream != self._stream:
            stream.wait_stream(self._stream)
            for buffer in self._buffers.values():
                buffer.record_stream(stream)
        self._stream = stream

    def __copy__(self) -> "KVCache":
        """Two caches with the same buffers would overwrite each other's positions."""
        return copy.deepcopy(self)

    def get_seq_length(self) -> int:
        return self._length

    def crop(self, length: int) -> None:
        """Keeps the first `length` positions, or if that is negative, drops that many."""
        if length or self._crops_to_zero:
            self._length = len(range(self._length)[:length])

    def reorder_cache(self, rows: torch.Tensor) -> None:
        """Gives each row of the batch the positions of the row that `rows` names, as for beams."""
        self._take_turn()
        first = next(iter(self._buffers.values()))
        if rows.shape != first.shape[1:2]:
            raise RunError(f"expected {first.shape[1]} rows to reorder, found {[*rows.shape]}")
        rows = rows.to(first.device)
        for buffer in self._buffers.values():
            filled = buffer[: self._length]
            filled.copy_(filled.index_select(1, rows))

    def for_generate(self) -> "KVCache":
        """The same cache, but as in transformers, `crop(0)` drops no position."""
        view = object.__new__(type(self))
        view.__dict__, view._crops_to_zero = self.__dict__, False
        return view

    def activate_past_recording(self) -> None:
        """transformers asks that `crop` can undo a call. It always can: nothing is overwritten."""

    def _describe(
        self, length: int, device: torch.device | None, simulated: SimulatedGpu | None
    ) -> "ctypes.Array[_native.Tensor]":
        """The first `length` positions, for which it makes room on either GPU or else the CPU."""
        self._take_turn()
        # The last buffer is replaced last, so a growth that was interrupted is taken up again.
        last = next(reversed(self._buffers.values()))
        moves = last.device != device if device else not last.is_cpu
        if length > len(last) or moves or self._simulated not in (None, simulated):
            self._described = None
            capacity = max(_FIRST_CAPACITY, length + length // 2)
            for name, old in self._buffers.items():
                with torch.inference_mode(False):
                    new = old.new_empty(capacity, *old.shape[1:], device=device or "cpu")
                new[: self._length] = old[: self._length]
                self._buffers[name] = new
            self._take_turn()
        if self._simulated is not simulated:
            self._described, self._simulated = None, simulated
        if self._described is None and simulated:
            self._described = simulated.describe(self._buffers)
        elif self._described is None:
            self._described = _native.describe(self._buffers, device)
        for state in self._described:
            state.shape[0] = length
        return self._described
