"""A module that trains is one node of PyTorch's autograd, with real gradients in and out."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import diecast
from models import Function
from reference import relative_error, through_scaled_e4m3

X = torch.ones(3, 2)


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


def grads(module):
    return {name: p.grad for name, p in module.named_parameters() if p.requires_grad}


def policy(*rules):
    return {"version": 1, "rules": rules}


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
def test_any_output_takes_a_gradient_and_an_input_gets_one(target, tmp_path):
    def forward(self, x):
        hidden = self.body(x).tanh()
        return self.left(hidden), self.right(hidden), hidden.argmax(-1), hidden.detach() * 2

    parts = {name: nn.Linear(8, 8) for name in ("body", "left", "right", "spare")}
    model, example = Function(forward, **parts), torch.randn(3, 8, requires_grad=True)
    options = {"simulate": target != "cpu"}
    fast = diecast.compile(
        model, example, train=True, target=target, dynamic={"x": {0: "rows"}}, **options
    )
    fast.save(tmp_path)
    del fast
    fast = diecast.load(tmp_path, **options)
    for rows, uses_right in (5, False), (1, True):
        x, found = torch.randn(rows, 8), []
        for module in model, fast:
            left, right, *others = module(given := x.clone().requires_grad_())
            assert not any(other.requires_grad for other in others)
            (left.square().sum() + (right.sin().sum() if uses_right else 0)).backward()
            found.append(grads(module) | {"x": given.grad})
        assert found[1]["spare.weight"] is None
        assert (found[1]["right.bias"] is not None) == uses_right
        torch.testing.assert_close(found[1], found[0])


def test_a_frozen_fp8_module_passes_gradients_on(tmp_path):
    encoder, decoder = nn.Linear(8, 32), nn.Linear(32, 8).requires_grad_(False)
    rule = {"kind": "weight", "storage": "fp8_e4m3:channel", "compute": "fp32"}
    x, example = torch.randn(4, 8), torch.randn(4, 32, requires_grad=True)
    fast = diecast.compile(decoder, example, policy=policy(rule), train=True)
    inference = diecast.compile(decoder, example, policy=policy(rule))
    decoder.weight.data = through_scaled_e4m3(decoder.weight.data, 1)

    def differentiate(module):
        return torch.autograd.grad(module(encoder(x)).square().sum(), encoder.weight)

    for _ in range(2):
        for module in fast, inference:
            torch.testing.assert_close(differentiate(module), differentiate(decoder))
    inference.save(tmp_path)
    with pytest.raises(diecast.RunError, match="'input' requires a gradient"):
        differentiate(diecast.load(tmp_path))


def test_an_unused_output_cannot_spoil_a_gradient_in_silence():
    model = Function(lambda self, x: (self.fc(x), (self.fc(x) * 0).sqrt()), fc=nn.Linear(2, 2))
    fast = diecast.compile(model, x := torch.randn(3, 2), train=True)
    with pytest.raises(diecast.RunError, match="an output that the loss does not use"):
        fast(x)[0].sum().backward()
    # An overflow is the caller's to see, as a GradScaler does.
    (fast(x)[0].sum() * torch.inf).backward()
    assert not fast.fc.bias.grad.isfinite().any()


def test_a_scaled_loss_keeps_small_fp16_gradients():
    net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model = Function(lambda self, x: self.net(x).float().square().mean() * 1e-7, net=net)
    x, rule = torch.randn(4, 8), {"kind": "weight", "compute": "fp16"}
    fast = diecast.compile(model, x, train=True, policy=policy(rule))
    for module in model, fast:
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
        scaler.scale(module(x)).backward()
        scaler.unscale_(torch.optim.SGD(module.parameters()))
    assert relative_error(fast.net[0].weight.grad, net[0].weight.grad) < 2e-3


def test_a_loaded_module_refuses_a_mode_that_computes_something_else(tmp_path):
    model = Function(lambda self, x: self.fc(x).sum() * (1 + self.training), fc=nn.Linear(2, 2))
    diecast.compile(model.train(), x := torch.randn(3, 2), train=True).save(tmp_path)
    fast = diecast.load(tmp_path)
    with pytest.raises(diecast.RunError, match="something else in eval mode"):
        fast.eval()(x)
    torch.testing.assert_close(fast.train()(x), model(x))
    fast.fc.eval()
    with pytest.raises(diecast.RunError, match="something else in eval mode"):
        fast(x)


# PyTorch loads its forward-mode rules through TorchScript.
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated:DeprecationWarning")
def test_what_would_be_lost_is_refused():
    model = Function(lambda self, x: self.fc(x).type_as(self.like), fc=nn.Linear(2, 2), like=X)
    fast = diecast.compile(model, X, train=True)
    fast(X).sum().backward()
    assert fast.like.grad is None
    with pytest.raises(diecast.RunError, match="still holds its earlier values"):
        torch.func.functional_call(fast, {"fc.weight": torch.zeros(2, 2)}, X)
    torch.testing.assert_close(fast(X), model(X))
    with pytest.raises(diecast.RunError, match="never called"):
        fast.fc.register_forward_hook(print)
    with forward_ad.dual_level(), torch.no_grad(), pytest.raises(diecast.RunError, match="tangent"):
        fast(forward_ad.make_dual(X, X))


@pytest.mark.filterwarnings("ignore:`torch.jit.trace.* is deprecated:DeprecationWarning")
def test_a_tracer_cannot_record_a_call():
    fast = diecast.compile(nn.Linear(2, 2), X)
    for trace in (
        lambda: torch.jit.trace(fast, X, check_trace=False),
        lambda: make_fx(lambda x: fast(x))(X),
        lambda: torch.export.export(nn.Sequential(fast), (X,)),
        lambda: torch.vmap(fast)(X[None]),
    ):
        with pytest.raises(diecast.RunError, match="the original"):
            trace()


def test_hooks_run_and_a_frozen_alias_passes_no_gradient():
    student, teacher = nn.Linear(8, 8), nn.Linear(8, 8).requires_grad_(False)
    teacher.load_state_dict(student.state_dict(), assign=True)
    student.weight.register_hook(lambda gradient: gradient.tril())
    model = Function(
        lambda self, x: (self.student(x) - self.teacher(2 * x)).square().mean(),
        student=student,
        teacher=teacher,
    )
    fast = diecast.compile(model, x := torch.randn(4, 8), train=True)
    model(x).backward(), fast(x).backward()
    torch.testing.assert_close(grads(fast), grads(model))


def test_a_rule_for_a_frozen_base_passes_over_its_adapters():
    model = Function(
        lambda self, x: (self.base(x) + self.up(self.down(x))).square().mean(),
        base=nn.Linear(32, 32).requires_grad_(False),
        down=nn.Linear(32, 4, bias=False),
        up=nn.Linear(4, 32, bias=False),
    )
    x, rule = torch.randn(4, 32), {"kind": "weight", "storage": "fp8_e4m3:channel"}
    fast = diecast.compile(model, x, train=True, policy=policy(rule))
    rounded = copy.deepcopy(model)
    rounded.base.weight.data = through_scaled_e4m3(model.base.weight.data, 1)
    rounded(x).backward(), fast(x).backward()
    torch.testing.assert_close(grads(fast), grads(rounded))
    with pytest.raises(diecast.CompileError, match="add 'frozen: true'"):
        diecast.compile(model.requires_grad_(), x, train=True, policy=policy(rule))
