"""The simulator's NCCL waits and fails as the real one does, and transfers allow for that."""

import gc
import threading

import numpy as np
import pytest
import torch
from test_simulator_driver import by_value, forks, in_processes, make_stream

from diecast import transfer
from simulator import Fault, Simulator

pytestmark = forks
UINT8, REMOTE_ERROR = 1, 6


def join(rank, pipe, device):
    sim, name = Simulator(devices=2), np.zeros(128, np.uint8)
    sim.use(device)
    if rank == 0:
        sim.call("ncclGetUniqueId", name)
        pipe.send(name)
    return sim, sim.create("ncclCommInitRank", 2, by_value(pipe.recv() if rank else name), rank)


def on_both_ranks(work):
    assert in_processes(lambda pipe: work(0, pipe), lambda pipe: work(1, pipe)) == [0, 0]


def test_two_ranks_cannot_share_a_gpu():
    def work(rank, pipe):
        with pytest.raises(Fault, match=r"^5: .*Duplicate GPU detected"):
            join(rank, pipe, device=0)
        pipe.send(None)
        pipe.recv()

    on_both_ranks(work)


def test_the_first_collective_blocks_and_an_abort_drops_what_was_sent():
    def work(rank, pipe):
        sim, comm = join(rank, pipe, device=rank)
        data, stream = sim.upload(np.full(8, rank, np.uint8)), make_stream(sim)

        def broadcast():
            sim.call("ncclBroadcast", data, data, 8, UINT8, 0, comm, stream)

        if rank == 0:
            first = threading.Thread(target=broadcast)
            first.start()
            first.join(0.2)
            assert first.is_alive()
            pipe.send("blocked")
            first.join()
            sim.synchronize()
            pipe.recv()
            broadcast()
            sim.call("ncclCommAbort", comm)
            pipe.send("aborted")
            return
        pipe.recv()
        broadcast()
        sim.synchronize()
        assert not sim.download(data).any()
        pipe.send("received")
        pipe.recv()
        assert get_async_error(sim, comm) == 0
        broadcast()
        with pytest.raises(Fault, match="NOT_READY"):
            sim.call("cuStreamQuery", stream)
        assert get_async_error(sim, comm) == REMOTE_ERROR

    on_both_ranks(work)


def get_async_error(sim, comm):
    error = np.zeros(1, np.int32)
    sim.call("ncclCommGetAsyncError", comm, error)
    return error[0]


@pytest.fixture
def manifest():
    # A module that an earlier test has dropped may still hold the simulator.
    gc.collect()
    policy = {"version": 1, "rules": []}
    return transfer.Manifest.compile(torch.nn.Linear(2, 2), torch.ones(1, 2), policy=policy)


def test_a_transfer_names_the_processes_that_share_a_gpu(tmp_path, manifest):
    def work(rank, _):
        with pytest.raises(transfer.TransferError, match="sender 0 and receiver 0 are on the same"):
            (transfer.Sender, transfer.Receiver)[rank](
                manifest, transfer.Nccl(tmp_path, simulate=True)
            )

    on_both_ranks(work)


def test_a_receiver_hears_from_nccl_that_its_sender_gave_up(tmp_path, manifest):
    def work(rank, pipe):
        transport = transfer.Nccl(tmp_path, device=rank, simulate=True)
        if rank == 0:
            sender = transfer.Sender(manifest, transport, timeout=3)
            with pytest.raises(transfer.TransferError, match="timed out"):
                sender.send(1, torch.nn.Linear(2, 2))
            pipe.send(None)
            return
        receiver = transfer.Receiver(manifest, transport)
        pipe.recv()
        with pytest.raises(transfer.TransferError, match=r"NCCL reports.*remote process exited"):
            receiver.receive()

    on_both_ranks(work)
