"""Dropout and other random ops in a module that trains."""

import re
import subprocess

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import diecast
import steps
import trainees
from driver import BIN
from masks import SameMasks, splitmix64
from models import Function, small_gpt2


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


def step(module, batch):
    torch.manual_seed(1)
    loss = module(**batch).loss
    return loss, dict(torch.autograd.grad(loss, dict(module.named_parameters())))


def test_gpt2_follows_pytorch_under_the_same_masks_and_in_eval_mode():
    assert splitmix64(1234567, 1)[0] == 6457827717110365317
    model, batch = small_gpt2(), trainees.text(0)
    fast = diecast.compile(model, (), batch, train=True)
    quiet = step(model, batch)
    torch.testing.assert_close(step(fast, batch), quiet)
    with SameMasks():
        expected = step(model.train(), batch)
    assert not torch.allclose(expected[0], quiet[0])
    torch.testing.assert_close(step(fast.train(), batch), expected)
    torch.testing.assert_close(step(fast.eval(), batch), quiet)
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(1).get_state())


def _kinds(self, x):
    y = x * self.scale
    return (
        self.plain(y),
        self.plain(y).add_(0),
        F.dropout(y * 1, 0.25, self.training, inplace=True),
        F.dropout2d(y, 0.25, self.training),
        F.dropout(y, 0.25),
        F.dropout(y, 1.0, self.training),
    )


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
def test_each_call_and_each_dropout_has_a_mask_of_its_own(target, tmp_path):
    model = Function(_kinds, scale=torch.ones(()), plain=nn.Dropout(0.25))
    shape, options = (
        (32, 32, 4, 8) if target == "cpu" else (16, 16, 2, 2),
        {"simulate": target != "cpu"},
    )
    x = torch.ones(shape, requires_grad=True)
    example, dynamic = torch.ones(3, 5, *shape[2:], requires_grad=True), {"x": {0: "n", 1: "c"}}
    diecast.compile(model, example, train=True, target=target, dynamic=dynamic, **options).save(
        tmp_path
    )
    fast = diecast.load(tmp_path, **options)

    state = torch.get_rng_state()
    (*first, nothing), (*second, _) = fast(x), fast(x)
    assert not nothing.any()
    torch.testing.assert_close(torch.stack(first).unique(), torch.tensor([0, 4 / 3]))
    assert torch.equal(first[3], first[3][..., :1, :1].expand(shape))
    # Five standard deviations, for the share that is dropped and for each correlation.
    masks = torch.stack([*first, *second, first[0].roll(1)]).flatten(1) == 0
    limits = torch.full((11,), 5 / x.numel() ** 0.5)
    limits[[3, 8]] = 5 / shape[0]
    assert ((masks.float().mean(1) - 0.25).abs() < limits * (0.25 * 0.75) ** 0.5).all()
    assert (
        (masks.float().corrcoef() - torch.eye(11)).abs() < limits.maximum(limits[:, None])
    ).all()

    # The later call has replaced the first one's activations, so that runs again.
    weights = torch.randn(5, *shape)
    (gradient,) = torch.autograd.grad((torch.stack(first) * weights).sum(), x)
    torch.testing.assert_close(gradient, (torch.stack(first) * weights).sum(0))
    torch.set_rng_state(state)
    torch.testing.assert_close(fast(x)[:5], first)
    assert [torch.equal(y, x) for y in fast.eval()(x)] == [True] * 4 + [False, True]


def test_parts_can_be_in_different_modes(tmp_path):
    parts = {name: nn.Sequential(nn.Linear(2, 64), nn.Dropout()) for name in ("left", "right")}
    model = Function(lambda self, x: (self.left(x), self.right(x)), **parts)
    model.right.eval()
    fast = diecast.compile(model, x := torch.randn(3, 2), train=True)
    fast.save(tmp_path)
    loaded = diecast.load(tmp_path)

    def drops(module):
        return [not y.all() for y in module(x)]

    for module in fast, loaded:
        assert drops(module) == [True, False]
        assert drops(module.eval()) == [False, False]
        assert drops(module.train()) == [True, True]
        module.right.eval()
    assert drops(fast) == [True, False]
    fast.eval().right.train()
    assert drops(fast) == [False, True]
    with pytest.raises(diecast.RunError, match="others in eval mode"):
        loaded(x)


def test_a_branch_on_a_size_counts_in_either_mode():
    def forward(self, x):
        return self.drop(self.fc(x)) * (2 if not self.training and x.shape[0] > 5 else 1)

    model = Function(forward, fc=nn.Linear(2, 2), drop=nn.Dropout())
    fast = diecast.compile(model, torch.randn(3, 2), train=True, dynamic={"x": {0: "rows"}})
    x = torch.randn(6, 2)
    assert fast(x).shape == (6, 2)
    with pytest.raises(diecast.RunError, match=r"exported for x.shape\[0\] <= 5"):
        fast.eval()(x)


def test_other_distributions():
    def forward(self, x):
        if torch.rand([]) < 0.0:
            return x
        draws = (
            torch.rand_like(x),
            torch.randn(x.shape),
            torch.empty_like(x).uniform_(-1, 3),
            torch.empty_like(x).normal_(1, 2),
            torch.empty_like(x).bernoulli_(0.25),
            torch.bernoulli(x / 4),
        )
        return torch.stack(draws) * self.scale

    model, x = Function(forward, scale=torch.ones(())), torch.ones(20_000)
    fast = diecast.compile(model, x, train=True)
    found, expected = fast(x), model(x)
    found.sum().backward()
    torch.testing.assert_close(fast.scale.grad, found.sum(), rtol=1e-4, atol=0)
    for ours, theirs in zip(found, expected, strict=True):
        # Two samples of one distribution differ by more with a chance of 1e-5.
        below = [(y[:, None] <= theirs[:100]).float().mean(0) for y in (ours, theirs)]
        assert (below[0] - below[1]).abs().max() < 0.025


def test_attention_with_dropout_is_one_unit(tmp_path):
    def forward(self, x):
        heads = (f(x).unflatten(-1, (2, 4)).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(*heads, dropout_p=0.5)
        return self.o(mixed.transpose(1, 2).flatten(2)).square().mean()

    attention = type("Attention", (Function,), {})
    model = attention(forward, **{name: nn.Linear(8, 8) for name in "qkvo"})
    batch = {"x": torch.randn(2, 5, 8)}
    exported = steps.export(model, batch, tmp_path / "out")
    narrow = exported.under({"module": "q", "compute": "bf16"})
    passes = ["--diecast-import", f"--diecast-apply-policy=policy={narrow.policy}"]
    decided = subprocess.check_output([BIN / "diecast-opt", narrow.ir, *passes], text=True)
    # The scores are computed in each pass. The others are PV and the four gradients.
    roles = re.findall(r'mark %\w+ (scores|attention) "\." compute bf16', decided)
    assert roles == ["scores", "attention", "scores", *["attention"] * 4]

    torch.manual_seed(1)
    seeds = torch.tensor([[torch.tensor(0).random_(-(2**63), None), 1]])
    found = steps.run(exported, [batch | {"diecast.random": seeds}])
    torch.manual_seed(1)
    with SameMasks():
        torch.testing.assert_close((found.losses, found.gradients), steps.autograd(model, [batch]))
