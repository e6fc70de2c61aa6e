"""The compiled form of a transformers decoder that keeps a KV cache."""

import copy
import ctypes
from collections.abc import Mapping
from typing import Any

import torch

from diecast import _native
from diecast._interface import Interface, find_tokens
from diecast._module import CompiledModule
from diecast._session import Session
from diecast.compiled.simulated import SimulatedGpu
from diecast.errors import RunError

_FIRST_CAPACITY = 256


def _list_dtypes(examples: Mapping[str, torch.Tensor]) -> str:
    """One string, since every call compares a cache's with the model's."""
    return repr({name: x.dtype for name, x in examples.items()})


class KVCache:
    """The keys and values of the positions so far. A call that is given it adds its own."""

    _simulated: SimulatedGpu | None = None
    """The device that has adopted the buffers, if one has."""
    _stream: torch.cuda.Stream | None = None
    """The stream of the latest work on the buffers, if they are on a GPU."""

    def __init__(self, examples: Mapping[str, torch.Tensor], batch: int) -> None:
        self._length = 0
        self._dtypes = _list_dtypes(examples)
        # Positions come first, so that the filled part of a larger buffer is a dense tensor.
        self._buffers = {name: x.new_empty(0, batch, *x.shape[2:]) for name, x in examples.items()}
        self._described: ctypes.Array[_native.Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._take_turn()
        return {**vars(self), "_described": None, "_simulated": None, "_stream": None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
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
        self._length = len(range(self._length)[:length])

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


class CompiledDecoder(CompiledModule):
    def __init__(
        self, session: Session, interface: Interface, examples: Mapping[str, torch.Tensor]
    ) -> None:
        super().__init__(session, interface)
        self._examples = examples
        self._dtypes = _list_dtypes(examples)
        self._simulated = SimulatedGpu.find(session.stats())

    def _check_cache(self, cache: object) -> KVCache:
        if not isinstance(cache, KVCache):
            raise RunError(
                "expected past_key_values from an earlier call of a compiled model, found a "
                f"{type(cache).__name__}; leave it out of the first call"
            )
        if cache._dtypes != self._dtypes:
            raise RunError("expected past_key_values from this model, found another's")
        return cache

    def forward(self, *args: Any, past_key_values: object = None, **kwargs: Any) -> Any:
        state = self._diecast
        inputs = state.interface.inputs(args, kwargs)
        tokens = inputs[name := find_tokens(inputs) or ""]
        if tokens.dim() < 2:
            raise RunError(f"expected a batch and a length in '{name}', found {[*tokens.shape]}")
        batch, new = tokens.shape[:2]
        if past_key_values is None:
            cache = KVCache(self._examples, batch)
        else:
            cache = self._check_cache(past_key_values)
        with state.lock:
            session = state.session
            dense = {name: session.as_dense(name, x) for name, x in inputs.items()}
            simulated = None if session.device else self._simulated
            states = cache._describe(cache._length + new, session.device, simulated)
            result = state.interface.result(session.run(dense, states, self._is_on_device(inputs)))
            result = type(result)(**result, past_key_values=cache)
            cache._length += new
        return result
