"""Products of one input as one step on the CPU, against PyTorch and against separate steps."""

import json
import math

import pytest
import torch
from torch.nn.functional import silu

import quantized
from driver import Model
from reference import all_same_bits, relative_error, same_bits

INPUTS, HIDDEN = 160, 301
FORMATS = ["bf16", "fp8_e5m2:tensor", "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"]


class Block(torch.nn.Module):
    """q, k and v, and a gated product. `axis` is that of the weights' inputs."""

    def __init__(self, axis):
        super().__init__()
        self.axis = axis
        # Only weights with rows of one length are merged.
        widths = ([130, 40, 3] if axis == -1 else [70] * 3) + [HIDDEN] * 2
        shapes = [(n, INPUTS) if axis == -1 else (INPUTS, n) for n in widths]
        self.matrices = torch.nn.ParameterList(torch.randn(shape) / 8 for shape in shapes)
        self.bias = torch.nn.Parameter(torch.randn(HIDDEN))

    def compute(self, inputs, extra):
        matrices = [w.T if self.axis == -1 else w for w in self.matrices]
        q, k, v, gate = (x @ w for x, w in zip(inputs[:4], matrices[:4], strict=True))
        up = torch.addmm(self.bias, inputs[4], matrices[4])
        return q, k, v, silu(gate) * up + extra, gate, up

    def forward(self, a, d, extra):
        return self.compute([a, a, a, d, d], extra)[:4]


class Apart(Block):
    """Products of different inputs are not merged, and one that is returned has no epilogue."""

    def forward(self, a, b, c, d, e, extra):
        return self.compute([a, b, c, d, e], extra)


def operands(rows, dtype):
    widths = {"a": INPUTS, "d": INPUTS, "extra": HIDDEN}
    return {name: torch.randn(rows, width).to(dtype) for name, width in widths.items()}


def with_copies(inputs):
    a, d = inputs["a"], inputs["d"]
    return inputs | {"b": a.clone(), "c": a.clone(), "e": d.clone()}


def list_merged(model):
    """For each merged step, how many products it has, and whether an epilogue."""
    steps = json.loads((model.artifact / "schedule.json").read_text())["schedule"]["steps"]
    return [(len(s["products"]), bool(s.get("epilogue"))) for s in steps if "products" in s]


@pytest.fixture(scope="module", params=[(-1, torch.bfloat16), (-2, torch.float32)], ids=str)
def exported(request, tmp_path_factory):
    axis, dtype = request.param
    block, apart = Block(axis).to(dtype), Apart(axis).to(dtype)
    apart.load_state_dict(block.state_dict())
    example = operands(3, dtype)
    models = [
        Model.export(
            module, x, tmp_path_factory.mktemp("merged") / "out", {n: {0: "rows"} for n in x}
        )
        for module, x in [(block, example), (apart, with_copies(example))]
    ]
    return block, dtype, models


def compile_both(models, format):
    rule = {"kind": "weight", "storage": format}
    merged, apart = (model.under(rule).compile("--target", "cpu") for model in models)
    assert list_merged(merged) == [(3, False), (2, True)]
    assert not list_merged(apart)
    return merged, apart


def run(model, inputs, *options):
    return model.run(inputs, "--target", "cpu", *options)


@pytest.mark.parametrize("format", FORMATS)
def test_results_are_pytorchs_with_the_bits_of_separate_steps(exported, format):
    block, dtype, models = exported
    merged, apart = compile_both(models, format)
    reference = Block(block.axis).double()
    reference.bias.data = block.bias.double()
    for wide, weight in zip(reference.matrices, block.matrices, strict=True):
        wide.data = quantized.rounded(weight, format, block.axis).double()
    for rows, options in [
        (1, ["--threads", 3]),
        (5, ["--threads", 1, "--ranks", 3, "--gather", "collective"]),
        (600, ["--threads", 4, "--ranks", 2, "--gather", "direct"]),
    ]:
        inputs = operands(rows, dtype)
        outputs = run(merged, inputs, *options)
        *wanted, _gate, _up = run(apart, with_copies(inputs))
        assert all_same_bits(outputs, wanted)
        expected = reference(**{name: x.double() for name, x in inputs.items()})
        for pair in zip(outputs, expected, strict=True):
            assert relative_error(*pair) < max(torch.finfo(dtype).eps, 2e-6)


def test_not_even_a_nans_bits_depend_on_threads(exported):
    _, dtype, models = exported
    merged, _ = compile_both(models, "bf16")
    inputs = operands(40, dtype)
    inputs["d"][::2, 0] = math.nan
    inputs["extra"][::3] = -math.nan
    one, *others = (run(merged, inputs, "--threads", threads)[3] for threads in (1, 3, 7))
    assert one[::2].isnan().all()
    assert all(same_bits(one, other) for other in others)
