"""What `diecast explain` says of the rules and weights of exported models."""

import re

import pytest
import torch
from torch import nn

import zoo
from driver import ROOT, Model, command

FP8 = {"kind": ["weight", "embedding"], "storage": "fp8_e4m3:channel", "compute": "bf16"}
EXAMPLE = [
    FP8,
    {"module": "lm_head", "output": "fp32"},
    {"class": "*Norm", "storage": "fp32"},
    {"function": "apply_rotary*", "math": "fp32"},
]


def explain_text(model, *options):
    return command("explain", model.ir, "--policy", model.policy, *options).stdout


def codes(report):
    return [warning["code"] for warning in report["warnings"]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_dtype_names_its_rule(tmp_path_factory, dtype):
    model = zoo.exported(tmp_path_factory, "tied-llama", dtype).under(*EXAMPLE)
    report = model.explain("--strict", "--weights", model.folder)
    parameters = {p["name"]: p for p in report["parameters"]}
    first, second, third = (f"{model.policy}:{line}" for line in (3, 4, 5))
    table = parameters["model.embed_tokens.weight"]
    assert table["rules"] == {"storage": first}
    lookup, head = table["uses"]
    assert lookup["rules"] == {"compute": first}
    assert head["rules"] == {"compute": first, "output": second}
    assert parameters["model.norm.weight"]["rules"] == {"storage": third}

    text = explain_text(model)
    assert re.search(r"\{0-1\}.mlp.up_proj.weight .* 2 x .* policy.yaml:3 storage, compute\n", text)
    assert "in lm_head: compute bf16 by policy.yaml:3, output fp32 by policy.yaml:4" in text


class Indirect(nn.Module):
    def __init__(self):
        super().__init__()
        names = ["left", "right", "scaled", "sliced", "positions", "plain"]
        for name in names:
            self.register_parameter(name, nn.Parameter(torch.randn(8, 8)))
        self.gain = nn.Parameter(torch.ones(8))

    def forward(self, x):
        x = (x + self.positions[: x.shape[0]]) @ self.plain
        joined = x @ torch.cat([self.left, self.right], 1)
        return joined, x @ (self.scaled * self.gain), x @ self.sliced[: x.shape[0]].T


def test_matrices_that_kind_weight_misses_are_named(tmp_path):
    model = Model.export(Indirect(), {"x": torch.ones(5, 8)}, tmp_path / "out", {"x": {0: "rows"}})
    missed = ["left", "right", "scaled", "sliced"]
    (warning,) = model.under(FP8).explain()["warnings"]
    assert warning["code"] == "missed-weight"
    assert sorted(re.findall(r"'(\w+)'", warning["message"].split("because")[0])) == missed
    assert codes(model.under(FP8, {"name": missed, "storage": "fp8_e4m3"}).explain()) == []


def test_fp8_for_every_weight_of_a_mixture_narrows_its_routers(tmp_path_factory):
    report = zoo.exported(tmp_path_factory, "mixtral").under(FP8).explain()
    assert codes(report) == ["narrowed-router"]
    assert "'model.layers.1.mlp.gate.weight'" in report["warnings"][0]["message"]


def test_the_manual_has_every_code():
    manual = (ROOT / "docs/explain.md").read_text()
    documented = set(re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE))
    assert documented >= {
        *("overridden-rule", "clipped", "underflow", "narrow-gather", "narrow-wire"),
        *("narrowed-buffer", "narrowed-norm", "narrowed-router", "missed-weight"),
    }
