"""Generated conversions and the upstream lowering give PyTorch's bits."""

import pytest
import torch

import handwritten
import models
from handwritten import positional
from reference import relative_error, same_bits, through_scaled_e4m3

FP8 = {
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
}


def same_values(actual, expected):
    """Equal bits, except that one NaN is as good as another."""
    numbers = ~expected.isnan()
    return torch.equal(actual.isnan(), ~numbers) and same_bits(actual[numbers], expected[numbers])


@pytest.mark.parametrize("name", FP8)
def test_the_upstream_lowering_decodes_every_code(tmp_path, name):
    text = """
    func.func @f(%w: [256]f32 {diecast.param = "w"}) -> [256]f32 { return %w : [256]f32 }"""
    model = handwritten.write(tmp_path, text).under({"name": "w", "storage": name})
    codes = torch.arange(256, dtype=torch.uint8)
    (actual,) = handwritten.lower_to_upstream(model, tmp_path).run(
        positional(codes.view(torch.int8))
    )
    assert same_values(actual, codes.view(FP8[name]).float())


def test_the_upstream_lowering_rounds_as_the_policy_says(tmp_path):
    layer = torch.nn.Linear(40, 9)
    x = torch.randn(3, 40)
    model = handwritten.Model.export(layer, {"input": x}, tmp_path / "linear")
    lowered = handwritten.lower_to_upstream(
        model.under({**models.fp8_rule("bf16"), "kind": "weight"}), tmp_path
    )
    scales = layer.weight.abs().amax(1, keepdim=True) / 448
    codes = (layer.weight / scales).to(torch.float8_e4m3fn).view(torch.int8)
    (actual,) = lowered.run({"input": x, "input1": codes, "input2": scales, "input3": layer.bias})
    weight = through_scaled_e4m3(layer.weight, 1).bfloat16().double()
    expected = (x.bfloat16().double() @ weight.T + layer.bias).bfloat16().float()
    assert relative_error(actual, expected) < 1e-6


@pytest.mark.parametrize("isa", ["portable", ""])
@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_narrowing_rounds_to_nearest_even_at_every_boundary(tmp_path, name, dtype, isa):
    text = f"""
    func.func @f(%x: [?]f32, %pick: [?]i1) -> ([?]{name}, [?]f32) {{
      %n = arith.truncf %x : [?]f32 to [?]{name}
      %m = arith.negf %n : [?]{name}
      %p = arith.select %pick, %n, %m : [?]i1, [?]{name}
      %w = arith.extf %p : [?]{name} to [?]f32
      return %p, %w : [?]{name}, [?]f32
    }}"""
    values = torch.arange(-(2**15), 2**15).short().view(dtype).double()
    ties = ((values[:-1] + values[1:]) / 2).float()
    up = torch.tensor(torch.inf)
    x = torch.cat(
        [values.float(), ties, ties.nextafter(up), ties.nextafter(-up), up.nextafter(-up)[None]]
    )
    pick = torch.arange(len(x)) % 2 == 0
    narrow, wide = handwritten.write(tmp_path, text).run(
        positional(x, pick), env={"DIECAST_ISA": isa} if isa else None
    )
    expected = torch.where(pick, x, -x).to(dtype)
    assert same_values(narrow, expected)
    assert same_values(wide, expected.float())


def test_fp64_rounds_once_on_its_way_to_bf16(tmp_path):
    text = """
    func.func @f(%x: [?]f64) -> [?]bf16 {
      %n = arith.truncf %x : [?]f64 to [?]bf16
      return %n : [?]bf16
    }"""
    tie, step, tiny = 1 + 2.0**-8, 2.0**-7, 2.0**-40
    x = torch.tensor([tie, tie + tiny, -tie - tiny, tie + step - tiny, 1e300], dtype=torch.float64)
    (actual,) = handwritten.write(tmp_path, text).run(positional(x))
    assert actual.tolist() == [1, 1 + step, -1 - step, 1 + step, torch.inf]
