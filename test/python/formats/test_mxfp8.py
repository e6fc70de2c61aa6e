"""MXFP8's row-wise and column-wise bytes on 1 to 8 ranks, against torchao and the definition."""

import subprocess

import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

import quantized
from driver import BUILD
from handwritten import write

SHARDS = BUILD / "test" / "unit" / "Runtime" / "RuntimeTestShards"
MODES = {"mxfp8": ScaleCalculationMode.RCEIL, "mxfp8:floor": ScaleCalculationMode.FLOOR}
each_rounding = pytest.mark.parametrize("format", MODES)
each_source = pytest.mark.parametrize("field", ["gather", "storage"])

# y = x w', and the gradient of `first`, which takes dy w.
STEP = """
#nk = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
       affine_map<(m, n, k) -> (m, n)>]
func.func @step(%dy: {y} {{diecast.input = "dy"}}, %x: {x} {{diecast.param = "first"}},
                %w: {w} {{diecast.param = "fc.weight"}}) -> ({y}, {x} {{diecast.grad = "first"}}) {{
  %zx = arith.constant dense<0.0> : {x}
  %zy = arith.constant dense<0.0> : {y}
  %h = arith.negf %x : {x}
  %y = linalg.matmul indexing_maps = #nk ins(%h, %w : {x}, {w}) outs(%zy : {y}) -> {y}
  %dh = linalg.matmul ins(%dy, %w : {y}, {w}) outs(%zx : {x}) -> {x}
  %dx = arith.negf %dh : {x}
  return %y, %dx : {y}, {x}
}}"""


def gather(weight, field, format, folder):
    """For 1 to 8 ranks, the codes and scales of the row-wise and the column-wise form."""
    n, k = weight.shape
    text = STEP.format(x=f"[1, {k}]f32", y=f"[1, {n}]f32", w=f"[{n}, {k}]f32")
    model = write(folder, text, {"first": torch.ones(1, k), "fc.weight": weight})
    artifact = model.under({"name": "fc.weight", field: format}).compile().artifact
    for ranks in range(1, 9):
        subprocess.run([SHARDS, artifact, model.folder, str(ranks), folder], check=True)
        yield [
            [(folder / f"fc.weight{form}.{part}").read_bytes() for part in ("codes", "scales")]
            for form in ("", ".backward")
        ]


def as_bytes(*tensors):
    return [x.contiguous().view(torch.uint8).numpy().tobytes() for x in tensors]


def by_torchao(weight, format, axis):
    turn = (lambda x: x) if axis == -1 else (lambda x: x.T)
    scales, codes = to_mx(turn(weight).contiguous(), torch.float8_e4m3fn, 32, MODES[format])
    return as_bytes(turn(codes), turn(scales))


def by_definition(weight, format, axis):
    codes, scales = quantized.encode(weight, format, axis)
    return as_bytes(codes, (scales.double().log2() + 127).to(torch.uint8))


def expect(encode, weight, field, format):
    """What is stored as MXFP8 has only its decoded rows to make columns from."""
    source = quantized.rounded(weight, format) if field == "storage" else weight
    return [encode(weight, format, -1), encode(source, format, -2)]


@each_rounding
@each_source
def test_finite_blocks_equal_torchaos(format, field, tmp_path):
    # Seven blocks of rows leave shards uneven, and the last of 8 empty.
    weight = quantized.uneven(224, 96, octaves=20)
    expected = expect(by_torchao, weight, field, format)
    for found in gather(weight, field, format, tmp_path):
        assert found == expected


def awkward():
    """The first of each row's and column's blocks has an edge case, and the last is short."""
    limit = torch.tensor(448.0)
    above, below = (limit.nextafter(torch.tensor(to)).item() for to in (500.0, 0.0))
    edges = [0.0, -0.0, 448, above, below, 500, 256, 512, 1e-45, 2.0**-126, 448 * 2.0**-127]
    edges += [2.0**-118, quantized.FLOAT_MAX, -quantized.FLOAT_MAX, torch.nan]
    weight = torch.randn(70, 40)
    weight[: len(edges), :32] = weight[:32, : len(edges)] = 0
    weight[: len(edges), : len(edges)] = torch.tensor(edges).diag()
    return weight


@each_rounding
@each_source
def test_edges_follow_the_definition(format, field, tmp_path):
    weight = awkward()
    expected = expect(by_definition, weight, field, format)
    for found in gather(weight, field, format, tmp_path):
        assert found == expected
    # The scales of 0, -0, 448 and its neighbours, 500, 256 and 512.
    above = 128 if format == "mxfp8" else 127
    assert list(found[0][1][:16:2]) == [0, 0, 127, above, 127, above, 127, 128]
