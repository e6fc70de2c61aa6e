"""IR with no names: constants become parameters, and attention is found by its structure."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from driver import Model, command
from gpu import simulate
from handwritten import lower_to_upstream, positional, write
from models import Function
from reference import relative_error, through_scaled_e4m3

WIDTH = 8
RULE = {"kind": "weight", "storage": "fp8_e4m3:channel", "compute": "fp32"}
WEIGHTS = torch.randn(4, WIDTH, WIDTH, generator=torch.Generator().manual_seed(0))
SQUARE = f"[{WIDTH}, {WIDTH}]f32"


def spell(weight):
    return "0x" + weight.numpy().tobytes().hex()


def multiply(result, lhs, rhs):
    types = f"{SQUARE}, {SQUARE}) outs(%zeros : {SQUARE}) -> {SQUARE}"
    return f"%{result} = linalg.matmul ins(%{lhs}, %{rhs} : {types}"


@pytest.fixture
def attention(tmp_path):
    """One weight is a resource, as torch-mlir writes them."""
    text = f"""func.func @forward(%x: {SQUARE}) -> {SQUARE} {{
      %wq = arith.constant dense<"{spell(WEIGHTS[0])}"> : {SQUARE}
      %wk = arith.constant dense<"{spell(WEIGHTS[1])}"> : {SQUARE}
      %wv = arith.constant dense<"{spell(WEIGHTS[2])}"> : {SQUARE}
      %wo = arith.constant dense_resource<out> : {SQUARE}
      %zeros = arith.constant dense<0.0> : {SQUARE}
      %e = tensor.empty() : {SQUARE}
      {multiply("q", "x", "wq")}
      {multiply("k", "x", "wk")}
      {multiply("v", "x", "wv")}
      %t = linalg.transpose ins(%k : {SQUARE}) outs(%e : {SQUARE}) permutation = [1, 0]
      {multiply("s", "q", "t")}
      %p = linalg.softmax dimension(1) ins(%s : {SQUARE}) outs(%e : {SQUARE}) -> {SQUARE}
      {multiply("a", "p", "v")}
      {multiply("y", "a", "wo")}
      return %y : {SQUARE}
    }}
    {{-# dialect_resources: {{ builtin: {{ out: "0x04000000{spell(WEIGHTS[3])[2:]}" }} }} #-}}"""
    return write(tmp_path, text)


def attend(x, weights):
    q, k, v = (x @ weight for weight in weights[:3])
    return (q @ k.T).softmax(1) @ v @ weights[3]


def test_constants_are_weights_of_one_attention(attention):
    report = attention.under(RULE).explain()
    found = [(p["name"], p["storage"], p["uses"][0]["fused"]) for p in report["parameters"]]
    assert found == [(f"const{i}", "fp8_e4m3:channel", True) for i in range(4)]
    assert [(u["attention"], len(u["parameters"])) for u in report["units"]] == [(True, 4)]


def test_every_path_carries_the_values(attention, tmp_path):
    x = torch.randn(WIDTH, WIDTH) / 4
    inputs, model = positional(x), attention.under(RULE)
    wanted = attend(x, through_scaled_e4m3(WEIGHTS, 1))
    results = [
        model.run(inputs, "--ranks", 3),
        model.compile().run(inputs),
        simulate(model, inputs, "--target", "sm_80")[0],
        lower_to_upstream(model, tmp_path).run(inputs),
    ]
    assert all(relative_error(y, wanted) < 1e-5 for (y,) in results)
    assert relative_error(attention.run(inputs)[0], attend(x, WEIGHTS)) < 1e-5


def test_given_weights_replace_the_constants(attention):
    x, weights = torch.randn(WIDTH, WIDTH) / 4, WEIGHTS.clone()
    weights[3] = torch.eye(WIDTH)
    save_file({"const3": weights[3]}, attention.folder / "weights.safetensors")
    assert relative_error(attention.run(positional(x))[0], attend(x, weights)) < 1e-5


def test_an_export_can_be_compiled_into_and_still_give_the_weights(tmp_path):
    module = Function(lambda self, x: x * self.gain)
    module.register_buffer("gain", torch.tensor([2.0, 3.0]), persistent=False)
    inputs = {"x": torch.ones(2)}
    model = Model.export(module, inputs, tmp_path / "model")
    command("compile", model.folder, "-o", model.folder)
    assert (model.folder / "constants.safetensors").exists()
    assert replace(model, artifact=model.folder).run(inputs)[0].tolist() == [2, 3]
