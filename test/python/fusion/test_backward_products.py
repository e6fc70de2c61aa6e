"""dX = dY W, which sums along a weight's channels: on the CPU and in the simulator."""

import random

import pytest
import torch

import quantized
import steps
from gpu import TARGETS, simulate
from models import Function
from products import DTYPES, Product, Products
from quantized import uneven
from reference import same_bits

each_target = pytest.mark.parametrize("target", ["cpu", *TARGETS])
PRODUCTS = [
    Product(208, 144, "fp8_e4m3:channel", "bf16"),
    # Deep enough for a GPU to split the sum.
    Product(600, 48, "fp8_e5m2:channel", "fp16", axis=0),
    Product(77, 131, "fp8_e4m3fnuz:channel", "fp32", margin=(5, 1)),
    Product(131, 37, "fp8_e4m3:channel", "bf16", axis=0, margin=(3, 16)),
    Product(300, 144, "fp8_e4m3:block", "bf16"),
]


def compile_for(model, target):
    """Checks that every use is fused, and returns what runs the artifact."""
    uses = [use for p in model.explain()["parameters"] for use in p["uses"]]
    assert len(uses) > 1
    assert all(use["fused"] for use in uses)
    if target == "cpu":
        return model.compile().run
    compiled = model.compile("--target", target, "--ptx-only")

    def run(*arguments):
        outputs, counters = simulate(compiled, *arguments)
        assert counters["bank_conflicts"] == 0
        return outputs

    return run


@each_target
def test_exact_bits_with_shards_along_the_sum(target, tmp_path):
    # sm_89 differs from sm_80 only in how it widens e4m3.
    pairs = PRODUCTS[:1] if target == "sm_89" else PRODUCTS
    products = Products(tmp_path, [each for p in pairs for each in p.with_backward()])
    run, generator = compile_for(products.model, target), random.Random(target)
    staged = "direct" if target == "cpu" else "staged"
    for ranks, gather, most in [(1, "direct", 17), (3, staged, 65), (7, "collective", 130)]:
        rows = [most if p.backward else generator.randint(0, 2) for p in products.products]
        for inputs in map(products.inputs, (rows, [1] * len(rows))):
            outputs = run(inputs, "--ranks", ranks, "--gather", gather)
            for p, got, want in zip(
                products.products, outputs, products.expect(inputs), strict=True
            ):
                assert torch.equal(got, want), (p, ranks)


@pytest.mark.parametrize("target", ["cpu", "sm_90a"])
def test_each_scaled_weight_is_rounded_to_compute(target, tmp_path):
    """Times the identity, the second product of each pair gives back the weight."""
    pairs = [Product(70, 48, "fp8_e4m3:channel", compute) for compute in DTYPES]
    weight = torch.randn(70, 48) * torch.logspace(-3, 3, 70)[:, None]
    products = [each for p in pairs for each in p.with_backward()]
    products = Products(tmp_path, products, {f"p{i}.weight": weight.clone() for i in (0, 2, 4)}, 70)
    inputs = {f"x{i}": torch.eye(70, p.k) for i, p in enumerate(products.products)}
    outputs = compile_for(products.model, target)(inputs, "--ranks", 3)
    for dtype, got in zip(DTYPES.values(), outputs[1::2], strict=True):
        assert torch.equal(got, quantized.rounded(weight, "fp8_e4m3:channel").to(dtype).float())


def test_the_cpus_bits_depend_on_neither_ranks_nor_threads(tmp_path):
    pair = Product(700, 300, "fp8_e4m3:channel", "bf16").with_backward()
    products = Products(tmp_path, pair, {"p0.weight": torch.randn(700, 300)})
    run = compile_for(products.model, "cpu")
    inputs = {"x0": torch.randn(1, 300), "x1": torch.randn(60, 700)}
    first = run(inputs, "--threads", 1)[1]
    for ranks, threads in ((2, 3), (5, 2), (8, 7)):
        assert same_bits(run(inputs, "--ranks", ranks, "--threads", threads)[1], first)


SCALINGS = ["", ":tensor", ":channel", ":block"]
FORMATS = [*DTYPES, "mxfp8", "mxfp8:floor"]
FORMATS += [f"fp8_{bits}{scaling}" for bits in ("e4m3", "e5m2", "e4m3fnuz") for scaling in SCALINGS]


def for_backward(weight, format, axis):
    """As dX sees it in bf16. MXFP8 is made again, along the other axis."""
    axis = -3 - axis if format.startswith("mxfp8") else axis
    return quantized.rounded(weight, format, axis).bfloat16().float()


def differentiate(model, target, inputs):
    """The gradients on 2 ranks, after a check that weights are fused in both passes."""
    weights = [p for p in model.explain()["parameters"] if p["name"].startswith("w")]
    assert [[use["fused"] for use in p["uses"]] for p in weights] == [[True, True]] * len(weights)
    compiling, running = ([], []) if target == "cpu" else (["--ptx-only"], ["--simulate"])
    model = model.compile("--target", target, *compiling)
    return steps.run(model, [inputs] * 2, *running).gradients


@pytest.mark.parametrize(("target", "axis"), [("cpu", -1), ("cpu", -2), ("sm_90a", -1)])
def test_every_format_in_a_training_step(target, axis, tmp_path):
    """Where dY is the identity, dX is the weight."""
    count = range(len(FORMATS))
    turn = (lambda w: w.T) if axis == -1 else (lambda w: w)

    def forward(m, dy):
        parts = [(getattr(m, f"x{i}"), getattr(m, f"w{i}")) for i in count]
        return sum(((x + 1) @ turn(w) * dy).sum() for x, w in parts)

    weights = {f"w{i}": uneven(136, 136) for i in count}
    module = Function(forward, **weights, **{f"x{i}": torch.zeros(16, 136) for i in count})
    for name in weights:
        module.get_parameter(name).requires_grad_(False)
    inputs = {"x": torch.eye(136)[::9]}
    rules = [{"name": f"w{i}", "gather": FORMATS[i], "compute": "bf16"} for i in count]
    rules.append({"name": "w*", "overflow": "saturate"})
    model = steps.export(module, inputs, tmp_path / "out").under(*rules)
    gradients = differentiate(model, target, inputs)
    for i, format in enumerate(FORMATS):
        expected = turn(for_backward(weights[f"w{i}"], format, axis)).T[::9]
        assert torch.equal(gradients[f"x{i}"], expected), format


@pytest.mark.parametrize(
    ("format", "axis", "gpu"),
    [("fp8_e4m3:channel", -1, "sm_80"), ("fp8_e4m3:channel", -2, "sm_90a"), ("mxfp8", -1, "sm_89")],
)
def test_experts_in_a_training_step(format, axis, gpu, tmp_path):
    turn = (lambda w: w.mT) if axis == -1 else (lambda w: w)

    def forward(m, dy, ids):
        return (torch.bmm(m.x[:, None] + 1, turn(m.w[ids]))[:, 0] * dy).sum()

    module = Function(forward, x=torch.randint(4, (48, 48)).float(), w=uneven(3, 48, 48))
    inputs = {"x": torch.eye(48), "y": torch.randint(3, (48,))}
    model = steps.export(module, inputs, tmp_path / "out")
    model = model.under({"kind": "weight", "gather": format, "compute": "bf16"})
    module.w.data = for_backward(module.w, format, axis)
    expected = steps.autograd(module, [inputs])[1]
    for target in ("cpu", gpu):
        torch.testing.assert_close(differentiate(model, target, inputs), expected, rtol=0, atol=0)
