"""Sends versions of a model's weights from a trainer's ranks to inference processes."""

from diecast.errors import TransferError
from diecast.transfer._endpoints import Receiver, Sender
from diecast.transfer._manifest import Manifest
from diecast.transfer._nixl import Nixl
from diecast.transfer._transports import Files, Mpi, Nccl

__all__ = ["Files", "Manifest", "Mpi", "Nccl", "Nixl", "Receiver", "Sender", "TransferError"]
