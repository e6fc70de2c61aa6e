"""Precision that PyTorch keeps: attention's scores, long sums, and products of weights."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from driver import Model
from reference import all_same_bits, relative_error, through_scaled_e4m3

GPU = ("--target", "sm_90a", "--simulate")
each_target = pytest.mark.parametrize("target", [("--target", "cpu"), GPU], ids=["cpu", "gpu"])


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(64, 64, bias=False)
        nn.init.eye_(self.query.weight)

    def forward(self, x, value):
        return functional.scaled_dot_product_attention(self.query(x), x, value, is_causal=True)


@each_target
@pytest.mark.parametrize(
    ("dtype", "compute"),
    [(torch.float16, None), (torch.bfloat16, None), (torch.float32, "fp16")],
    ids=str,
)
def test_scores_that_overflow_fp16_before_their_scale(target, dtype, compute, tmp_path):
    narrow = torch.float16 if compute else dtype
    x, value = (torch.randn(2, 1, 2, 16, 64) / 8).unbind()
    inputs = {"x": (x + 33).to(narrow).to(dtype), "value": value.to(narrow).to(dtype)}
    model = Model.export(SelfAttention().to(dtype), inputs, tmp_path / "out")
    if compute:
        model = model.under({"kind": "weight", "compute": compute})
    exact = SelfAttention().double()(*(x.double() for x in inputs.values()))
    (actual,) = model.run(inputs, *target)
    assert relative_error(actual, exact) < 2 * torch.finfo(narrow).eps


def test_fp32_compute_does_not_round_the_probabilities_of_a_narrow_graph(tmp_path):
    inputs = {
        "x": torch.randn(2, 16, 64).bfloat16() / 4,
        "value": torch.randn(2, 16, 64).bfloat16(),
    }
    model = Model.export(SelfAttention().bfloat16(), inputs, tmp_path / "out")
    (actual,) = model.under({"kind": "weight", "compute": "fp32"}).run(inputs)
    exact = SelfAttention().double()(*(x.double() for x in inputs.values()))
    assert relative_error(actual, exact) < 1e-6


class Sums(nn.Module):
    """Along and across rows, in generated loops and in each of the GEMM's paths."""

    def forward(self, x):
        wide, tall = x.view(16, -1), x.view(-1, 16)
        return (
            x.sum(0, keepdim=True),
            tall.mean(0),
            tall.var(0),
            x[None].norm(dim=1),
            x.logsumexp(0, keepdim=True),
            tall.softmax(0),
            functional.group_norm(wide[None], 1),
            functional.batch_norm(tall, None, None, training=True),
            x[None] @ x,
            wide[0] @ tall,
            wide @ tall,
            wide @ wide.T,
        )


@pytest.mark.parametrize(
    ("target", "length"), [(("--target", "cpu"), 2**22), (GPU, 2**17)], ids=["cpu", "gpu"]
)
def test_long_sums_do_not_drift(target, length, tmp_path):
    x = torch.rand(length) + 3
    model = Model.export(Sums(), {"x": x}, tmp_path / "out")
    outputs = model.run({"x": x}, *target, "--threads", 1)
    for actual, expected in zip(outputs, Sums()(x.double()), strict=True):
        assert relative_error(actual, expected) < 1e-5
    if target != GPU:
        assert all_same_bits(outputs, model.run({"x": x}, *target, "--threads", 3))


class Factors(nn.Module):
    def __init__(self):
        super().__init__()
        self.p, self.q = nn.Linear(24, 8, bias=False), nn.Linear(16, 24, bias=False)

    def forward(self, x):
        return x @ (self.p.weight @ self.q.weight)


@each_target
def test_a_product_of_two_modules_weights(target, tmp_path):
    module, x = Factors(), torch.randn(4, 8)
    model = Model.export(module, {"x": x}, tmp_path / "out")
    assert relative_error(model.run({"x": x}, *target)[0], module(x)) < 1e-6

    rounded = copy.deepcopy(module)
    rounded.p.weight.data = through_scaled_e4m3(module.p.weight, 1)
    rounded.q.weight.data = through_scaled_e4m3(module.q.weight, 0)
    model = model.under({"kind": "weight", "storage": "fp8_e4m3:channel"})
    assert relative_error(model.run({"x": x}, *target, "--ranks", 2)[0], rounded(x)) < 1e-6


@pytest.mark.parametrize("name", ["spectral_norm", "weight_norm"])
def test_a_parametrized_weight(name, tmp_path):
    module, x = getattr(nn.utils.parametrizations, name)(nn.Linear(8, 8)).eval(), torch.randn(4, 8)
    model = Model.export(module, {"input": x}, tmp_path / "out")
    assert relative_error(model.run({"input": x})[0], module(x)) < 1e-6


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_attention_is_as_close_as_pytorchs_when_peaked_and_when_long(dtype, tmp_path):
    class Attention(nn.Module):
        def forward(self, query, key, value):
            return functional.scaled_dot_product_attention(query, key, value)

    def operands(keys, sharpness):
        query, key, value = (torch.randn(1, 1, n, 64).to(dtype) for n in (32, keys, keys))
        return {"query": query * sharpness, "key": key, "value": value}

    dynamic = {"key": {2: "keys"}, "value": {2: "keys"}}
    model = Model.export(Attention(), operands(8, 1), tmp_path / "out", dynamic)
    for inputs in (operands(128, 4), operands(2**17, 1)):
        exact = Attention()(*(x.double() for x in inputs.values()))
        (actual,) = model.run(inputs, "--target", "cpu")
        assert relative_error(actual, exact) < 1.1 * relative_error(Attention()(**inputs), exact)


def test_a_power_that_becomes_square_roots_keeps_its_infinities(tmp_path):
    class Power(nn.Module):
        def forward(self, x):
            return x**0.75

    x = torch.tensor([-torch.inf, -1, 0, 16, torch.inf])
    (actual,) = Model.export(Power(), {"x": x}, tmp_path / "out").run({"x": x})
    torch.testing.assert_close(actual, Power()(x), equal_nan=True)
