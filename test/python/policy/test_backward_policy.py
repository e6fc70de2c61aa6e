"""What a policy does to each backward op, against the same arithmetic spelt out in fp64."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import handwritten
from driver import ROOT, command
from reference import relative_error

NAMES = [f"layers.{name}.weight" for name in ("0.fc", "1.fc", "1.norm", "2.fc")]


@pytest.fixture
def step(tmp_path):
    weights = {
        name: torch.randn(64) if "norm" in name else torch.randn(64, 64) / 8 for name in NAMES
    }
    text = Path(ROOT, "test/Inputs/training.mlir").read_text()
    model = handwritten.write(tmp_path, "", weights)
    model.ir.write_text(text)
    return model, list(weights.values()), {"x": torch.randn(32, 64), "dy": torch.randn(32, 64)}


def run(model, inputs, *options):
    line, outputs = model.run_line(inputs)
    command(*line, *options)
    return load_file(outputs)


def emulate(weights, inputs, dtypes, reduce):
    """A layer's three products round their operands, and all results but dW, to its dtype."""
    a, b, s, c = weights
    ta, tb, tc = dtypes

    def product(left, right, dtype, result):
        return (left.to(dtype).double() @ right.to(dtype).double()).to(result).float()

    x, dy = inputs["x"], inputs["dy"]
    h0 = product(x, a.T, ta, ta)
    h1 = product(h0, b.T, tb, tb)
    d2 = product(dy, c, tc, tc)
    d0 = product(d2 * s, b, tb, tb)
    return [
        product(d0.T, x, ta, reduce),
        product((d2 * s).T, h0, tb, reduce),
        (d2 * h1).sum(0),
        product(dy.T, h1 * s, tc, reduce),
    ]


@pytest.mark.parametrize("reduce", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [(), ("--unfused",)])
def test_each_product_has_its_own_layers_compute(step, reduce, options):
    model, weights, inputs = step
    dtypes = [torch.float16, torch.bfloat16, torch.float32]
    rules = [{"module": f"layers.{i}.fc", "compute": str(t)} for i, t in enumerate(dtypes)]
    outputs = run(model.under(*rules, {"kind": "weight", "reduce": str(reduce)}), inputs, *options)
    expected = emulate(weights, inputs, dtypes, reduce)
    # One product in another dtype would be 1e-3 away. The order of a sum flips a few roundings.
    for name, gradient in zip(NAMES, expected, strict=True):
        assert relative_error(outputs[f"grad.{name}"], gradient) < 2e-4, name


def test_no_rules_leave_the_backward_pass_in_fp32(step):
    model, weights, inputs = step
    outputs = run(model, inputs)
    expected = emulate(weights, inputs, [torch.float32] * 3, torch.float32)
    for name, gradient in zip(NAMES, expected, strict=True):
        assert relative_error(outputs[f"grad.{name}"], gradient) < 1e-6, name


@pytest.mark.parametrize("gather", ["bf16", "fp8_e4m3:channel", "mxfp8"])
def test_groups_and_resharding_change_no_bit(step, gather):
    model, _, inputs = step
    base = {"kind": "weight", "compute": "bf16", "gather": gather}
    expected = run(model.under(base), inputs)
    for rule in [
        {"module": "*", "reshard": False},
        {"module": "*", "group": "all"},
        {"kind": "other", "group": "{block}.norms"},
    ]:
        actual = run(model.under(base, rule), inputs, "--gather", "collective")
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_frozen_parameters_have_no_gradient(step):
    model, _, inputs = step
    rules = [{"module": "layers.0", "frozen": True}, {"module": "layers.2", "storage": "mxfp8"}]
    assert set(run(model.under(*rules), inputs)) == {"output0", *(f"grad.{n}" for n in NAMES[1:3])}
