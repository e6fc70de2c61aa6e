"""Gradients over ranks, from an export to the files of `diecast run`."""

import pytest
import torch
from safetensors.torch import load_file

import quantized
import steps
from driver import MPIRUN, command

each_launcher = pytest.mark.parametrize("mpirun", [False, True], ids=["one process", "mpirun"])


def run_ranks(model, batches, mpirun=False):
    launcher = [*MPIRUN, "-n", str(len(batches))] if mpirun else []
    return steps.run(model, batches, "--gather", "collective", launcher=launcher)


class Scaled(torch.nn.Module):
    """The weight's gradient is x, and the gain's is x's first value."""

    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(1, 5, bias=False)
        self.gain = torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        return self.fc(x).sum() + self.gain * x[0, 0], self.gain * x


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    return steps.export(Scaled(), {"x": torch.ones(1, 1)}, tmp_path_factory.mktemp("scaled") / "m")


UNEQUAL = [{"x": torch.tensor([[value]])} for value in (256.0, 1.0, 1.0, 1.0)]


@each_launcher
@pytest.mark.parametrize(("reduce", "mean"), [("fp32", 64.75), ("bf16", 64), ("fp16", 64.75)])
def test_gradients_are_summed_in_the_reduce_dtype(scaled, reduce, mean, mpirun):
    model = scaled.under({"kind": "weight", "compute": "bf16", "reduce": reduce})
    step = run_ranks(model, UNEQUAL, mpirun)
    assert [result["grad.fc.weight"].tolist() for result in step.outputs] == [
        [[mean]] * rows for rows in (2, 2, 1, 0)
    ]
    # The gain's gradient stays in fp32.
    counts = [step.stats[key] for key in ("all_gathers", "reduce_scatters", "all_reduces")]
    assert counts == [1, len({reduce, "fp32"}), 0]


@each_launcher
def test_every_rank_has_all_of_a_scalar(scaled, mpirun):
    step = run_ranks(scaled, UNEQUAL, mpirun)
    for batch, result in zip(UNEQUAL, step.outputs, strict=True):
        assert torch.equal(result["output1"], 1.5 * batch["x"])
        assert (result["grad.gain"].shape, result["grad.gain"].item()) == ((), 64.75)


def test_a_scalar_is_saved_with_no_axes(scaled, tmp_path):
    model = scaled.under({"name": "gain", "storage": "bf16"})
    files = ["--policy", model.policy, "--weights", model.folder, "-o", tmp_path / "saved"]
    command("convert", model.ir, "--role", "storage", *files)
    (file,) = (tmp_path / "saved").glob("*.safetensors")
    gain = load_file(file)["gain"]
    assert (gain.shape, gain.dtype, gain.item()) == ((), torch.bfloat16, 1.5)


def test_one_file_for_all_ranks_gradients_is_warned_of(scaled):
    line, _ = scaled.run_line(UNEQUAL[0])
    assert "only rank 0's rows" in command(*line, "--ranks", 2).stderr


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(2051, 127), torch.nn.Linear(127, 2051)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.embed(ids)).square().mean()


@pytest.mark.parametrize("target", [(), ("--target", "sm_80", "--simulate")], ids=["cpu", "gpu"])
def test_a_tied_weights_gradients_are_added_in_one_buffer(tmp_path, target):
    module, batch = Tied(), {"ids": torch.tensor([7, 2050, 7])}
    step = steps.run(steps.export(module, batch, tmp_path / "m"), [batch], *target)
    expected = steps.autograd(module, [batch])[1]
    torch.testing.assert_close(step.gradients, expected, rtol=1e-4, atol=1e-5)
    assert step.stats["arena_bytes"] < 2 * module.embed.weight.nbytes


class Adapted(torch.nn.Module):
    """A layer with a low-rank adapter, after one whose gradient passes through it."""

    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(8, 72, bias=False)
        self.base = torch.nn.Linear(72, 150, bias=False)
        self.down = torch.nn.Linear(72, 2, bias=False)
        self.up = torch.nn.Linear(2, 150, bias=False)
        # Rows and columns of unlike sizes, so that scales along each axis round differently.
        self.base.weight.data *= torch.randn(150, 72).mul(4).exp().clamp(max=50) / 10

    def forward(self, x):
        h = self.first(x)
        return (self.base(h) + self.up(self.down(h))).square().mean()


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    torch.manual_seed(0)
    module = Adapted()
    folder = tmp_path_factory.mktemp("adapted") / "m"
    return steps.export(module, {"x": torch.ones(4, 8)}, folder), module


def adapted_gradients(module, x, forward, backward):
    """By hand, in fp64, where the base weight is `forward` for y and `backward` for dX."""
    first, down, up = (layer.weight.double() for layer in (module.first, module.down, module.up))
    h = x.double() @ first.T
    y = h @ forward.double().T + h @ down.T @ up.T
    dy = 2 * y / y.numel()
    dh = dy @ backward.double() + dy @ up @ down
    return {
        "first": dh.T @ x.double(),
        "base": dy.T @ h,
        "down": (dy @ up).T @ h,
        "up": dy.T @ h @ down.T,
    }


@pytest.mark.parametrize("field", ["storage", "gather"])
@pytest.mark.parametrize("format", ["mxfp8", "fp8_e4m3:tensor", "fp8_e4m3:block"])
def test_gradients_pass_through_a_quantised_weight(adapted, field, format):
    model, module = adapted
    weight = module.base.weight
    forward = backward = quantized.rounded(weight, format)
    if format == "mxfp8":
        backward = quantized.rounded(forward if field == "storage" else weight, format, axis=-2)
        assert not torch.equal(forward, backward)
    x = torch.randn(3, 4, 8)
    expected = adapted_gradients(module, x.flatten(0, 1), forward, backward)
    if field == "storage":
        del expected["base"]

    rule = {"module": "base", field: format, "compute": "fp32", "frozen": field == "storage"}
    model = model.under(rule)
    step = run_ranks(model, [{"x": each} for each in x], mpirun=format == "mxfp8")
    assert set(step.gradients) == {f"{name}.weight" for name in expected}
    for name, gradient in expected.items():
        assert (step.gradients[f"{name}.weight"] - gradient).norm() < 1e-6 * gradient.norm(), name
    assert step.stats["reduce_scatters"] == 1
    assert (step.stats["master_bytes"] > 0) == (field == "gather")
