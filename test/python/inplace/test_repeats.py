"""A product that is repeated skips its checks, so whatever changes between calls must count."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from decided import FP8, narrow, rounded
from diecast.inplace import ops

X, BIAS = torch.linspace(-1, 1, 96).view(3, 32), torch.arange(8.0)


def repeated(storage=FP8, bias=BIAS):
    """A weight after two like calls, and its values."""
    model = nn.Linear(32, 8, bias=False)
    plain = rounded(model.weight) if storage == FP8 else model.weight.clone()
    narrow(model, storage)
    for _ in range(2):
        F.linear(X, model.weight, bias)
    return model.weight, plain


@pytest.mark.parametrize("storage", [FP8, "fp32"])
@pytest.mark.parametrize("bias", [None, BIAS])
def test_new_values_of_the_same_form(storage, bias, monkeypatch):
    weight, plain = repeated(storage, bias)
    monkeypatch.delattr(ops, "linear")
    bias = None if bias is None else -bias
    found = [F.linear(x, weight, bias) for x in (X, X.cos())]
    assert_close(found, [F.linear(x, plain, bias) for x in (X, X.cos())])


CALLS = {
    "rows": lambda w: F.linear(X[:2], w, BIAS),
    "strides": lambda w: F.linear(X.T.contiguous().T, w, BIAS),
    "negative view": lambda w: F.linear(torch._neg_view(X), w, BIAS),
    "sparse": lambda w: F.linear(X.to_sparse(), w, BIAS),
    "no bias": lambda w: F.linear(X, w),
    "strided bias": lambda w: F.linear(X, w, torch.arange(16.0)[::2]),
    "broadcast bias": lambda w: F.linear(X, w, BIAS[3:4]),
    "view": lambda w: F.linear(X, w[4:], BIAS[4:]),
}


@pytest.mark.parametrize("call", CALLS)
def test_another_form(call):
    weight, plain = repeated()
    assert_close(CALLS[call](weight), CALLS[call](plain))


def test_other_dtypes_and_devices():
    weight, plain = repeated()
    assert_close(F.linear(X.half(), weight, BIAS), F.linear(X.half().float(), plain, BIAS))
    assert_close(F.linear(X, weight, BIAS.half()), F.linear(X, plain, BIAS))
    assert F.linear(X.to("meta"), weight, BIAS).is_meta


def test_a_write_counts():
    weight, _ = repeated()
    weight.copy_(new := torch.randn(8, 32))
    assert_close(F.linear(X, weight, BIAS), F.linear(X, rounded(new), BIAS))


def test_autograd_and_modes_see_it():
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            names.append(func.name())
            return func(*args, **kwargs or {})

    (weight, plain), names = repeated(), []
    with Names():
        F.linear(X, weight, BIAS)
    assert "diecast::product" in names
    with torch.enable_grad():
        x = X.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(F.linear(x, weight, BIAS).sum(), x)
    assert_close(gradient, plain.sum(0).expand(3, 32))
