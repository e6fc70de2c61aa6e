"""Where a policy asks for fp32 in a narrow graph, values stay as wide as PyTorch keeps them."""

import pytest
import torch
from safetensors.torch import save_file

from driver import Model
from models import Function
from reference import relative_error, same_bits


def linear(rows, dtype):
    layer = torch.nn.Linear(len(rows[0]), len(rows), bias=False)
    layer.weight.data = torch.tensor(rows)
    return layer.to(dtype)


def test_fp32_compute_does_not_overflow_in_an_fp16_graph(tmp_path):
    inputs = {"x": torch.tensor([[256.0, 256.0]]).half()}
    module = Function(lambda m, x: m.wo(x), wo=linear([[128.0, 128.0]], torch.float16))
    model = Model.export(module, inputs, tmp_path / "out")
    assert model.run(inputs)[0].item() == torch.inf
    (wide,) = model.under({"module": "wo", "compute": "fp32"}).run(inputs)
    assert (wide.dtype, wide.item()) == (torch.float32, 65536)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_fp32_output_keeps_close_logits_apart(tmp_path, dtype):
    inputs = {"x": torch.ones(1, 2, dtype=dtype)}
    module = Function(lambda m, x: m.head(x), head=linear([[16.0, 0.0], [16.0, 1 / 32]], dtype))
    model = Model.export(module, inputs, tmp_path / "out")
    rule = {"module": "head", "compute": "bf16"}
    assert model.under(rule).run(inputs)[0].tolist() == [[16, 16]]
    assert model.under({**rule, "output": "fp32"}).run(inputs)[0].tolist() == [[16, 16.03125]]


@pytest.mark.parametrize(
    "after",
    [
        lambda y, x: torch.nn.functional.silu(y) * 0.3 + x,
        lambda y, x: y.softmax(-1),
        lambda y, x: y.log_softmax(-1).sum(0),
        lambda y, x: torch.nn.functional.layer_norm(y, (16,)),
        lambda y, x: torch.cat([y.T[:4], x.T[4:]]).reshape(-1),
        lambda y, x: torch.where(y > 0, y, x).amax(-1),
        lambda y, x: torch.nn.functional.pad(y, (1, 2), value=0.5),
        lambda y, x: y.half() * 3,
        lambda y, x: (y.float() * 3).bfloat16(),
    ],
)
def test_a_wide_output_is_promoted_as_in_pytorch(tmp_path, after):
    layer, x = torch.nn.Linear(16, 16).bfloat16(), torch.randn(5, 16).bfloat16()
    model = Model.export(
        Function(lambda m, x: after(m.fc(x), x), fc=layer), {"x": x}, tmp_path / "out"
    )
    (actual,) = model.under({"module": "fc", "output": "fp32"}).run({"x": x})
    expected = after(x.float() @ layer.weight.float().T + layer.bias.float(), x)
    assert actual.dtype == expected.dtype
    assert relative_error(actual, expected) < 1e-6


def rotate(x, y):
    return x * y + x.flip(-1) * (1 - y)


def test_fp32_math_rounds_once_where_a_value_leaves_it(tmp_path):
    x, y = torch.randn(2, 64).bfloat16(), torch.rand(2, 64).bfloat16()
    inputs = {"x": x, "y": y}
    model = Model.export(Function(lambda m, x, y: rotate(x, y) * y), inputs, tmp_path / "out")
    assert same_bits(model.run(inputs)[0], rotate(x, y) * y)
    (actual,) = model.under({"function": "rotate", "math": "fp32"}).run(inputs)
    assert same_bits(actual, rotate(x.float(), y.float()).bfloat16() * y)


def test_a_wide_parameter_is_not_narrowed_before_its_use(tmp_path):
    x, gain = torch.randn(64).bfloat16(), torch.randn(64)
    module = Function(lambda m, x: x * m.gain, gain=gain.bfloat16())
    model = Model.export(module, {"x": x}, tmp_path / "out")
    save_file({"gain": gain}, model.folder / "weights.safetensors")
    (actual,) = model.under({"name": "gain", "storage": "fp32", "compute": "fp32"}).run({"x": x})
    assert same_bits(actual, (x.float() * gain).bfloat16())


def scale(gain, x):
    return gain.to(x.dtype) * x


def test_fp32_math_drops_the_models_cast_of_a_parameter(tmp_path):
    x, gain = torch.randn(64).bfloat16(), torch.randn(64)
    module = Function(lambda m, x: scale(m.gain, x), gain=gain)
    model = Model.export(module, {"x": x}, tmp_path / "out")
    assert same_bits(model.run({"x": x})[0], scale(gain, x))
    (actual,) = model.under({"function": "scale", "math": "fp32"}).run({"x": x})
    assert same_bits(actual, (gain * x).bfloat16())
