"""Hooks on the gradients of tensors and modules act as in PyTorch, or are refused."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import diecast
from models import Function


@pytest.fixture(autouse=True)
def _with_gradients():
    with torch.enable_grad():
        yield


def check(fast, module, x, loss=lambda y: y.sin().sum()):
    def gradients(m):
        return torch.autograd.grad(loss(m(x)), [x, *m.parameters()])

    torch.testing.assert_close(gradients(fast), gradients(module))


def without_first_row(g):
    g = g.clone()
    g[0] = 0
    return g


def hooked_tensors(m, x):
    h = m.a(x)
    earlier = h.cos()
    h.float().register_hook(lambda g: g.clamp(-0.3, 0.3))
    h.register_hook(lambda g: g * mask + 1 / g.shape[0])
    h.register_hook(lambda g: g * 100).remove()
    y = m.b(h)
    mask = y > 0
    y.register_hook(without_first_row)
    y.relu_()
    y.register_hook(lambda g: -g)
    return checkpoint(hooked_block, y + earlier, use_reentrant=False)


def hooked_block(x):
    y = x.tanh()
    y.register_hook(lambda g: g * y.abs() / g.norm())
    return y * y


def test_hooks_on_tensors():
    module = Function(hooked_tensors, a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    example = torch.zeros(3, 4, requires_grad=True)
    fast = diecast.compile(module, example, train=True, dynamic={"x": {0: "rows"}})
    check(fast, module, torch.randn(5, 4, requires_grad=True))


class Pair(nn.Linear):
    def forward(self, x, scale, y):
        x.register_hook(lambda g: g + 1)
        return super().forward(x) * scale, y.sin(), x.argmax(1)


def test_hooks_on_modules():
    def forward(m, x):
        h = m.fc(m.fc(x))
        first, second, _ = m.pair(h, 2, x)
        second.register_hook(torch.square)
        return first * second + h

    module = Function(forward, fc=nn.Linear(4, 4), pair=Pair(4, 4))
    module.register_full_backward_pre_hook(lambda _, g: (g[0].flip(0),))
    module.register_full_backward_hook(lambda _, g, __: (g[0] / 2,))
    module.fc.register_full_backward_hook(lambda _, g, out: (g[0] + out[0],))
    module.fc.register_full_backward_hook(lambda _, g, __: (g[0].tanh(),), prepend=True)
    module.pair.register_full_backward_pre_hook(lambda _, g: (g[1] * 3, g[0], g[2]))
    module.pair.register_full_backward_hook(lambda m, g, out: (g[2] * m.bias, g[1], g[0] - out[0]))
    x = torch.randn(3, 4, requires_grad=True)
    check(diecast.compile(module, x, train=True), module, x)


def test_a_hook_before_an_unused_output_gives_no_gradient_in_silence():
    def forward(m, x):
        h = m.fc(x)
        first, second = h.sin(), h.cos()
        first.register_hook(lambda g: g * 2)
        second.register_hook(lambda g: g + 1)
        return first, second

    module, x = Function(forward, fc=nn.Linear(4, 4)), torch.randn(3, 4, requires_grad=True)
    fast = diecast.compile(module, x, train=True)
    check(fast, module, x, lambda y: y[1].sum())
    with pytest.raises(diecast.RunError, match="an output that the loss does not use"):
        fast(x)[0].sum().backward()


def counted(m, h):
    m.calls += 1
    h.register_hook(lambda g: g / m.calls)


REFUSED = {
    "returns None": lambda m, h: h.register_hook(lambda g: None),
    r"changes 'm.seen\[0\]'": lambda m, h: h.register_hook(lambda g: m.seen.append(g) or g),
    "reads a tensor's values": lambda m, h: h.register_hook(lambda g: print(g) or g),
    "same shape and dtype": lambda m, h: h.register_hook(lambda g: g[0]),
    "outlast the call": lambda m, h: m.fc.weight.register_hook(torch.neg),
    "retain_grad": lambda m, h: h.retain_grad(),
    "grad_fn.register_prehook": lambda m, h: h.grad_fn.register_prehook(lambda g: g),
    "forward puts on a module": lambda m, h: m.fc.register_full_backward_hook(print),
    "depends on 'self.calls'": counted,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_hooks_that_a_graph_cannot_hold_are_refused(cause, tmp_path):
    def forward(m, x):
        REFUSED[cause](m, h := m.fc(x))
        return m.fc(h).sum()

    module = Function(forward, fc=nn.Linear(4, 4), seen=[], calls=0)
    with pytest.raises(diecast.ExportError, match=cause):
        diecast.export(module, (torch.ones(2, 4),), path=tmp_path / "out", train=True)
    assert not module.seen


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("register_full_backward_hook", "returns None"),
        ("register_full_backward_pre_hook", "returns None"),
        ("register_backward_hook", "use register_full_backward_hook"),
    ],
)
def test_hooks_that_only_watch_a_module_are_refused(method, cause, tmp_path):
    module = Function(lambda m, x: m.fc(x).sum(), fc=nn.Linear(4, 4))
    getattr(module.fc, method)(lambda *_: None)
    with pytest.raises(diecast.ExportError, match=cause):
        diecast.export(module, (torch.ones(2, 4),), path=tmp_path / "out", train=True)
