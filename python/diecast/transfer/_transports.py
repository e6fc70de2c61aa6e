"""The ways in which weights can travel."""

import ctypes
import os
from dataclasses import dataclass


class Options(ctypes.Structure):
    """DiecastTransferOptions."""

    _fields_ = (
        ("transport", ctypes.c_char_p),
        ("folder", ctypes.c_char_p),
        ("senders", ctypes.c_int64),
        ("receivers", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("timeout", ctypes.c_double),
        ("threads", ctypes.c_int64),
        ("device", ctypes.c_int32),
        ("simulate", ctypes.c_bool),
        ("links", ctypes.c_void_p),
    )


class Transport:
    def _configure(self, options: Options, is_sender: bool) -> object:
        """Sets its own options, and returns what must live as long as the sender or receiver."""
        raise NotImplementedError


@dataclass(frozen=True)
class Files(Transport):
    """A folder that all processes can reach.

    Senders do not wait for receivers, of which any number may come and go. A receiver gets the
    newest version. The folder keeps that one and the one before.
    """

    folder: str | os.PathLike[str]

    def _configure(self, options: Options, is_sender: bool) -> None:
        options.transport, options.folder = b"files", os.fsencode(self.folder)


@dataclass(frozen=True)
class Mpi(Transport):
    """The processes of one Open MPI job: first the senders, and then the receivers."""

    def _configure(self, options: Options, is_sender: bool) -> None:
        options.transport = b"mpi"


@dataclass(frozen=True)
class Nccl(Transport):
    """NCCL's broadcast, with a GPU for each process.

    Attributes:
        folder: Where the processes find each other. No weights are written there.
        device: This process's GPU, as in `cuda:0`.
        simulate: Use the simulator's NCCL, which needs no GPU.
    """

    folder: str | os.PathLike[str]
    device: int = 0
    simulate: bool = False

    def _configure(self, options: Options, is_sender: bool) -> None:
        options.transport, options.folder = b"nccl", os.fsencode(self.folder)
        options.device, options.simulate = self.device, self.simulate
