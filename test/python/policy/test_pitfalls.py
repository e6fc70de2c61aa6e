"""Faults that people have reported against runtime casting hooks, each with its right result."""

import math
import re

import pytest
import torch
from torch import nn

from driver import Model, command, read_outputs
from models import Function


def linear(weight):
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = weight
    return layer


def test_attention_never_computes_with_its_childs_storage(tmp_path):
    attn = nn.MultiheadAttention(1, 1, bias=False)
    attn.in_proj_weight.fill_(0.3)
    attn.out_proj.weight.fill_(0.3)
    inputs = {name: torch.ones(1, 1, 1) for name in ("query", "key", "value")}
    model = Model.export(attn, inputs, tmp_path / "out")
    fp8 = {"kind": "weight", "storage": "fp8_e4m3", "compute": "fp32"}
    assert model.under(fp8).run(inputs)[0].item() == 0.09765625
    skipped = model.under(fp8, {"module": "out_proj", "skip": True})
    assert skipped.run(inputs)[0].item() == pytest.approx(0.09, rel=1e-6)


def test_cast_to_the_weights_dtype_does_not_see_storage(tmp_path):
    module = Function(lambda m, x: m.fc(x.to(m.fc.weight.dtype)), fc=linear(torch.ones(1, 1)))
    inputs = {"x": torch.tensor([[1.0625]])}
    model = Model.export(module, inputs, tmp_path / "out")
    model = model.under({"kind": "weight", "storage": "fp8_e4m3", "compute": "bf16"})
    assert model.run(inputs)[0].item() == 1.0625


def test_rule_that_misses_is_an_error_with_the_nearest_name(tmp_path):
    module = Function(lambda m, x: m.out(m.t_embedder(x)), out=nn.Linear(2, 2))
    module.t_embedder = nn.Linear(2, 2)
    inputs = {"x": torch.ones(1, 2)}
    model = Model.export(module, inputs, tmp_path / "out").under(
        {"kind": "weight", "storage": "fp8_e4m3"}, {"module": "time_embed*", "skip": True}
    )
    message = model.fail(inputs)
    assert re.search(r"policy\.yaml:4:\d+", message)
    assert "time_embed*" in message
    assert "t_embedder" in message


def test_patterns_stop_at_the_dots_that_they_spell(tmp_path):
    def forward(root, x):
        for layer in root.m.layers.values():
            x = layer(x)
        return root.m.mlp.gate(x) + root.m.mlp.gate_proj(x)

    layers = {name: Function(lambda m, x: x @ m.w, w=torch.ones(2, 2)) for name in ("1", "10")}
    mlp = {name: linear(torch.ones(2, 2)) for name in ("gate", "gate_proj")}
    parts = nn.ModuleDict({"mlp": nn.ModuleDict(mlp), "layers": nn.ModuleDict(layers)})
    model = Model.export(Function(forward, m=parts), {"x": torch.ones(1, 2)}, tmp_path / "out")
    report = model.under({"name": ["*.mlp.gate.*", "*.layers.1.*"], "storage": "fp16"}).explain()
    assert {p["name"]: p["storage"] for p in report["parameters"]} == {
        "m.mlp.gate.weight": "fp16",
        "m.mlp.gate_proj.weight": "fp32",
        "m.layers.1.w": "fp16",
        "m.layers.10.w": "fp32",
    }


def test_encoding_saturates_if_asked_and_says_so(tmp_path):
    weight = torch.tensor([[448, 464, 465, -1000, math.nan]]).T
    inputs = {"input": torch.ones(1, 1)}
    model = Model.export(linear(weight), inputs, tmp_path / "out")
    rule = {"name": "weight", "storage": "fp8_e4m3"}
    line, outputs = model.under({**rule, "overflow": "saturate"}).run_line(inputs)
    assert re.search(r"'weight'.* clipped 2 values", command(*line).stderr)
    expected = torch.tensor([[448, 448, 448, -448, math.nan]])
    torch.testing.assert_close(read_outputs(outputs)[0], expected, rtol=0, atol=0, equal_nan=True)
    assert "weight" in model.under(rule).fail(inputs)


@pytest.mark.parametrize("gather", ["direct", "collective"])
def test_uneven_shards_share_the_scale_of_the_whole_tensor(gather, tmp_path):
    weight = torch.rand(5, 4) + 1
    weight[4, 3] = 896
    inputs = {"input": torch.eye(4)}
    model = Model.export(linear(weight), inputs, tmp_path / "out")
    model = model.under({"kind": "weight", "storage": "fp8_e4m3:tensor"})
    line, outputs = model.run_line(inputs, outputs="rank{rank}")
    command(*line, "--ranks", 4, "--gather", gather)
    expected = (weight / 2).to(torch.float8_e4m3fn).float().T * 2
    for rank in range(4):
        assert torch.equal(read_outputs(outputs.with_stem(f"rank{rank}"))[0], expected)
