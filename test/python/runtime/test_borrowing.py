"""Calls on the caller's device memory and stream, in the simulator, and what they cost."""

import gc
import json
import os
import subprocess

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

import diecast
from driver import BUILD, ROOT, command
from models import VOCABULARY, Function, randomized, small_llama, tokens
from reference import relative_error
from simulated_tensors import SimulatedCuda

TRAFFIC = ("synchronizations", "allocations", "host_to_device_bytes", "device_to_host_bytes")


def traffic(stats):
    return [stats["simulator"][key] for key in TRAFFIC]


@pytest.fixture
def cuda(request, monkeypatch):
    gc.collect()
    simulated = SimulatedCuda(getattr(request, "param", 80), monkeypatch)
    yield simulated
    gc.collect()
    simulated.sim.library.diecastSimulatorReset(1, 80)


def compile_for(cuda, *arguments, **options):
    return cuda.lend(diecast.compile(*arguments, target="sm_80", simulate=True, **options))


@pytest.mark.parametrize(("target", "capability"), [("sm_80", "80"), ("sm_90a", "90")])
def test_a_c_program_keeps_its_buffers_stream_and_context(target, capability, tmp_path):
    weight, bias = torch.randint(-4, 5, (6, 4)) / 16, torch.randint(-4, 5, (6,)) / 16
    save_file({"fc.weight": weight, "fc.bias": bias}, tmp_path / "weights")
    model, artifact = ROOT / "test/Inputs/linear.mlir", tmp_path / "artifact"
    command("compile", model, "--target", target, "--ptx-only", "-o", artifact)
    done = subprocess.run(
        [BUILD / "test/unit/Embedding/Borrow", artifact, tmp_path / "weights"],
        env={**os.environ, "DIECAST_SIM_DEVICES": "2", "DIECAST_SIM_CAPABILITY": capability},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    values, _, text = done.stdout.partition("\n")
    x = torch.tensor([[1.0, 2, 3, 4], [-1, 0, 1, 0]])
    found = torch.tensor([*map(float, values.split())]).view(2, 6)
    torch.testing.assert_close(found, torch.tanh(x @ weight.T + bias))
    stats = json.loads(text)
    assert (stats["device_index"], traffic(stats)) == (1, [0, 0, 0, 0])
    assert stats["simulator"]["launches"] > 0


def test_a_call_on_the_host_is_counted_whole():
    model, x = torch.nn.Linear(32, 8), torch.randn(4, 32)
    fast = diecast.compile(model, x, target="sm_80", simulate=True)
    fast(x)
    assert fast.stats()["simulator"]["allocations"] > 0
    torch.testing.assert_close(fast(x + 1), model(x + 1))
    # The result comes back with the 8 bytes that tell of a failure.
    assert traffic(fast.stats()) == [1, 0, x.nbytes, 4 * 8 * 4 + 8]
    counters = fast.stats()["simulator"]
    assert counters["launches"] == sum(k["launches"] for k in counters["kernels"].values()) > 0


def test_cuda_tensors_go_in_and_come_out_with_no_copy(cuda):
    model, inputs = torch.nn.Linear(32, 8), torch.randn(4, 4, 32)
    fast = compile_for(cuda, model, inputs[0])
    with cuda:
        fast(cuda.upload(inputs[0]))
        fast.synchronize()
        # Runs on different streams share the arena, and none is waited for.
        results = []
        for x in inputs:
            cuda.stream = cuda.new_stream()
            results.append((fast(cuda.upload(x)), cuda.stream))
            assert traffic(fast.stats()) == [0, 0, 0, 0]
        for x, (y, stream) in reversed([*zip(inputs, results, strict=True)]):
            cuda.stream = stream
            assert y.device == cuda.device
            torch.testing.assert_close(y.cpu(), model(x))
        fast(cuda.upload(x))
        fast.synchronize()
        memory = fast.stats()["simulator"]["memory"]
        own = [block for block in memory if block["name"] == "the caller's"]
        assert sum(block["read"] for block in own) >= x.nbytes
        assert sum(block["written"] for block in own) == y.nbytes

        # These need copies: one is not aligned, one is widened, and one is on the host.
        torch.testing.assert_close(fast(cuda.upload(x, offset=1)).cpu(), model(x))
        torch.testing.assert_close(fast(cuda.upload(x.half())).cpu(), model(x.half().float()))
        torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("cuda", [90], indirect=True)
def test_an_input_that_moves_gets_a_new_tensor_map_and_no_more(cuda):
    model, inputs = torch.nn.Linear(64, 8, bias=False).bfloat16(), torch.randn(40, 4, 64).bfloat16()
    fast = cuda.lend(diecast.compile(model, inputs[0], target="sm_90a", simulate=True))
    with cuda:
        # So many that later tables take the memory of earlier ones, while those runs are queued.
        results = [fast(cuda.upload(inputs[0]))]
        for x in inputs[1:]:
            results.append(fast(cuda.upload(x)))
            assert traffic(fast.stats())[:2] == [0, 0]
            assert fast.stats()["simulator"]["tensor_maps"] == 1
        torch.testing.assert_close(torch.stack([y.cpu() for y in results]), model(inputs))


def test_memory_of_another_gpu_is_refused(cuda):
    fast = compile_for(cuda, Function(lambda _, x: x + 1), torch.ones(4))
    cuda.sim.use(0)
    elsewhere = cuda.empty((4,), torch.float32)
    with cuda, pytest.raises(diecast.RunError, match="'x' is on GPU 0, but the model is on GPU 1"):
        fast(elsewhere)


def swap_in(self, x, y):
    old = x.clone()
    x.copy_(x.flip(0) + y)
    return old


def test_a_state_changes_where_it_lies(cuda):
    model, x, y = Function(swap_in), torch.arange(8.0), torch.ones(8)
    fast = compile_for(cuda, model, (x.clone(), y))
    with cuda:
        state, step = cuda.upload(x), cuda.upload(y)
        for _ in range(3):
            assert torch.equal(fast(state, step).cpu(), model(x, y))
        assert traffic(fast.stats()) == [0, 0, 0, 0]
        assert torch.equal(state.cpu(), x)
        with pytest.raises(diecast.RunError, match="shares memory with 'y'"):
            fast(state, state)


def write_columns(self, x, y):
    x[:, 1:3] = y + 1
    return x.sum(0)


def test_an_update_writes_only_its_part(cuda):
    model, x, y = Function(write_columns), torch.arange(20.0).view(4, 5), torch.ones(4, 2)
    fast = compile_for(cuda, model, (x.clone(), y))
    with cuda:
        state = cuda.upload(x)
        assert torch.equal(fast(state, y).cpu(), model(x, y))
        fast.synchronize()
        memory = fast.stats()["simulator"]["memory"]
        assert [b["written"] for b in memory if b["size"] == x.nbytes] == [y.nbytes]
        assert torch.equal(state.cpu(), x)


def test_a_stream_that_is_being_captured_is_refused(cuda):
    fast = compile_for(cuda, Function(lambda _, x: x + 1), torch.ones(4))
    with cuda:
        x = cuda.upload(torch.ones(4))
        cuda.sim.call("cuStreamBeginCapture_v2", cuda.stream, 0)
        with pytest.raises(diecast.RunError, match="a CUDA graph is capturing"):
            fast(x)
        # This fails if the capture has been spoilt.
        cuda.sim.call("cuStreamEndCapture", cuda.stream, np.zeros(1, np.uint64))
        assert fast(x).cpu().tolist() == [2] * 4


def test_a_failure_that_nobody_waits_for_gives_nan_and_then_an_error(cuda):
    model, good, bad = torch.nn.Embedding(5, 4), torch.tensor([1, 4]), torch.tensor([1, 5])
    fast = compile_for(cuda, model, good)
    with cuda:
        assert fast(cuda.upload(bad)).cpu().isnan().all()
        with pytest.raises(diecast.RunError, match=r"an earlier call failed.*out of range"):
            fast(cuda.upload(good))
        fast(cuda.upload(bad))
        with pytest.raises(diecast.RunError, match="out of range"):
            fast.synchronize()
        assert torch.equal(fast(cuda.upload(good)).cpu(), model(good))
        fast.synchronize()


def test_a_cache_stays_on_the_gpu(cuda):
    config, ids = small_llama().config, tokens(1, 7)["input_ids"]
    config.num_hidden_layers = 1
    model = randomized(transformers.LlamaForCausalLM(config))
    expected = model(ids).logits
    fast = compile_for(cuda, model, (ids[:, :5],), {"use_cache": True})
    with cuda:
        result = fast(cuda.upload(ids[:, :5]), use_cache=True)
        call = {"past_key_values": result.past_key_values, "use_cache": True}
        logits = fast(cuda.upload(ids[:, 5:6]), **call).logits
        assert traffic(fast.stats()) == [0, 0, 0, 0]
        assert relative_error(logits.cpu(), expected[:, 5:6]) < 1e-5

        # Each step is queued, and so updates the graph, before the one before it has run.
        call["past_key_values"].crop(2)
        steps = [fast(cuda.upload(ids[:, i : i + 1]), **call).logits for i in range(2, 6)]
        assert traffic(fast.stats()) == [0, 0, 0, 0]
        assert fast.stats()["simulator"]["graph_launches"] == 1
        assert relative_error(torch.cat([x.cpu() for x in steps], 1), expected[:, 2:6]) < 1e-5

        # On another stream, the allocator is told before any buffer can be freed.
        assert not cuda.recorded
        call["past_key_values"].crop(5)
        ids_there = cuda.upload(ids[:, 5:6])
        cuda.sim.call("cuStreamSynchronize", cuda.stream)
        cuda.stream = cuda.new_stream()
        assert relative_error(fast(ids_there, **call).logits.cpu(), expected[:, 5:6]) < 1e-5
        assert cuda.recorded == [cuda.stream] * 2 * model.config.num_hidden_layers

        # With ids on the host, only they and the logits cross.
        assert relative_error(fast(ids[:, 6:], **call).logits, expected[:, 6:]) < 1e-5
        waits, _, *crossed = traffic(fast.stats())
        assert (waits, crossed) == (1, [8, 4 * VOCABULARY + 8])
