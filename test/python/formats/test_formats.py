"""Block scales and mxfp8, from the policy to the logits, against PyTorch's roundings."""

import copy
import sys
from unittest.mock import Mock

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM
from transformers.pytorch_utils import Conv1D

import quantized
from driver import MPIRUN, Model, command, read_outputs
from handwritten import lower_to_upstream
from models import VOCABULARY, Function, fp8_rule, randomized, tokens
from quantized import uneven
from reference import relative_error, same_bits, through_scaled_e4m3

FORMATS = ["fp8_e4m3:block", "mxfp8", "mxfp8:floor"]
# Wider than a block, and no multiple of one.
WIDTH = 144
BUILDERS = {
    "gpt2": lambda: GPT2LMHeadModel(
        GPT2Config(n_layer=1, n_embd=WIDTH, n_head=4, n_positions=48, vocab_size=VOCABULARY)
    ),
    "llama": lambda: LlamaForCausalLM(
        LlamaConfig(
            num_hidden_layers=1,
            hidden_size=WIDTH,
            intermediate_size=300,
            num_attention_heads=4,
            num_key_value_heads=2,
            vocab_size=VOCABULARY,
        )
    ),
}


def rule(format, compute="fp32"):
    return {"kind": ["weight", "embedding"], "storage": format, "compute": compute}


def with_rounded_weights(model, format):
    model = copy.deepcopy(model)
    axes = {
        module.weight: -2 if isinstance(module, Conv1D) else -1
        for module in model.modules()
        if isinstance(module, Conv1D | torch.nn.Linear | torch.nn.Embedding)
    }
    for weight, axis in axes.items():
        weight.data = quantized.rounded(weight, format, axis)
    return model


@pytest.fixture(scope="module", params=BUILDERS)
def language_model(request, tmp_path_factory):
    torch.manual_seed(0)
    module = randomized(BUILDERS[request.param]())
    module.config.use_cache = False
    folder = tmp_path_factory.mktemp(request.param) / "out"
    return Model.export(module, tokens(2, 11), folder, {"input_ids": {0: "b", 1: "n"}}), module


@pytest.fixture(scope="module")
def revealing(tmp_path_factory):
    """Times the identity, it gives back its weights: [out, in], [in, out] and looked up."""
    torch.manual_seed(0)
    module = Function(
        lambda m, x, ids: (x @ m.rows.T, x @ m.columns, m.table(ids)),
        rows=uneven(150, 200),
        columns=uneven(200, 150),
        table=torch.nn.Embedding.from_pretrained(uneven(150, 200), freeze=False),
    )
    module.rows.data[1] = 0
    inputs = {"x": torch.eye(200), "y": torch.arange(150)}
    return (
        Model.export(module, inputs, tmp_path_factory.mktemp("revealing") / "out"),
        module,
        inputs,
    )


def expect_revealed(outputs, module, round):
    rows, columns, table = outputs
    assert torch.equal(rows.T, round(module.rows, -1))
    assert torch.equal(columns, round(module.columns, -2))
    assert torch.equal(table, round(module.table.weight, -1))


def test_the_reference_agrees_with_pytorchs_own_mxfp8(monkeypatch):
    # It needs nothing from PyTorch's test harness, whose import changes global settings.
    monkeypatch.setitem(sys.modules, "torch.testing._internal.common_utils", Mock())
    from torch.testing._internal.common_quantized import to_mxfp

    weight = uneven(64, 256)
    scales, codes = to_mxfp(weight)
    our_codes, our_scales = quantized.encode(weight, "mxfp8")
    assert same_bits(our_codes, codes)
    assert torch.equal(our_scales, scales.float())


@pytest.mark.parametrize("format", [*FORMATS, "fp8_e5m2:block", "fp8_e4m3fnuz:block"])
def test_every_weight_is_rounded_exactly(revealing, format):
    model, module, inputs = revealing
    for options in (["--ranks", 3], ["--ranks", 2, "--unfused"]):
        outputs = model.under(rule(format)).run(inputs, *options)
        expect_revealed(outputs, module, lambda w, axis: quantized.rounded(w, format, axis))


@pytest.mark.parametrize(
    ("storage", "gather"), [("bf16", "mxfp8"), ("fp8_e4m3:block", "mxfp8"), ("mxfp8", "bf16")]
)
def test_a_gather_in_another_format_under_mpirun(revealing, storage, gather):
    model, module, inputs = revealing
    line, outputs = model.under({**rule(storage), "gather": gather}).run_line(inputs)
    command(*line, launcher=[*MPIRUN, "-n", "3"])
    expect_revealed(
        read_outputs(outputs),
        module,
        lambda w, axis: quantized.rounded(quantized.rounded(w, storage, axis), gather, axis),
    )


@pytest.mark.parametrize("format", ["fp8_e4m3:block", "mxfp8"])
def test_the_upstream_lowering_takes_codes_and_scales(tmp_path, format):
    weight, x = uneven(200, 150), torch.eye(200)
    weight[:32, 0] = 2.0**-130
    module = Function(lambda m, x: x @ m.w, w=weight)
    model = Model.export(module, {"x": x}, tmp_path / "out").under(rule(format))
    codes, scales = quantized.encode(weight, format, -2)
    if format == "mxfp8":
        scales = (scales.log2() + 127).to(torch.uint8).view(torch.int8)
    inputs = {"x": x, "input1": codes.view(torch.int8), "input2": scales}
    (result,) = lower_to_upstream(model, tmp_path).run(inputs)
    assert torch.equal(result, quantized.rounded(weight, format, -2))


def test_explain_counts_the_scales_bytes(revealing):
    for format, scales in (("fp8_e4m3:block", 2 * 2 * 4), ("mxfp8", 150 * 7)):
        parameters = revealing[0].under(rule(format)).explain()["parameters"]
        assert [(p["storage"], p["bytes"]) for p in parameters] == [(format, 30000 + scales)] * 3


def test_vectors_and_scalars(tmp_path):
    module = Function(lambda m, x: (x * m.v, x * m.s), v=uneven(1, 200)[0], s=torch.tensor(500.0))
    inputs = {"x": torch.ones(200)}
    model = Model.export(module, inputs, tmp_path / "out")
    for format in FORMATS:
        vector, scalar = model.under({"name": "*", "storage": format}).run(inputs, "--ranks", 4)
        assert torch.equal(vector, quantized.rounded(module.v, format))
        assert torch.equal(scalar, quantized.rounded(module.s, format).expand(200))


@pytest.mark.parametrize(("start", "fused"), [(64, True), (48, False)])
def test_a_window_fuses_from_a_multiple_of_32(tmp_path, start, fused):
    module = Function(lambda m, x: x @ m.w[5:, start : start + 100].T, w=uneven(40, 200))
    inputs = {"x": torch.randn(3, 100)}
    model = Model.export(module, inputs, tmp_path / "out").under(rule("mxfp8"))
    assert model.explain()["parameters"][0]["uses"][0]["fused"] == fused
    module.w.data = quantized.rounded(module.w, "mxfp8")
    assert relative_error(model.run(inputs)[0], module(**inputs)) < 1e-6


@pytest.mark.parametrize("axis", [-1, -2])
def test_each_expert_has_its_own_scales(tmp_path, axis):
    def forward(m, x, ids):
        chosen = m.stack[ids]
        return torch.bmm(x[:, None], chosen.mT if axis == -1 else chosen)

    module = Function(forward, stack=uneven(3 * 150, 150).view(3, 150, 150))
    inputs = {"x": torch.randn(7, 150), "y": torch.tensor([2, 0, 2, 2, 1, 0, 2])}
    model = Model.export(module, inputs, tmp_path / "out")
    stack = module.stack.data
    for format in ("fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"):
        stored = model.under(rule(format))
        assert stored.explain()["parameters"][0]["uses"][0]["fused"]
        module.stack.data = quantized.rounded(stack, format, axis)
        assert relative_error(stored.run(inputs, "--ranks", 2)[0], module(**inputs)) < 1e-6


@pytest.mark.parametrize("format", FORMATS)
def test_language_models(language_model, format):
    model, module = language_model
    model = model.under(rule(format))
    matrices = [p for p in model.explain()["parameters"] if p["storage"] == format]
    assert len(matrices) == sum(p.dim() == 2 for p in module.parameters())
    assert {use["fused"] for p in matrices for use in p["uses"]} == {True}
    compiled = model.compile()
    reference = with_rounded_weights(module, format)
    for inputs in (tokens(1, 1), tokens(3, 23)):
        (logits,) = compiled.run(inputs, "--threads", 1)
        assert relative_error(logits, reference(**inputs).logits) < 1e-4
        for ranks, gather in ((2, "direct"), (5, "collective")):
            options = ("--ranks", ranks, "--gather", gather, "--threads", 2)
            assert same_bits(compiled.run(inputs, *options)[0], logits)


@pytest.mark.parametrize("format", ["fp8_e4m3:block", "mxfp8"])
def test_bf16_compute_is_as_close_as_pytorchs(language_model, format):
    model, module = language_model
    compiled = model.under(rule(format, "bf16")).compile()
    for inputs in (tokens(1, 2), tokens(3, 23)):
        reference = with_rounded_weights(module, format)
        expected = reference(**inputs).logits
        allowed = 1.5 * relative_error(reference.bfloat16()(**inputs).logits, expected)
        assert relative_error(compiled.run(inputs)[0], expected) < allowed


def test_the_upstream_lowering_rounds_as_the_policy_says(tmp_path):
    layer = torch.nn.Linear(40, 9)
    x = torch.randn(3, 40)
    model = Model.export(layer, {"input": x}, tmp_path / "linear")
    lowered = lower_to_upstream(model.under({**fp8_rule("bf16"), "kind": "weight"}), tmp_path)
    scales = layer.weight.abs().amax(1, keepdim=True) / 448
    codes = (layer.weight / scales).to(torch.float8_e4m3fn).view(torch.int8)
    (actual,) = lowered.run({"input": x, "input1": codes, "input2": scales, "input3": layer.bias})
    weight = through_scaled_e4m3(layer.weight, 1).bfloat16().double()
    expected = (x.bfloat16().double() @ weight.T + layer.bias).bfloat16().float()
    assert relative_error(actual, expected) < 1e-6
