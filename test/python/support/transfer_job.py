"""A model with every kind of tensor, and the processes that send and receive it.

Usage: transfer_job.py FOLDER deliver|fail|shard TRANSPORT. FOLDER holds manifest.json.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import torch

from diecast import transfer

PROCESSES = 4
FORMATS = {
    "embed.weight": "fp8_e4m3:channel",
    "layers.0.up.weight": "fp8_e4m3:block",
    "layers.0.down.weight": "fp8_e5m2:tensor",
    "layers.1.up.weight": "mxfp8",
    "layers.1.down.weight": "fp16",
}
POLICY = {
    "version": 1,
    "rules": [
        {"name": "bias", "storage": "fp32"},
        *({"name": name, "wire": format} for name, format in FORMATS.items()),
    ],
}


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(40, 301), torch.nn.Linear(301, 40)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Toy(torch.nn.Module):
    """In bf16 both of its router biases would be [7, 7], and expert 0 would win."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.head = torch.nn.Embedding(5, 40), torch.nn.Linear(40, 5, bias=False)
        self.head.weight = self.embed.weight
        self.layers = torch.nn.Sequential(Block(), Block())
        self.gain = torch.nn.Parameter(torch.randn(()))
        self.bias = torch.nn.Parameter(torch.tensor([7.0, 7.01]) * seed)
        self.register_buffer("correction", torch.tensor([7.0, 7.01]) * seed)
        self.register_buffer("counts", torch.arange(5) + 2**53 * seed)
        self.register_buffer("mask", torch.rand(7, 3) < 0.5, persistent=False)
        # It is longer than one of NIXL's messages.
        self.register_buffer("table", torch.randn(1100, 1000))

    def forward(self, ids):
        logits = self.head(self.layers(self.embed(ids))) * self.gain
        return logits, self.bias + self.correction


def list_tensors(module):
    return {name: x.detach() for name, x in (*module.named_parameters(), *module.named_buffers())}


def _take_rows(module, rank, senders):
    """Parameters are split as FSDP2 splits them, and buffers are replicated."""
    tensors = list_tensors(module)
    for name, parameter in module.named_parameters():
        if parameter.dim():
            rows = -(-len(parameter) // senders)
            tensors[name] = tensors[name][rank * rows : (rank + 1) * rows]
    return tensors


def _join(folder, name, rank, senders, size, timeout):
    place = folder / f"{senders}-senders"
    transport = {
        "files": transfer.Files(place),
        "mpi": transfer.Mpi(),
        "nccl": transfer.Nccl(place, device=rank, simulate=True),
        "nixl": transfer.Nixl(place),
    }[name]
    manifest = transfer.Manifest.load(folder / "manifest.json")
    party = {"senders": senders, "receivers": size - senders, "timeout": timeout}
    if rank < senders:
        return transfer.Sender(manifest, transport, rank=rank, **party)
    return transfer.Receiver(manifest, transport, rank=rank - senders, **party)


def deliver(folder, name, rank):
    """One sender and three receivers, then two and two, then three and one."""
    for senders in range(1, PROCESSES):
        with _join(folder, name, rank, senders, PROCESSES, timeout=120) as end:
            if rank < senders:
                end.send(senders, _take_rows(Toy(1), rank, senders))
                continue
            engine = Toy(0)
            assert end.receive() == end.fill(engine) == senders
            sent = {name: end.read(name) for name in end.manifest.formats}
            torch.save((sent, list_tensors(engine)), folder / f"{senders}-{rank}.pt")


def fail(folder, name, rank):
    """Sender 1 flips a bit of version 2 on its way into NIXL, and dies during version 4."""
    end, notes = _join(folder, name, rank, PROCESSES - 1, PROCESSES, timeout=10), []
    write = transfer._nixl._Links._write

    def strike(links, to, peer, data, size):
        if to == PROCESSES - 1 and size > 10_000:
            if version == 2:
                ctypes.c_uint8.from_address(data).value ^= 1
            if version == 4:
                os.kill(os.getpid(), signal.SIGKILL)
        write(links, to, peer, data, size)

    for version in range(1, 5):
        try:
            if isinstance(end, transfer.Receiver):
                notes.append(f"received {end.receive()}")
                continue
            with mock.patch.object(transfer._nixl._Links, "_write", strike if rank == 1 else write):
                end.send(version, _take_rows(Toy(version), rank, PROCESSES - 1))
        except transfer.TransferError as error:
            notes.append(str(error))
    if isinstance(end, transfer.Receiver):
        torch.save((notes, end.read("layers.1.down.weight")[0]), folder / "outcome.pt")
    elif rank == 0:
        (folder / "refusal").write_text(notes[0])


def shard(folder, name, rank):
    """FSDP2 holds the model, and has just gathered it in bf16."""
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", store, world_size=PROCESSES, rank=rank)
    model, fsdp = Toy(1), torch.distributed.fsdp
    for part in (*model.layers, model):
        policy = fsdp.MixedPrecisionPolicy(torch.bfloat16)
        fsdp.fully_shard(part, mp_policy=policy, ignored_params={model.gain})
    model(torch.tensor([1, 2]))
    _join(folder, name, rank, PROCESSES, PROCESSES + 1, timeout=120).send(1, model)
    torch.distributed.destroy_process_group()


def main(folder, job, name):
    torch.set_num_threads(1)
    work = {"deliver": deliver, "fail": fail, "shard": shard}[job]
    if name == "mpi":
        work(Path(folder), name, int(os.environ["OMPI_COMM_WORLD_RANK"]))
        return
    if work is shard:
        __import__("torch.distributed.fsdp")
    # Forking spares each process the import of PyTorch. Only rank 0 exits as a program does.
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work, args=(Path(folder), name, r)) for r in range(1, PROCESSES)]
    for process in ranks:
        process.start()
    work(Path(folder), name, 0)
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode not in (0, -signal.SIGKILL) for process in ranks))


if __name__ == "__main__":
    main(*sys.argv[1:])
