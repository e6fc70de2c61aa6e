"""A gradient reaches each tensor that it reaches in PyTorch, and no other."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import diecast
from models import Function

X = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


def check_alike(fast, model):
    found = []
    for module in fast, model:
        module.zero_grad()
        (y := module(X)).sin().sum().backward()
        found.append({"y": y.detach()} | {name: p.grad for name, p in module.named_parameters()})
    torch.testing.assert_close(*found)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return x * factor

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


def test_forward_stops_gradients_in_each_of_pytorchs_ways():
    def forward(self, x):
        cut = self.cut * x
        before = cut * 2
        cut.detach_()
        self.critic.requires_grad_(False)
        score = self.critic(before)
        for parameter in self.critic.parameters():
            parameter.requires_grad = True
        with torch.no_grad():
            same, copied = F.dropout(self.same.float(), training=False), self.same.t()
        return cut * self.cut + self.critic(score) + Scale.apply(same * copied, self.factor)

    weights = {name: torch.randn(4, 4) for name in ("cut", "same", "factor")}
    model = Function(forward, critic=nn.Linear(4, 4), **weights)
    check_alike(fast := diecast.compile(model, X, train=True), model)
    assert fast.factor.grad is None


@pytest.mark.parametrize("train", [False, True])
def test_a_weight_that_is_read_through_a_list_or_a_closure_is_that_weight(train):
    def forward(self, x):
        return self.fc(x) @ torch.stack(self.listed).sum(0) + bias * (1 + self.training)

    model = Function(forward, fc=nn.Linear(4, 4))
    model.listed, bias = [model.fc.weight], model.fc.bias
    if train:
        model.listed.append(model.fc.weight.detach())
    fast = diecast.compile(model, X, train=train)
    if train:
        check_alike(fast, model)
        for module in fast, model:
            torch.optim.SGD(module.parameters(), lr=0.1).step()
    else:
        model.fc.reset_parameters()
        fast.load_state_dict(model.state_dict())
    torch.testing.assert_close(fast.eval()(X), model.eval()(X))


def test_a_tensor_that_would_learn_outside_the_parameters_is_refused():
    temperature = torch.tensor(2.0, requires_grad=True)
    model = Function(lambda self, x: self.fc(x) * temperature, fc=nn.Linear(4, 4))
    with pytest.raises(diecast.ExportError, match="'temperature' requires a gradient"):
        diecast.compile(model, X, train=True)

    model = Function(lambda self, x: self.fc(x) @ self.view, fc=nn.Linear(4, 4))
    model.view = model.fc.weight.detach().t()
    with pytest.raises(diecast.ExportError, match="views the memory of a trainable parameter"):
        diecast.compile(model, X, train=True)

    model = Function(lambda self, x: self.fc(x) + self.hidden[0](x), fc=nn.Linear(4, 4))
    model.hidden = [nn.Linear(4, 4)]
    with pytest.raises(diecast.ExportError, match=r"self\.hidden.* requires a gradient"):
        diecast.compile(model, X, train=True)
    model.hidden.append(model.hidden.pop().requires_grad_(False))
    check_alike(diecast.compile(model, X, train=True), model)


def keep_anchor(self):
    if not hasattr(self, "anchor"):
        self.anchor = self.fc.bias.detach().clone()
    return self.fc.bias - self.anchor


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (keep_anchor, r"'self\.anchor', which an earlier call changes"),
        (lambda self: self.fc.bias.sum().backward() or 0, r"calls backward\(\)"),
        (lambda self: self.fc.bias.grad is None, r"\.grad"),
        (lambda self: self.zero_grad() or 0, r"\.grad"),
        (lambda self: self.frozen.requires_grad_().bias, "unfreezes"),
        (lambda self: self.fc.requires_grad_(False).bias, "leaves it frozen"),
    ],
)
def test_what_forward_does_to_later_gradients_is_refused(effect, message):
    parts = {"fc": nn.Linear(4, 4), "frozen": nn.Linear(4, 4).requires_grad_(False)}
    model = Function(lambda self, x: self.fc(x) + effect(self), **parts)
    with pytest.raises(diecast.ExportError, match=message):
        diecast.compile(model, X, train=True)


def test_weight_norm_trains():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))
    check_alike(diecast.compile(model, X, train=True), model)


def test_an_override_of_call_stops_gradients_too():
    class Gated(nn.Linear):
        def __call__(self, x):
            with torch.no_grad():
                gate = x @ self.weight
            return super().__call__(x) * gate

    model = Gated(4, 4)
    check_alike(diecast.compile(model, X, train=True), model)
