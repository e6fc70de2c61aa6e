"""Masters, gradients and their encoding stay on the simulated GPU, with the host's bits."""

import functools
import gc
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

import diecast
import quantized
from diecast import _session
from diecast.ranks.layout import gather_whole
from driver import MPIRUN, script_environment
from simulated_tensors import SimulatedCuda

# Each matrix is [out, in] but `columns`. On two ranks its scales span the ranks, as `whole`'s does.
MATRICES = {
    "whole": ((64, 40), "fp8_e4m3:tensor"),
    "mx": ((40, 64), "mxfp8"),
    "columns": ((40, 48), "fp8_e4m3:channel"),
    "blocks": ((130, 48), "fp8_e4m3:block"),
    "rows": ((9, 130), "fp8_e5m2:channel"),
}
RULES = [
    *(
        {"name": name, "gather": gather, "compute": "fp32"}
        for name, (_, gather) in MATRICES.items()
    ),
    {"name": "narrow", "storage": "bf16", "reduce": "bf16", "compute": "fp32"},
    {"name": "one_row", "gather": "fp16", "reduce": "fp16", "compute": "fp32"},
]
EXACT = {"rtol": 0, "atol": 0}

pytestmark = pytest.mark.filterwarnings("ignore:.*narrow-gather")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        values = {name: quantized.uneven(*MATRICES[name][0], octaves=1) / 4 for name in MATRICES}
        values |= {"narrow": torch.randn(9).bfloat16().float(), "one_row": torch.randn(1, 9)}
        for name, value in {**values, "scalar": torch.tensor(0.7)}.items():
            self.register_parameter(name, torch.nn.Parameter(value))

    def multiply(self, x, name):
        weight = getattr(self, name)
        return x @ weight if name == "columns" else torch.nn.functional.linear(x, weight)

    def forward(self, x):
        for name in MATRICES:
            x = self.multiply(x, name).tanh()
        return x * self.narrow * self.scalar + self.one_row


class Reference(Net):
    """PyTorch's, with the gathered values. MXFP8 is made again, by columns, for dX."""

    def __init__(self, weights):
        super().__init__()
        self.load_state_dict(weights)
        self.one_row.data = self.one_row.data.half().float()

    def multiply(self, x, name):
        weight, gather = getattr(self, name), MATRICES[name][1]
        weight = weight.T if name == "columns" else weight
        forward = quantized.rounded(weight, gather)
        backward = quantized.rounded(weight, gather, -1 - (gather == "mxfp8"))
        still = x.detach()
        return still @ (forward + (weight - weight.detach())).T + (x - still) @ backward.T


def batch(rank, step):
    """An input, and its output's gradient."""
    generator = torch.Generator().manual_seed(10 * step + rank)
    return torch.randn(3, 40, generator=generator), torch.randn(3, 9, generator=generator)


def save_module(folder):
    options = {"policy": {"version": 1, "rules": RULES}, "target": "sm_80", "simulate": True}
    diecast.compile(Net(), batch(0, 0)[0], train=True, **options).save(folder)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    save_module(folder := tmp_path_factory.mktemp("masters"))
    return folder


def load_on_host(folder, **options):
    """With the masters where a C program has them unless it moves them."""
    with mock.patch.object(_session.Session, "_move_masters"):
        return diecast.load(folder, simulate=True, **options)


def crossed(fast):
    counters = fast.stats()["simulator"]
    keys = "host_to_device_bytes", "device_to_host_bytes", "synchronizations"
    return tuple(counters[key] for key in keys)


def train(fast):
    """Checks each step against PyTorch, and gives its results and what crossed the bus."""
    rank, ranks = fast.stats()["rank"], fast.stats()["ranks"]
    optimiser, results = torch.optim.SGD(fast.parameters(), lr=0.05), []
    for step in range(3):
        reference = Reference(fast.full_state_dict())
        x, seed = batch(rank, step)
        with torch.enable_grad():
            (y := fast(x)).backward(seed)
            for x_, seed in (batch(each, step) for each in range(ranks)):
                reference(x_).backward(seed / ranks)
        traffic = crossed(fast)
        gradients = {name: gather_whole(p.grad).clone() for name, p in fast.named_parameters()}
        torch.testing.assert_close(y, reference(x), rtol=1e-4, atol=1e-4)
        for name, parameter in reference.named_parameters():
            limit = 3e-2 if name in ("narrow", "one_row") else 2e-4
            torch.testing.assert_close(
                gradients[name].float(), parameter.grad, rtol=limit, atol=limit
            )
        scales = [fast.gather_scales("mx", "cuda", backward) for backward in (False, True)]
        results.append([y.detach(), gradients, scales])
        optimiser.step()
        optimiser.zero_grad()
    return [*results, fast.full_state_dict()], traffic


def check_training(folder, stays=True, **options):
    """The same session first has its masters on the host."""
    fast = load_on_host(folder, **options)
    expected, before = train(fast)
    session, interface = fast._diecast.session, fast._diecast.interface
    fast.load_state_dict(Net().state_dict())
    session._move_masters()
    fast = diecast.CompiledModule(session, interface)
    found, traffic = train(fast)
    torch.testing.assert_close(found, expected, **EXACT)

    x, y = batch(0, 0)
    # Scales that span ranks are one for `whole` and one for each column of `columns`.
    maxima = 4 * (1 + 48) if fast.stats()["ranks"] > 1 else 0
    # The hash, three counts of losses for each of nine forms, and each pass's status.
    reports = 8 + 9 * 3 * 8 + 2 * 8
    least = 2 * x.nbytes + y.nbytes + maxima, y.nbytes + reports + maxima, 4 + bool(maxima)
    assert (traffic == least) == stays, (traffic, least)
    assert before[0] > 3 * least[0]
    assert before[1] > 20 * least[1]
    return fast


def check_changes_are_noticed(fast):
    x, session = batch(0, 0)[0], fast._diecast.session
    masters = {master.names[0]: master.data for master in fast._diecast.masters}
    expected = fast(x)
    assert not session.check_masters()
    for values in (master.view(-1) for master in masters.values() if master.numel()):
        values[-1] *= -1
        assert session.check_masters()
        # A sum of hashes must not be blind to the order of the values.
        values.copy_(values.roll(1))
        assert session.check_masters() == (len(values) > 1)
        values.copy_(values.roll(-1))
        values[-1] *= -1
        assert session.check_masters()

    # Only the first rank has this row. Every rank raises until it has been mended.
    kept = masters["one_row"].clone()
    masters["one_row"].fill_(1e6)
    for _ in range(2):
        with pytest.raises(diecast.RunError, match="'one_row' as fp16 clipped 9 values"):
            fast(x)
    masters["one_row"].copy_(kept)
    assert torch.equal(fast(x), expected)


def test_one_rank(saved):
    gc.collect()
    check_changes_are_noticed(check_training(saved))


def test_a_module_starts_with_its_masters_on_the_gpu(saved, tmp_path):
    gc.collect()
    with torch.inference_mode():
        fast = diecast.load(saved, simulate=True)
    results, traffic = train(fast)
    assert sum(traffic[:2]) < 2000
    with pytest.raises(RuntimeError, match="not resizable"):
        fast.whole.untyped_storage().resize_(0)
    fast.save(tmp_path)
    fast.scalar.share_memory_()
    for use in fast.full_state_dict, functools.partial(fast, batch(0, 0)[0]):
        with pytest.raises(diecast.RunError, match="'scalar' has left the module's memory"):
            use()
    parameter = fast.whole
    del fast, use
    gc.collect()
    assert torch.equal(parameter, results[-1]["whole"])
    torch.testing.assert_close(diecast.load(tmp_path, simulate=True).state_dict(), results[-1])


def test_places_that_cannot_serve(saved):
    gc.collect()
    fast = load_on_host(saved)
    session, x = fast._diecast.session, batch(0, 0)[0]
    expected, gradients = fast(x), {k: w.clone() for k, w in fast.named_parameters()}
    on_host = _session._list_addresses(_session._native.describe(gradients))
    with pytest.raises(diecast.RunError, match="for each of 8 masters, found 1"):
        _session._move_masters(session._handle, on_host[0], 1)
    with pytest.raises(diecast.RunError, match="expected memory of GPU 0 for the master"):
        _session._move_masters(session._handle, *on_host)
    on_gpu = _session._list_addresses(session._simulated.describe(gradients))
    mixed = type(on_gpu[0])(on_host[0][0], *on_gpu[0][1:])
    with pytest.raises(diecast.RunError, match="put all the gradients in one place"):
        _session._run_backward(session._handle, None, 0, mixed, len(mixed), None)
    _session._move_masters(session._handle, *on_gpu)
    with pytest.raises(diecast.RunError, match="moved already"):
        _session._move_masters(session._handle, *on_gpu)
    assert torch.equal(fast(x), expected)


def run_as_a_rank(folder):
    for devices, gather in ("2", "direct"), ("2", "collective"), ("1", "staged"):
        # Ranks that share a GPU cannot use NCCL, and so sum through the host.
        os.environ["DIECAST_SIM_DEVICES"] = devices
        fast = check_training(folder, stays=devices == "2", gather=gather)
        check_changes_are_noticed(fast)
        # The simulator serves one session, and a rank keeps its own until the process ends.
        _session._destroy(fast._diecast.session._handle)
    print("passed")


def test_two_ranks(saved):
    line = [*MPIRUN, "-n", "2", sys.executable, __file__, saved]
    done = subprocess.run(line, env=script_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr


@pytest.fixture
def cuda(monkeypatch):
    gc.collect()
    simulated = SimulatedCuda(80, monkeypatch)
    yield simulated
    gc.collect()
    simulated.sim.library.diecastSimulatorReset(1, 80)


def test_cuda_tensors_and_streams(saved, cuda, monkeypatch):
    """PyTorch's autograd needs a real GPU, so this calls the session as that would."""
    (x, seed), weights = batch(0, 0), {k: -w for k, w in Net().state_dict().items()}
    fast = cuda.lend(load_on_host(saved))
    session = fast._diecast.session

    def step(send):
        inputs, seeds = {"x": send(x)}, {"output_grad.output0": send(seed)}
        session.check_masters()
        (y,) = session.run_forward(inputs, session.is_on_device(inputs)).values()
        cuda.stream = cuda.new_stream()
        return {"y": y} | session.run_backward(seeds)

    expected = [step(torch.clone)]
    session.replace_weights(weights)
    expected.append(step(torch.clone))
    session.replace_weights(Net().state_dict())

    # PyTorch would start its own CUDA to import a tensor.
    monkeypatch.setattr(_session._native, "borrow", lambda owner: owner)
    with cuda:
        session._move_masters()
        masters = {master.names[0]: master.data for master in session.masters()}

        def check(results):
            found = step(cuda.upload)
            assert {each.device for each in found.values()} == {cuda.device}
            assert crossed(fast) == (0, 8 + 9 * 3 * 8 + 2 * 8, 4)
            torch.testing.assert_close({k: v.cpu() for k, v in found.items()}, results, **EXACT)

        step(cuda.upload)
        # As an optimiser's kernels, these copies have not run when the next step begins.
        cuda.stream = cuda.new_stream()
        for name, master in masters.items():
            master[...] = weights[name].to(master.dtype)
        check(expected[1])

        session.replace_weights({k: cuda.upload(w) for k, w in Net().state_dict().items()})
        assert crossed(fast)[:2] == (0, 9 * 6 * 8)
        check(expected[0])

        # A weight may be read from a master that the same call replaces.
        row = masters["whole"].view(-1).narrow(0, 1, 9).view(1, 9)
        session.replace_weights({"one_row": row, "whole": cuda.upload(weights["whole"])})
        assert torch.equal(masters["one_row"].cpu(), Net().whole.view(1, -1)[:, 1:10])

        # An output's gradient that is left out is zeros, whatever an earlier pass was given.
        inputs = {"x": cuda.upload(x)}
        wanted = session._set_inputs([*_session._native.describe(inputs, cuda.device)])
        monkeypatch.setattr(session, "_set_inputs", lambda _: wanted)
        assert all(each.cpu().any() for each in step(cuda.upload).values())
        outputs = session.run_forward(inputs, gives_to_device=True)
        assert torch.isfinite(*(y.cpu() for y in outputs.values())).all()
        assert not any(g.cpu().any() for g in session.run_backward({}).values())


if __name__ == "__main__":
    with torch.no_grad():
        run_as_a_rank(sys.argv[1])
