"""Every transport delivers the policy's bytes, and a receiver holds only whole versions."""

import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import diecast
import quantized
import transfer_job
from diecast.transfer import Files, Manifest, Mpi, Receiver, Sender, TransferError
from driver import MPI_AS_ROOT, MPIRUN
from models import small_llama, tokens
from transfer_job import FORMATS, POLICY, PROCESSES, Toy, list_tensors

ON_THIS_MACHINE = [
    "--mca",
    "oob_tcp_if_include",
    "lo",
    "--mca",
    "pml",
    "ob1",
    "--mca",
    "btl",
    "self,vader",
]
UNCHANGED = {"bias", "correction", "counts", "mask", "table"}


@pytest.fixture(scope="module")
def manifest():
    return Manifest.compile(Toy(1), torch.tensor([1, 2]), policy=POLICY)


@pytest.fixture
def ends(manifest, tmp_path):
    """A sender, and a receiver that holds Toy(1) as version 1."""
    sender, receiver = (end(manifest, Files(tmp_path), timeout=0.1) for end in (Sender, Receiver))
    sender.send(1, Toy(1))
    assert receiver.receive() == 1
    return sender, receiver


def run_job(manifest, folder, job, transport):
    manifest.save(folder / "manifest.json")
    launcher = [*MPIRUN, *ON_THIS_MACHINE, "-n", str(PROCESSES)] if transport == "mpi" else []
    subprocess.run(
        [*launcher, sys.executable, transfer_job.__file__, folder, job, transport],
        env={**os.environ, **MPI_AS_ROOT, "GLOO_SOCKET_IFNAME": "lo"},
        timeout=300,
        check=True,
    )


def as_bytes(tensor):
    return tensor.dtype, tensor.shape, tensor.flatten().view(torch.uint8).numpy().tobytes()


def check_version(sent, filled, seed=1):
    """Compares what was read and filled in with what PyTorch makes of each tensor."""
    for name, tensor in list_tensors(Toy(seed)).items():
        data, scales, values = tensor, None, tensor
        if name not in UNCHANGED:
            format = FORMATS.get(name, "bf16")
            data, scales = quantized.encode(tensor, format)
            values = quantized.rounded(tensor, format)
            if format == "mxfp8":
                scales = scales.to(torch.float8_e8m0fnu).view(torch.uint8)
        assert as_bytes(sent[name][0]) == as_bytes(data), name
        assert sent[name][1] is scales or as_bytes(sent[name][1]) == as_bytes(scales), name
        assert as_bytes(filled[name]) == as_bytes(values), name
    assert filled["bias"].argmax() == filled["correction"].argmax() == 1


def check_receiver(receiver, seed=1):
    engine = Toy(0)
    receiver.fill(engine)
    sent = {name: receiver.read(name) for name in receiver.manifest.formats}
    check_version(sent, list_tensors(engine), seed)


@pytest.mark.parametrize("transport", ["files", "mpi", "nccl", "nixl"])
def test_one_to_three_senders_deliver_the_same_bytes(manifest, tmp_path, transport):
    run_job(manifest, tmp_path, "deliver", transport)
    for senders in range(1, PROCESSES):
        for rank in range(senders, PROCESSES):
            check_version(*torch.load(tmp_path / f"{senders}-{rank}.pt"))


def test_a_receiver_of_nixl_outlives_a_flipped_bit_and_a_killed_sender(manifest, tmp_path):
    run_job(manifest, tmp_path, "fail", "nixl")
    (first, flipped, third, killed), weight = torch.load(tmp_path / "outcome.pt")
    assert (first, third) == ("received 1", "received 3")
    assert re.search(r"from sender 1 does not match its checksum; keeping version 1$", flipped)
    assert re.search(r"^cannot receive version 4: .*sender 1.*; keeping version 3$", killed)
    assert torch.equal(weight, Toy(3).layers[1].down.weight.half())
    assert "version 2: receiver 0 refused it: " in (tmp_path / "refusal").read_text()


def test_fsdp2_sends_its_masters_and_not_what_it_has_gathered(manifest, tmp_path):
    run_job(manifest, tmp_path, "shard", "files")
    receiver = Receiver(manifest, Files(tmp_path / f"{PROCESSES}-senders"), senders=PROCESSES)
    receiver.receive()
    check_receiver(receiver)


def test_a_llama_that_diecast_trains_reaches_a_bf16_engine(tmp_path):
    model, inputs = small_llama(tied=True), tokens(1, 4)
    inputs["labels"] = inputs["input_ids"].clone()
    model.model.norm.weight.requires_grad = False
    manifest = Manifest.compile(model, (), inputs)
    trainer = diecast.compile(model, (), inputs, train=True)
    for parameter in trainer.parameters():
        parameter += 0.5
    Sender(manifest, Files(tmp_path)).send(1, model, trainer)

    engine, receiver = small_llama(tied=True).bfloat16(), Receiver(manifest, Files(tmp_path))
    receiver.receive()
    receiver.fill(dict(engine.named_parameters()))
    for name, parameter in model.named_parameters():
        trained = parameter + 0.5 * parameter.requires_grad
        assert torch.equal(engine.get_parameter(name), trained.bfloat16()), name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": None}, "no sender was given 'mask'; a state_dict omits"),
        ({"gains": torch.ones(())}, "no tensor 'gains'; the nearest is 'gain'"),
        ({"bias": torch.ones(1)}, "the 2 rows of 'bias' between them, found 1"),
        ({"table": torch.ones(1000, 1100)}, r"'table' to be \[1100, 1000\]"),
        ({"counts": torch.ones(5)}, "'counts' to be int64, found fp32"),
        ({"bias": torch.ones(2, device="meta")}, "a dense tensor with data for 'bias'"),
    ],
)
def test_wrong_weights_are_refused_and_the_next_version_arrives(ends, change, message):
    sender, receiver = ends
    weights = {n: x for n, x in {**list_tensors(Toy(2)), **change}.items() if x is not None}
    with pytest.raises(TransferError, match=message):
        sender.send(2, weights)
    with pytest.raises(TransferError, match="keeping version 1"):
        receiver.receive()
    sender.send(3, Toy(3))
    assert receiver.receive() == 3
    check_receiver(receiver, 3)


def test_fill_writes_nothing_if_it_would_narrow_a_tensor(ends):
    engine = Toy(0).bfloat16()
    before = list(map(as_bytes, list_tensors(engine).values()))
    with pytest.raises(TransferError, match=r"'bias' was sent as fp32, and cannot .* as bf16"):
        ends[1].fill(engine)
    assert list(map(as_bytes, list_tensors(engine).values())) == before


def test_wrapped_names_and_strided_tensors_serve_at_both_ends(ends):
    sender, receiver = ends
    model = Toy(2)
    model.table = model.table.t().contiguous().t()
    sender.send(2, {f"_orig_mod.{name}": x for name, x in list_tensors(model).items()})
    receiver.receive()
    columns = torch.zeros(1000, 1100, dtype=torch.float64)
    assert receiver.fill({"table": columns.t()}) == 2
    assert torch.equal(columns.t(), model.table.double())


def test_what_a_cast_turns_to_zero_is_a_warning(ends):
    model = Toy(2)
    model.layers[1].down.weight[:20] = 1e-10
    with pytest.warns(diecast.DiecastWarning, match=r"layers\.1\.down\.weight.*\[underflow\]"):
        ends[0].send(2, model)


def test_fill_leaves_no_part_of_a_module_stale(ends):
    receiver, engine = ends[1], Toy(0)
    with pytest.raises(TransferError, match="expected tensors to fill, found none"):
        receiver.fill({})
    engine.layers[1].up.bias = None
    with pytest.raises(TransferError, match=r"has no tensor 'layers\.1\.up\.bias'"):
        receiver.fill(engine)
    engine.layers[1] = diecast.compile(engine.layers[1], torch.ones(1, 40))
    with pytest.raises(TransferError, match=r"has no tensor 'layers\.1\.up\.bias'"):
        receiver.fill(engine)
    assert torch.equal(engine.table, Toy(0).table)
    del engine.layers[1]
    receiver.fill(engine)
    assert torch.equal(engine.table, Toy(1).table)


def test_ties_must_be_those_of_the_manifest(ends):
    (sender, receiver), model = ends, Toy(2)
    model.layers[1].up.bias = model.layers[0].up.bias
    with pytest.raises(TransferError, match="are one tensor here, but were sent with different"):
        receiver.fill(model)
    head = {"head.weight": torch.ones(5, 40)}
    with pytest.raises(TransferError, match="are one tensor in the manifest, but differ"):
        sender.send(2, list_tensors(Toy(2)) | head)
    sender.send(3, model, head)
    assert receiver.receive() == receiver.fill(model) == 3
    assert torch.equal(model.embed.weight, head["head.weight"])


def test_a_receiver_with_another_manifest_takes_nothing(manifest, ends, tmp_path):
    other = Manifest(manifest.text.replace('"fp16"', '"bf16"'))
    receiver = Receiver(pickle.loads(pickle.dumps(other)), Files(tmp_path))
    with pytest.raises(TransferError, match="sender 0 and receiver 0 have different manifests"):
        receiver.receive()
    assert receiver.version is None
    with pytest.raises(TransferError, match="no version has been received"):
        receiver.fill(Toy(0))


def test_senders_must_agree_on_the_version(manifest, tmp_path):
    def send(rank):
        with pytest.raises(TransferError, match="version 2"):
            Sender(manifest, Files(tmp_path), rank=rank, senders=2).send(rank + 1, Toy(1))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, range(2)))
    with pytest.raises(TransferError, match="sender 0 has version 1, and sender 1 version 2"):
        Receiver(manifest, Files(tmp_path), senders=2, timeout=0.01).receive()


def test_bad_arguments_are_named(manifest, tmp_path):
    with pytest.raises(TransferError, match="a sender's rank from 0 to 1, found 2"):
        Sender(manifest, Files(tmp_path), rank=2, senders=2)
    with pytest.raises(TransferError, match="expected Files, Mpi, Nccl or Nixl"):
        Sender(manifest, tmp_path)
    with pytest.raises(TransferError, match="processes that Open MPI's mpirun started"):
        Receiver(manifest, Mpi())
    with pytest.raises(TransferError, match="found version 2; upgrade Diecast"):
        Manifest('{"diecast_manifest": 2}')
    with Sender(manifest, Files(tmp_path)) as sender:
        pass
    with pytest.raises(TransferError, match="this sender is closed"):
        sender.send(1, {})
