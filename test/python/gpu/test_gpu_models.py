"""Whole models in the simulator, against the CPU and against PyTorch in fp64."""

import functools

import pytest
import torch

from driver import Model
from gpu import TARGETS, simulate, spread
from models import fp8_rule, randomized, tokens
from reference import relative_error, through_scaled_e4m3, with_fp8_channel_weights


class Attend(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attn = torch.nn.MultiheadAttention(48, 3, batch_first=True)

    def forward(self, x):
        return self.attn(x, x, x, need_weights=False)[0]


@pytest.fixture(scope="module")
def subject(small, tmp_path_factory):
    """By name: an export, its inputs, and their fp64 result on the rounded weights."""

    @functools.cache
    def prepare(name):
        if name == "llama":
            model, module = small(name)
            inputs = tokens(2, 11)
            return model, inputs, with_fp8_channel_weights(module).double()(**inputs).logits
        module, inputs = randomized(Attend()), {"x": torch.randn(2, 13, 48)}
        model = Model.export(module, inputs, tmp_path_factory.mktemp(name) / "out")
        exact = with_fp8_channel_weights(module)
        exact.attn.in_proj_weight.data = through_scaled_e4m3(module.attn.in_proj_weight, 1)
        return model, inputs, exact.double()(inputs["x"].double())

    return prepare


def check(outputs, counters, compute, on_cpu, exact):
    gemms = {name for name in counters["kernels"] if name.startswith("gemm")}
    assert gemms
    if compute == "fp32":
        assert relative_error(outputs[0], on_cpu) < 1e-4
        assert counters["tensor_core_instructions"] == 0
    else:
        assert relative_error(outputs[0], exact) <= 1.5 * relative_error(on_cpu, exact)
        # RoPE's angles are a product too, which stays in fp32.
        used = {name for name, k in counters["kernels"].items() if k["tensor_core_instructions"]}
        assert len([name for name in used if name.startswith("attention")]) == 1
        assert not any(name.startswith("matmul") for name in used)
        assert gemms < used
    assert counters["bank_conflicts"] == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("compute", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", ["llama", "attention"])
def test_a_small_model_matches_the_cpu(subject, name, compute, target):
    model, inputs, exact = subject(name)
    model = model.under(fp8_rule(compute))
    (on_cpu,) = model.run(inputs)
    compiled = model.compile("--target", target, "--ptx-only")
    for options, processes in spread():
        outputs, counters = simulate(compiled, inputs, *options, processes=processes)
        check(outputs, counters, compute, on_cpu, exact)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_pretrained_gpt2_matches_the_cpu(pretrained_gpt2, target, record_property):
    model, module = pretrained_gpt2
    model, inputs = model.under(fp8_rule("bf16")), tokens(1, 8, vocabulary=50257)
    exact = with_fp8_channel_weights(module).double()(**inputs).logits
    (on_cpu,) = model.run(inputs)
    outputs, counters = simulate(model, inputs, "--target", target)
    errors = [relative_error(logits, exact) for logits in (outputs[0], on_cpu)]
    record_property("errors against fp64, simulated and on the CPU", errors)
    check(outputs, counters, "bf16", on_cpu, exact)
