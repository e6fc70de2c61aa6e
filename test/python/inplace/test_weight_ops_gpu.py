"""The ops on an encoded weight, in the simulator, against PyTorch on the same rounded values."""

import gc
from contextlib import contextmanager

import pytest
import torch

import quantized
from diecast.errors import DiecastWarning, RunError
from diecast.inplace import devices, ops
from diecast.inplace.decisions import Encoding
from diecast.inplace.kernels import Kind, Spec
from diecast.inplace.simulated import Simulator
from reference import relative_error, same_bits

F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
ROWS = Encoding("fp8_e4m3:channel", (0,))


@contextmanager
def simulating(target="sm_80"):
    # The simulator serves one user at a time, and an earlier test's garbage may hold it.
    gc.collect()
    gpu = Simulator(target)
    with devices.using(gpu):
        yield gpu


@pytest.fixture(autouse=True)
def _dirty_memory():
    """What `torch.empty` gives is then never zero by chance."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def _store(weight, format, axis=-1):
    channels = tuple(each for each in range(weight.dim()) if each != axis % weight.dim())
    encoding = Encoding(format, channels)
    planes = ops.encode(weight, encoding, "w", saturates=False)
    return planes, encoding, quantized.rounded(weight, format, axis)


def _assert_only_launched(gpu):
    """Anything else would be lost from a captured stream, or would end the capture."""
    assert gpu.counters["launches"] > 0
    others = ("synchronizations", "allocations", "host_to_device_bytes", "device_to_host_bytes")
    assert [gpu.counters[name] for name in others] == [0] * 4


@pytest.mark.parametrize(
    ("format", "shape", "dtype"),
    [
        ("fp8_e4m3:channel", (9, 37), BF16),
        ("fp8_e5m2:block", (130, 20), F32),
        ("mxfp8", (3, 5, 40), F16),
        ("fp8_e4m3:tensor", (), F32),
        ("bf16", (7,), F32),
    ],
)
def test_encodes_decodes_and_looks_up_exactly(format, shape, dtype):
    weight = torch.randn(shape).to(dtype)
    encoding = Encoding(format, tuple(range(len(shape) - 1)))
    values = quantized.rounded(weight, format).to(dtype)
    with simulating() as gpu:
        planes = ops.encode(weight, encoding, "w", saturates=False)
        assert torch.equal(planes[0].float(), quantized.encode(weight, format)[0].float())
        assert torch.equal(ops.decode(planes, encoding, dtype), values)
        _assert_only_launched(gpu)
        if shape:
            ids = torch.randint(shape[0], (2, 3))
            assert same_bits(ops.lookup(ids, planes, encoding, dtype), values[ids])
            _assert_only_launched(gpu)


def test_takes_maxima_and_says_what_it_loses():
    weight, encoding = torch.randn(4, 32), Encoding("fp8_e4m3:tensor", (0,))
    with simulating():
        amax = ops.measure(weight, encoding)
        assert amax.item() == weight.abs().max()
        codes, scale = ops.encode(weight[1:2], encoding, "w", False, amax)
        expected = quantized.encode(weight, encoding.format)
        assert same_bits(codes, expected[0][1:2])
        assert torch.equal(scale, expected[1])
        large, unscaled = torch.tensor([[1.0, 1000.0]]), Encoding("fp8_e4m3", (0,))
        with pytest.raises(RunError, match="encoding 'w' as fp8_e4m3 clipped 1 value"):
            ops.encode(large, unscaled, "w", saturates=False)
        with pytest.warns(DiecastWarning, match=r"\[clipped\]"):
            ops.encode(large, unscaled, "w", saturates=True)


@pytest.mark.parametrize(
    ("target", "format", "axis", "source", "compute", "k"),
    [
        ("sm_80", "fp8_e4m3:channel", 1, BF16, BF16, 1024),
        ("sm_89", "fp8_e5m2:channel", 0, F32, F32, 37),
        ("sm_90a", "mxfp8", 1, BF16, BF16, 1024),
        ("sm_90a", "fp8_e4m3:block", 0, F32, F16, 192),
    ],
)
def test_linear(target, format, axis, source, compute, k):
    weight = quantized.uneven(*((48, k) if axis else (k, 48)), octaves=2)
    planes, encoding, values = _store(weight, format, axis - 2)
    if format.endswith(":block"):
        # A scale that varies along the sum is applied before the weight is rounded.
        values = values.to(compute)
    matrix, bias = (values.T if axis else values).double(), torch.randn(49)[1:]
    with simulating(target) as gpu:
        assert gpu.target == target
        # With one row, a long sum is split between blocks that count themselves in the workspace.
        for rows in (1, 70):
            x = torch.randn(rows * k + 1).to(source)[1:].view(rows, k)
            result = ops.linear(x, planes, encoding, axis, bias, compute, F32)
            _assert_only_launched(gpu)
            assert bool(gpu.counters["tensor_maps"]) == (target == "sm_90a")
            assert relative_error(result, x.to(compute).double() @ matrix + bias) < 1e-5


def test_experts_and_numbers_out_of_range():
    planes, encoding, values = _store(quantized.uneven(3, 24, 64, octaves=2), ROWS.format)
    x, numbers = torch.randn(9, 64), torch.randint(3, (9,))
    expected = (values[numbers].double() @ x.bfloat16().double()[..., None])[..., 0]
    with simulating() as gpu:
        result = ops.experts(x, numbers, planes, encoding, 2, BF16, F32)
        _assert_only_launched(gpu)
        assert relative_error(result, expected) < 1e-6
        with pytest.raises(RunError, match=r"index_out_of_range.*trapped"):
            ops.experts(x, numbers + 3, planes, encoding, 2, BF16, F32)
        with pytest.raises(RunError, match=r"index_out_of_range.*trapped"):
            ops.lookup(torch.tensor([-1]), [plane[0] for plane in planes], ROWS, F32)


def test_compiles_once_and_refuses_the_artifact_of_another_op(monkeypatch):
    planes, _, _ = _store(torch.randn(4, 8), ROWS.format)
    other, compiled = Spec(Kind.DECODE, ROWS.format, (0,), (4, 8), F32), []
    with simulating() as gpu:

        def compile_other(spec, folder):
            compiled.append(spec)
            return Simulator.compile(gpu, other, folder)

        monkeypatch.setattr(gpu, "compile", compile_other)
        ops.decode(planes, ROWS, F32)
        ops.decode([plane.clone() for plane in planes], ROWS, F32)
        assert compiled == [other]
        with pytest.raises(RunError, match="expected the artifact that the op's source gives"):
            ops.decode(planes, ROWS, BF16)
