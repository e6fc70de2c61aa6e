"""What `train=True` and `--train` write, and what they refuse."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import diecast
import steps
import trainees
from diecast.exporter.command import main as export_command
from driver import Model
from models import Function, small_llama
from reference import relative_error

X = {"x": torch.randn(6, 4, generator=torch.Generator().manual_seed(0))}


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, g):
        return g * -ctx.factor, None


class Quantized(torch.autograd.Function):
    """Has several results, saves an intermediate value, and changes a gradient in place."""

    @staticmethod
    def forward(ctx, x, scale):
        codes = (x / scale).round()
        ctx.save_for_backward(codes)
        return codes.clamp(-2, 2) * scale, codes.long(), codes.abs()

    @staticmethod
    def backward(ctx, g, _, unused):
        (codes,) = ctx.saved_tensors
        dx = g.clone()
        dx[codes.abs() > 2] = 0
        return dx + unused, (g * codes).sum(0) * torch.tensor([1.0, 2.0, 3.0, 4.0])


class Counting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.count = count
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        ctx.count.add_(1)
        return g, None


class Shifted(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, g: g + X["x"])


def changed_in_secret(m, x):
    y = m.fc(x)
    y.data.clamp_(-1, 1)
    return y.square().sum()


def with_lasting_noise(m, x):
    if not hasattr(m, "noise"):
        m.noise = torch.rand_like(x)
    return (m.fc(x) * m.noise).sum()


def around(function, **parts):
    return Function(function, fc=nn.Linear(4, 4), **parts)


REFUSED = {
    "scalar loss, found tensor<6x4xf32>": lambda m, x: m.fc(x),
    "depend on a parameter": lambda m, x: m.fc(x).detach().sum(),
    "calls torch.manual_seed": lambda m, x: torch.manual_seed(0) and F.dropout(m.fc(x)).sum(),
    "generator of its own": lambda m, x: m.fc(x.bernoulli(generator=torch.Generator())).sum(),
    "depends on 'self.noise'": with_lasting_noise,
    "running statistics": lambda m, x: m.norm(m.fc(x)).sum(),
    "Reversed .* takes a Function": lambda m, x: Reversed.apply(m.fc(x), m).sum(),
    "changes an operand in place": lambda m, x: Counting.apply(m.fc(x), m.norm.running_var).sum(),
    "not among its arguments": lambda m, x: Shifted.apply(m.fc(x)).sum(),
    "behind autograd's back": changed_in_secret,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_give_wrong_gradients_is_refused(cause, tmp_path):
    with pytest.raises(diecast.ExportError, match=cause):
        steps.export(around(REFUSED[cause], norm=nn.BatchNorm1d(4)), X, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_function_gives_its_own_gradient(tmp_path):
    def forward(m, x):
        y, codes, _ = Quantized.apply(Reversed.apply(m.fc(x), 0.5), m.scale)
        return (Reversed.apply(m.fc(y).relu_(), 3) * codes).sin().sum()

    module = around(forward, scale=torch.full((4,), 0.25))
    model = steps.export(module, {"x": torch.zeros(3, 4)}, tmp_path / "out", {"x": {0: "n"}})
    step, (losses, gradients) = steps.run(model, [X]), steps.autograd(module, [X])
    torch.testing.assert_close((step.losses, step.gradients), (losses, gradients))


def test_checkpointed_code_and_frozen_parameters(tmp_path):
    module = around(lambda m, x: checkpoint(m.fc, m.fc(x).tanh(), use_reentrant=False).sum())
    module.fc.bias.requires_grad = False
    step = steps.run(steps.export(module, X, tmp_path / "out"), [X])
    torch.testing.assert_close(step.gradients, steps.autograd(module, [X])[1])


def test_a_loss_without_targets_has_a_gradient_of_zero(tmp_path):
    module = around(lambda m, x, y: F.cross_entropy(m.fc(x), y))
    batch = {**X, "y": torch.full((6,), -100)}
    model = steps.export(module, batch, tmp_path / "out").compile()
    step = steps.run(model, [batch])
    assert step.losses[0].isnan()
    assert not steps.flat(step.gradients).any()
    assert "out of range" in model.fail({**X, "y": torch.full((6,), 4)})


def test_the_command_exports_a_bf16_model_with_its_loss(tmp_path):
    module = small_llama(tied=True).bfloat16()
    module.save_pretrained(tmp_path / "checkpoint")
    assert export_command([str(tmp_path / "checkpoint"), "--train", "-o", str(tmp_path / "o")]) == 0
    batches = [trainees.text(rank) for rank in range(2)]
    step = steps.run(Model(tmp_path / "o"), batches)
    exact, narrow = (steps.autograd(m, batches)[1] for m in (copy.deepcopy(module).float(), module))
    for name, expected in exact.items():
        theirs = relative_error(narrow[name], expected)
        assert relative_error(step.gradients[name], expected) < 1.5 * theirs, name
