"""The ops on an encoded weight, on the CPU, against PyTorch on the same rounded values."""

import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import quantized
from diecast.errors import DiecastWarning, RunError
from diecast.inplace import ops
from diecast.inplace.decisions import Encoding
from reference import relative_error, same_bits

F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
FORMATS = [
    *("fp32", "bf16", "fp16", "fp8_e4m3", "fp8_e5m2:tensor", "fp8_e4m3:channel"),
    *("fp8_e4m3fnuz:channel", "fp8_e4m3:block", "mxfp8", "mxfp8:floor"),
]
ROWS = Encoding("fp8_e4m3:channel", (0,))


def _store(weight, format, axis=-1):
    """Planes, their encoding, and the values that they must stand for."""
    channels = tuple(each for each in range(weight.dim()) if each != axis % weight.dim())
    encoding = Encoding(format, channels)
    with warnings.catch_warnings(action="ignore", category=DiecastWarning):
        planes = ops.encode(weight, encoding, "w", saturates=True)
    return planes, encoding, quantized.rounded(weight, format, axis)


@pytest.fixture
def threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((300, 333), -1), ((333, 300), -2), ((3, 130, 70), -1), ((45,), -1)]
)
def test_encodes_decodes_and_looks_up_exactly(threads, format, shape, axis):
    weight = quantized.uneven(*shape, octaves=3).bfloat16()
    planes, encoding, values = _store(weight, format, axis)
    codes, scales = quantized.encode(weight, format, axis)
    assert same_bits(planes[0], codes)
    if scales is not None:
        stored = planes[1].view(torch.float8_e8m0fnu) if "mx" in format else planes[1]
        assert torch.equal(stored.float(), scales)
    described = ops.describe(shape, encoding)
    assert [(each.shape, each.dtype) for each in described] == [(p.shape, p.dtype) for p in planes]
    ids = torch.randint(shape[0], (2, 200), dtype=torch.int32)
    for dtype in (F32, BF16, F16, torch.float64):
        assert same_bits(ops.decode(planes, encoding, dtype), values.to(dtype))
        assert same_bits(ops.lookup(ids, planes, encoding, dtype), values.to(dtype)[ids])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stored_axis", [-1, -2])
@pytest.mark.parametrize("axis", [0, 1])
def test_linear_sums_over_either_axis(threads, format, stored_axis, axis):
    planes, encoding, values = _store(quantized.uneven(200, 160, octaves=2), format, stored_axis)
    matrix = (values.T if axis else values).double()
    bias = torch.randn(matrix.shape[1])
    for leading in ((), (1,), (3, 23)):
        x = torch.randn(*leading, len(matrix))
        result = ops.linear(x, planes, encoding, axis, bias, F32, F32)
        assert relative_error(result, x.double() @ matrix + bias) < 1e-6
        narrow = ops.linear(x, planes, encoding, axis, bias.half(), BF16, BF16, F32)
        assert narrow.dtype == F32
        assert torch.equal(narrow, narrow.bfloat16().float())
        assert relative_error(narrow, x.bfloat16().double() @ matrix + bias) < 5e-3


@pytest.mark.parametrize("format", ["bf16", "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"])
@pytest.mark.parametrize("axis", [1, 2])
def test_each_row_takes_its_expert(threads, format, axis):
    planes, encoding, values = _store(quantized.uneven(5, 160, 192, octaves=2), format)
    x, numbers = torch.randn(37, values.shape[axis]), torch.randint(4, (37,))
    matrices = (values.mT if axis == 2 else values)[numbers].double()
    result = ops.experts(x, numbers, planes, encoding, axis, F32, F32)
    assert relative_error(result, (x.double()[:, None] @ matrices)[:, 0]) < 1e-6
    for wrong in (-1, 5):
        numbers[20] = wrong
        with pytest.raises(RunError, match=f"an expert's number from 0 to 4, found {wrong}"):
            ops.experts(x, numbers, planes, encoding, axis, F32, F32)


def test_takes_any_layout_and_empty_tensors():
    weight = torch.randn(40, 24).T
    planes, _, values = _store(weight, ROWS.format)
    x, bias = torch.randn(40, 5).T._neg_view(), torch.ones(1).expand(24)
    result = ops.linear(x, planes, ROWS, 1, bias, F32, F32)
    assert relative_error(result, x @ values.T + 1) < 1e-6
    assert ops.linear(x[:0], planes, ROWS, 1, None, F32, F32).shape == (0, 24)
    assert ops.lookup(torch.zeros(0).long(), planes, ROWS, F32).shape == (0, 40)
    nothing = ops.encode(weight[:, :0], ROWS, "w", False)
    assert torch.equal(ops.linear(x[:, :0], nothing, ROWS, 1, bias, F32, F32), torch.ones(5, 24))


def test_shards_with_the_whole_amax_give_the_whole_codes():
    weight, encoding = quantized.uneven(16, 32, octaves=2), Encoding("fp8_e4m3:tensor", (0,))
    amax = torch.maximum(*(ops.measure(half, encoding) for half in weight.chunk(2)))
    halves = [ops.encode(half, encoding, "w", False, amax) for half in weight.chunk(2)]
    codes, scale = quantized.encode(weight, encoding.format)
    assert same_bits(torch.cat([half[0] for half in halves]), codes)
    assert all(torch.equal(half[1], scale) for half in halves)
    with pytest.raises(RunError, match="expected finite magnitudes"):
        ops.encode(weight, encoding, "w", False, amax * torch.nan)


def test_encoding_says_what_it_loses():
    weight, encoding = torch.tensor([[1.0, 1000.0]]), Encoding("fp8_e4m3", (0,))
    with pytest.raises(RunError, match=r"encoding 'fc\.weight' as fp8_e4m3 clipped 1 value"):
        ops.encode(weight, encoding, "fc.weight", saturates=False)
    with pytest.warns(DiecastWarning, match=r"\[clipped\]"):
        assert ops.encode(weight, encoding, "w", saturates=True)[0].tolist() == [[1, 448]]
    with pytest.raises(RunError, match="2 infinite values"):
        ops.encode(weight / 0, ROWS, "w", saturates=True)


def test_refuses_operands_that_do_not_fit():
    planes, x = ops.encode(torch.randn(8, 32), ROWS, "w", False), torch.randn(2, 32)
    for wrong in (-1, 8):
        with pytest.raises(RunError, match=f"expected an index from 0 to 7, found {wrong}"):
            ops.lookup(torch.tensor([0, wrong]), planes, ROWS, F32)
    freed = planes[0].clone()
    freed.untyped_storage().resize_(0)
    ops.linear(x, planes, ROWS, 1, torch.ones(8), F32, F32)
    for message, operands in (
        (r"an input of shape \[\.\.\., 32\]", (x[:, :31], planes, ROWS, 1, None)),
        (r"a bias of shape \[8\]", (x, planes, ROWS, 1, torch.ones(7))),
        ("expected the planes", (x, planes[:1], ROWS, 1, None)),
        ("expected the planes", (x, [planes[0], planes[1][:7]], ROWS, 1, None)),
        ("expected the planes", (x, [planes[0], planes[1].half()], ROWS, 1, None)),
        ("expected the codes", (x, [freed, planes[1]], ROWS, 1, None)),
        ("unknown format 'fp7'", (x, planes, Encoding("fp7", (0,)), 1, None)),
    ):
        with pytest.raises(RunError, match=message):
            ops.linear(*operands, F32, F32)


def _everything(x, weight, ids):
    planes = ops.encode(weight, ROWS, "w", False, ops.measure(weight, ROWS))
    stack = [plane.view(2, 4, -1) for plane in planes]
    return (
        ops.linear(x, planes, ROWS, 1, None, BF16, F32),
        ops.experts(x, ids % 2, stack, Encoding(ROWS.format, (0, 1)), 2, F32, F16),
        ops.lookup(ids, planes, ROWS, BF16),
        ops.decode(planes, ROWS, F32),
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("how", ["compile", "real", "fake", "jit"])
def test_ops_are_traced(how):
    def draw():
        return torch.randn(3, 32), torch.randn(8, 32), torch.randint(8, (3,))

    if how == "compile":
        traced = torch.compile(_everything, fullgraph=True, backend="aot_eager")
    elif how == "jit":
        traced = torch.jit.trace(_everything, draw(), check_trace=False)
    else:
        traced = make_fx(_everything, tracing_mode=how)(*draw())
    inputs = draw()
    on_meta = _everything(*(each.to("meta") for each in inputs))
    for actual, expected, meta in zip(traced(*inputs), _everything(*inputs), on_meta, strict=True):
        assert same_bits(actual, expected)
        assert (meta.shape, meta.dtype) == (expected.shape, expected.dtype)
