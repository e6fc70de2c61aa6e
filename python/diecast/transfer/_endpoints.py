"""The two ends of a transfer."""

import ctypes
import operator
import time
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch

from diecast import _native
from diecast.errors import DiecastWarning, TransferError
from diecast.transfer._compiled import list_updates
from diecast.transfer._manifest import Manifest
from diecast.transfer._shards import (
    Shard,
    Weights,
    check_filled_whole,
    describe,
    find_shards,
    list_parts,
)
from diecast.transfer._transports import Options, Transport

_pointer, _integer, _seconds = ctypes.c_void_p, ctypes.c_int64, ctypes.c_double


def _declare(name: str, *parameters: Any) -> Callable[..., None]:
    return _native.fallible(f"diecast{name}", _pointer, *parameters, raises=TransferError)


_send = _declare("SenderSend", _integer, _pointer, _pointer, _integer)
_get_warnings = _native.function("diecastSenderGetWarnings", ctypes.c_char_p, _pointer)
_poll = _declare("ReceiverPoll", _seconds, _pointer)
_receive = _declare("ReceiverReceive", _seconds, _pointer)
_get_version = _native.function("diecastReceiverGetVersion", _integer, _pointer)
_fill = _declare("ReceiverFill", _pointer, _pointer, _integer, _pointer)
_read = _declare("ReceiverRead", ctypes.c_char_p, _pointer, _pointer)

# Python sees Ctrl-C only between calls of the library.
_LONGEST_POLL = 0.2


class _Handle:
    """Lives for as long as a call uses it, even if another thread closes its owner."""

    def __init__(self, kind: str, manifest: Manifest, options: Options, kept: object) -> None:
        self._as_parameter_, self.kept = ctypes.c_void_p(), kept
        self.destroy = _native.function(f"diecast{kind}Destroy", None, _pointer)
        create = _declare(f"{kind}Create", _pointer, _pointer)
        create(manifest._handle, ctypes.byref(options), ctypes.byref(self._as_parameter_))

    def __del__(self) -> None:
        if self._as_parameter_:
            self.destroy(self._as_parameter_)


class _Endpoint:
    _KIND: ClassVar[str]

    def __init__(
        self,
        manifest: Manifest,
        transport: Transport,
        *,
        rank: int = 0,
        senders: int = 1,
        receivers: int = 1,
        timeout: float = 600,
    ) -> None:
        """Except with `Files`, waits until every sender and receiver has been made.

        Args:
            manifest: The same for all.
            transport: `Files`, `Mpi`, `Nccl` or `Nixl`.
            rank: This process's number among the senders, or among the receivers.
            senders: How many there are.
            receivers: Likewise; `Files` does not need it.
            timeout: The most seconds that one wait for another process takes.
        """
        if not isinstance(manifest, Manifest):
            raise TransferError(f"expected a Manifest, found {manifest!r}; see Manifest.load")
        if not isinstance(transport, Transport):
            raise TransferError(f"expected Files, Mpi, Nccl or Nixl, found {transport!r}")
        self.manifest, self.timeout = manifest, timeout
        options = Options(None, None, senders, receivers, rank, timeout, torch.get_num_threads())
        kept = transport._configure(options, self._KIND == "Sender")
        self._open: _Handle | None = _Handle(self._KIND, manifest, options, kept)

    @property
    def _handle(self) -> _Handle:
        if (handle := self._open) is None:
            raise TransferError(f"this {self._KIND.lower()} is closed; make a new one")
        return handle

    def close(self) -> None:
        """Frees its memory and connections."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sender(_Endpoint):
    """One of a trainer's ranks."""

    _KIND = "Sender"

    def send(self, version: int, *weights: Weights) -> None:
        """Casts this rank's rows to their wire formats, and sends them. Every sender calls it.

        Args:
            version: Any number from 0, such as the step, and the same on every sender.
            weights: Modules or dicts of tensors; for one name the last counts. A tensor is whole,
                a DTensor that is sharded by rows, or rows that follow those of the ranks before.

        Raises:
            TransferError: If the senders do not hold every tensor of the manifest between them,
                hold another, or cannot reach a process. No receiver then switches to an incomplete
                version. Except with `Files`, also if a receiver refuses the version.
        """
        handle = self._handle
        shards = find_shards(weights, self.manifest, merges_adapters=True)
        dense = {n: _native.as_dense(s.tensor) for n, s in shards.items()}
        _send(handle, operator.index(version), *describe(shards, dense))
        for message in _get_warnings(handle).decode().splitlines():
            warnings.warn(message, DiecastWarning, stacklevel=2)


class Receiver(_Endpoint):
    """An inference process. One thread may receive while others fill or read."""

    _KIND = "Receiver"

    @property
    def version(self) -> int | None:
        """The last one that arrived whole, which `fill` and `read` give."""
        version: int = _get_version(self._handle)
        return None if version < 0 else version

    def poll(self, seconds: float = 0) -> bool:
        """Whether a new version is there, or has begun to arrive, within `seconds`."""
        deadline, is_there = time.monotonic() + seconds, ctypes.c_bool()
        while True:
            _poll(self._handle, min(seconds, _LONGEST_POLL), ctypes.byref(is_there))
            seconds = deadline - time.monotonic()
            if is_there or seconds <= 0:
                return is_there.value

    def receive(self) -> int:
        """Waits for a new version, checks all of it, switches to it, and returns its number.

        Raises:
            TransferError: If none comes in time, or it is incomplete or damaged. The receiver
                keeps the version that it had.
        """
        self.poll(self.timeout)
        version = _integer()
        _receive(self._handle, 0, ctypes.byref(version))
        return version.value

    def fill(self, weights: Weights) -> int:
        """Decodes the current version into a module or a dict of tensors, and returns its number.

        A compiled module, alone or as a part, encodes the values under its own policy.

        Raises:
            TransferError: If there is no tensor, or one is not in the manifest, has another
                shape, or has a dtype that would change the values of an unscaled format, or if a
                module would keep some old weights. Nothing is written.
        """
        updates = list_updates(list_parts(weights), self.manifest)
        shards = find_shards([weights, *(update.tensors for update in updates)], self.manifest)
        self._check_ties(shards)
        if isinstance(weights, torch.nn.Module) and shards.keys() <= self.manifest.formats.keys():
            check_filled_whole(weights, shards, self.manifest)
        dense = {name: _stand_in(shard.tensor) for name, shard in shards.items()}
        if updates:
            # A compiled module may still refuse its values, and then the others must stay too.
            staged = {name for update in updates for name in update.tensors}
            dense |= {n: torch.empty_like(x) for n, x in dense.items() if n not in staged}
        version = _integer()
        _fill(self._handle, *describe(shards, dense), ctypes.byref(version))
        for update in updates:
            update.apply()
        # This mode allows writing to inference tensors too.
        with torch.inference_mode():
            for name, shard in shards.items():
                if dense[name] is shard.tensor:
                    torch.autograd.graph.increment_version(shard.tensor)
                else:
                    shard.tensor.copy_(dense[name])
        return version.value

    def read(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        """A copy of a tensor as it was sent, and of its scales: fp32, or uint8 in MXFP8."""
        data, scales = self.manifest._allocate(name)
        address = None if scales is None else scales.data_ptr()
        _read(self._handle, name.encode(), data.data_ptr(), address)
        return data, scales

    def _check_ties(self, shards: dict[str, Shard]) -> None:
        """Memory that has two names can take only one value."""
        names: dict[object, str] = {}
        for name, shard in shards.items():
            # An empty tensor has no address, and nor has a subclass that wraps others.
            if not shard.tensor.data_ptr() or name not in self.manifest.formats:
                continue
            first = names.setdefault((shard.tensor.device, shard.tensor.data_ptr()), name)
            if self.manifest._tensors[first] is not self.manifest._tensors[name] and not all(
                map(_have_same_bytes, self.read(first), self.read(name))
            ):
                raise TransferError(
                    f"'{first}' and '{name}' are one tensor here, but were sent with different "
                    "values; untie them"
                )


def _have_same_bytes(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    if a is None or b is None:
        return a is b
    return torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, unless the library cannot write to it where it lies."""
    if _native.is_dense(tensor):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
