"""Moves a transfer's messages with NIXL, between the host memory of processes on one machine."""

import contextlib
import ctypes
import os
import struct
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from diecast.errors import TransferError
from diecast.transfer._transports import Options, Transport

_SLOT_BYTES = 4 << 20
_FAULT_BYTES = 512
# Where a process's slots are. It comes before its agent's metadata.
_ADDRESS = struct.Struct("<Q")
_SLOT_IS_FREE = b"free"
# The wheel's InfiniBand modules load the system's libnl beside their own, which crashes at exit.
_LOOPBACK = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "UCX_MODULES": "^ib,rdmacm"}

_Call = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p
)
_CALLS = ("connect", "start_sending", "probe", "start_receiving", "has_sent", "has_received")


class _Table(ctypes.Structure):
    """DiecastLinks."""

    _fields_ = (
        ("address", ctypes.c_char_p),
        ("address_bytes", ctypes.c_int64),
        ("longest_message", ctypes.c_int64),
        *((name, _Call) for name in _CALLS),
    )


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """UCX reads these as an agent starts, and would otherwise listen on every interface."""
    before = {key: os.environ[key] for key in _LOOPBACK if key in os.environ}
    os.environ.update(_LOOPBACK)
    try:
        yield
    finally:
        for key in _LOOPBACK:
            del os.environ[key]
        os.environ.update(before)


@dataclass
class _Peer:
    agent: str
    slots: int
    queue: deque[tuple[int, int]] = field(default_factory=deque)
    """The address and size of each message that waits for the peer's slot."""
    is_full: bool = False
    write: Any = None
    arrived: int = -1
    """The size of the peer's message in this process's slot."""


class _Links:
    """A process has a slot in each peer's registered memory, and writes one message at a time.

    It has a slot for each peer to write to, then one for each peer to write from. A receiver's
    peers are the senders, and a sender's are everyone.
    """

    def __init__(self, rank: int, senders: int, size: int) -> None:
        self.rank, self.num_peers = rank, size if rank < senders else senders
        self.peers: dict[int, _Peer] = {}
        self.by_agent: dict[str, _Peer] = {}
        self.memory = ctypes.create_string_buffer(2 * self.num_peers * _SLOT_BYTES)
        self.slots = ctypes.addressof(self.memory)
        with _on_loopback():
            try:
                import nixl_cu13 as nixl
            except ImportError as error:
                raise TransferError(f"cannot load NIXL: {error}; pip install nixl-cu13") from None
            config = nixl.nixl_agent_config(enable_prog_thread=False, backends=["UCX"])
            self.agent: Any = nixl.nixl_agent(f"diecast-{uuid.uuid4().hex}", config)
        self.agent.register_memory([(self.slots, len(self.memory), 0, "")], "DRAM")

    def tabulate(self) -> _Table:
        address = _ADDRESS.pack(self.slots) + self.agent.get_agent_metadata()
        calls = (_Call(_guard(getattr(self, name))) for name in _CALLS)
        return _Table(address, len(address), _SLOT_BYTES, *calls)

    def connect(self, rank: int, data: int, size: int) -> int:
        address = ctypes.string_at(data, size)
        name = self.agent.add_remote_agent(address[_ADDRESS.size :])
        name = name.decode() if isinstance(name, bytes) else name
        self.peers[rank] = self.by_agent[name] = _Peer(name, *_ADDRESS.unpack_from(address))
        return 0

    def start_sending(self, rank: int, data: int, size: int) -> int:
        self.peers[rank].queue.append((data, size))
        return 0

    def probe(self, rank: int, *_: int) -> int:
        self._progress()
        return self.peers[rank].arrived

    def start_receiving(self, rank: int, data: int, size: int) -> int:
        ctypes.memmove(data, self.slots + rank * _SLOT_BYTES, size)
        self.peers[rank].arrived = -1
        self.agent.send_notif(self.peers[rank].agent, _SLOT_IS_FREE)
        return 0

    def has_sent(self, rank: int, *_: int) -> int:
        self._progress()
        return not (self.peers[rank].is_full or self.peers[rank].queue)

    def has_received(self, *_: int) -> int:
        return True

    def _progress(self) -> None:
        for name, notes in self.agent.get_new_notifs().items():
            for note in notes:
                if note == _SLOT_IS_FREE:
                    self.by_agent[name].is_full = False
                else:
                    self.by_agent[name].arrived = int(note)
        for rank, peer in self.peers.items():
            if peer.write and self.agent.check_xfer_state(peer.write) == "DONE":
                peer.write.release()
                peer.write = None
            if peer.queue and not peer.is_full and not peer.write:
                self._write(rank, peer, *peer.queue.popleft())

    def _write(self, rank: int, peer: _Peer, data: int, size: int) -> None:
        source = self.slots + (self.num_peers + rank) * _SLOT_BYTES
        ctypes.memmove(source, data, size)
        ends = (
            self.agent.get_xfer_descs([(address, max(size, 1), 0)], "DRAM")
            for address in (source, peer.slots + self.rank * _SLOT_BYTES)
        )
        peer.write = self.agent.initialize_xfer("WRITE", *ends, peer.agent, b"%d" % size)
        peer.is_full = True
        self.agent.transfer(peer.write)


def _guard(method: Callable[..., int]) -> Callable[[int, int, int, int], int]:
    """An exception cannot cross the library, so its text goes to `fault`."""

    def call(rank: int, data: int, size: int, fault: int) -> int:
        try:
            return method(rank, data, size)
        except BaseException as error:
            text = f"{type(error).__name__}: {error}".encode()[: _FAULT_BYTES - 1]
            ctypes.memmove(fault, text, len(text))
            return 0

    return call


@dataclass(frozen=True)
class Nixl(Transport):
    """NVIDIA's NIXL over TCP on loopback, so all processes are on one machine.

    Attributes:
        folder: Where the processes find each other. No weights are written there.
    """

    folder: str | os.PathLike[str]

    def _configure(self, options: Options, is_sender: bool) -> object:
        rank = options.rank + (0 if is_sender else options.senders)
        table = _Links(rank, options.senders, options.senders + options.receivers).tabulate()
        options.folder, options.links = os.fsencode(self.folder), ctypes.addressof(table)
        return table
