"""Parts of narrow models that a policy keeps in fp32: RoPE, norms, routers, heads and positions."""

import math
import re
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from transformers.models.llama import modeling_llama

import zoo
from driver import Model
from models import Function, fp8_rule, tokens
from reference import all_same_bits, relative_error, same_bits

BF16 = torch.bfloat16
ROPE = {"function": "apply_rotary*", "math": "fp32"}


def part_of(name, suffix, folder):
    """A bf16 model, its inputs, and an export that also returns what the named parts do."""
    family = zoo.FAMILIES[name]
    module, inputs = zoo.Observed(family.module(BF16), suffix), family.inputs(BF16)
    return module, inputs, Model.export(module, inputs, folder / "out")


def dispatches(model):
    schedule = (model.compile().artifact / "schedule.json").read_text()
    return len(re.findall(r'"step":\s*"dispatch"', schedule))


def around_rope(root, input_ids):
    """The first layer's q and k before RoPE, then after it."""
    rotate, seen = modeling_llama.apply_rotary_pos_emb, []

    def watch(q, k, *tables):
        seen.extend([q, k, *rotate(q, k, *tables)])
        return seen[-2:]

    with mock.patch.object(modeling_llama, "apply_rotary_pos_emb", watch):
        root.llama(input_ids, use_cache=False)
    return seen[:4]


def rotated_in_fp64(x, frequencies):
    angles = torch.outer(torch.arange(x.shape[-2]).double(), frequencies.double())
    turned = torch.complex(*x.double().chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def test_fp32_rope_is_closer_to_fp64(tmp_path, record_property):
    llama = zoo.FAMILIES["llama"].module(BF16)
    inputs = {"x": tokens(2, 64)["input_ids"]}
    model = Model.export(Function(around_rope, llama=llama), inputs, tmp_path / "out")
    plain, wide = model.run(inputs), model.under(ROPE).run(inputs)
    for i, name in enumerate("qk"):
        assert same_bits(wide[i], plain[i])
        exact = rotated_in_fp64(plain[i], llama.model.rotary_emb.inv_freq)
        errors = relative_error(plain[2 + i], exact), relative_error(wide[2 + i], exact)
        record_property(f"errors of {name}, without and with the rule", errors)
        assert wide[2 + i].dtype == BF16
        assert errors[1] < 0.9 * errors[0]


@pytest.mark.parametrize("name", ["llama", "wan"])
def test_fp32_rope_adds_no_dispatch(name, tmp_path_factory):
    model = zoo.exported(tmp_path_factory, name, BF16)
    assert 0 < dispatches(model.under(ROPE)) <= dispatches(model)


def test_wans_rope_is_selected_by_function(tmp_path):
    """With bf16 tables, as `.to(torch.bfloat16)` leaves them, Wan rounds every product."""
    family = zoo.FAMILIES["wan"]
    module, inputs = family.module().bfloat16(), family.inputs(BF16)
    model = Model.export(module, inputs, tmp_path / "narrow")
    # Given the same values in fp32, PyTorch promotes the rotation and rounds it once.
    module.rope.float()
    (promoted,) = Model.export(module, inputs, tmp_path / "wide").run(inputs)
    assert same_bits(model.under(ROPE).run(inputs)[0], promoted)
    assert not same_bits(model.run(inputs)[0], promoted)


def differing(actual, expected):
    """The share of elements that differ. A sum in another order moves a few by one step."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return (actual != expected).float().mean().item()


@pytest.mark.parametrize("selector", [{"class": "*RMSNorm"}, {"module": "*.input_layernorm"}])
def test_fp32_norm_rounds_once(selector, tmp_path):
    module, inputs, model = part_of("llama", "layers.0.input_layernorm", tmp_path)
    llama = module.model.model
    x, norm = llama.embed_tokens(inputs["input_ids"]), llama.layers[0].input_layernorm
    once = F.rms_norm(x.double(), x.shape[-1:], norm.weight.double(), norm.variance_epsilon)
    wide = model.under({**selector, "math": "fp32"}).run(inputs)[1]
    assert differing(wide, once.to(BF16)) < 0.01
    assert differing(model.run(inputs)[1], once.to(BF16)) > 0.1


@pytest.mark.parametrize("selector", [{"class": "*Router"}, {"module": "*.gate"}])
@pytest.mark.parametrize("name", ["qwen3-moe", "mixtral"])
def test_fp32_router_tells_close_experts_apart(name, selector, tmp_path):
    router = zoo.FAMILIES[name].module(BF16).model.layers[0].mlp.gate
    router.weight.zero_()
    router.weight[:2, :2] = torch.tensor([[16, 0], [16, 1 / 32]])
    module = Function(lambda m, x: m.mlp.gate(x)[1:], mlp=nn.ModuleDict({"gate": router}))
    inputs = {"x": torch.ones(1, 64, dtype=BF16)}
    model = Model.export(module, inputs, tmp_path / "out")
    scores, _ = model.run(inputs)
    assert scores[0, 0] == scores[0, 1]
    scores, experts = model.under({**selector, "output": "fp32", "math": "fp32"}).run(inputs)
    assert experts[0, :2].tolist() == [1, 0]
    expected = torch.tensor([1 / 32, 0]).softmax(0).to(scores.dtype)
    torch.testing.assert_close(scores[0, :2], expected)


@pytest.mark.parametrize("selector", [{"class": "*Router"}, {"module": "*.gate"}])
def test_fp32_math_alone_widens_what_follows_a_routers_contraction(selector, tmp_path):
    class Router(nn.Linear):
        def forward(self, x):
            scores = super().forward(x).sigmoid().topk(3).values
            return scores / scores.sum(-1, keepdim=True)

    router = Router(8, 8, bias=False)
    router.weight.data = torch.eye(8)
    module = Function(lambda m, x: m.mlp.gate(x), mlp=nn.ModuleDict({"gate": router})).bfloat16()
    inputs = {"x": torch.randn(64, 8).bfloat16()}
    model = Model.export(module, inputs, tmp_path / "out")
    once = module.double()(inputs["x"].double()).to(BF16)
    assert differing(model.under({**selector, "math": "fp32"}).run(inputs)[0], once) < 0.01
    assert differing(model.run(inputs)[0], once) > 0.1


@pytest.mark.parametrize("field", ["compute", "output"])
def test_fp32_head_leaves_a_tied_embedding_alone(field, tmp_path):
    family = zoo.FAMILIES["tied-llama"]
    module, inputs = zoo.Observed(family.module(), ("embed_tokens", "model.norm")), family.inputs()
    model = Model.export(module, inputs, tmp_path / "out")
    # Unscaled, a decoded weight is exact in bf16, so the meanings differ in the activation alone.
    general = {**fp8_rule("bf16"), "storage": "fp8_e4m3"}
    headed = model.under(general, {"module": "*.lm_head", field: "fp32"})
    (plain, *before), (logits, *after) = model.under(general).run(inputs), headed.run(inputs)
    assert all_same_bits(before, after)

    table = module.model.lm_head.weight.to(torch.float8_e4m3fn).double()
    hidden = after[1] if field == "compute" else after[1].bfloat16()
    assert relative_error(logits, hidden.double() @ table.T) < 1e-6
    assert relative_error(plain, logits) > 1e-3
    (tied,) = (p for p in headed.explain()["parameters"] if p["aliases"])
    assert tied["storage"] == "fp8_e4m3"


@pytest.mark.parametrize("field", ["compute", "output"])
@pytest.mark.parametrize("dtype", [torch.float32, BF16], ids=["fp32", "bf16"])
def test_tied_fp32_head_keeps_close_logits_apart(dtype, field, tmp_path):
    rows = torch.tensor([[16, 0], [16, 1 / 32]], dtype=dtype)
    parts = {"embed": nn.Embedding.from_pretrained(rows), "head": nn.Linear(2, 2, bias=False)}
    parts["head"].weight = parts["embed"].weight
    module = Function(lambda m, x, y: (m.head(x), m.embed(y)), **parts)
    inputs = {"x": torch.ones(1, 2, dtype=dtype), "y": torch.arange(2)}
    model = Model.export(module, inputs, tmp_path / "out")
    general = {"module": "*", "compute": "bf16"}
    assert model.under(general).run(inputs)[0].tolist() == [[16, 16]]
    logits, embedded = model.under(general, {"module": "head", field: "fp32"}).run(inputs)
    assert logits.tolist() == [[16, 16.03125]]
    assert same_bits(embedded, rows)


@pytest.mark.parametrize(
    ("dtype", "cosine"), [(torch.float32, math.cos(257)), (BF16, 0.8203125)], ids=["fp32", "bf16"]
)
def test_narrow_compute_does_not_reach_positions(dtype, cosine, tmp_path):
    def forward(root, x, y):
        h = root.fc(x)
        return root.rope(h, y)[0], h

    rope = zoo.FAMILIES["llama"].module(dtype).model.rotary_emb
    assert rope.inv_freq[0] == 1
    module = Function(forward, rope=rope, fc=nn.Linear(2, 2, dtype=dtype))
    inputs = {"x": torch.ones(1, 2, dtype=dtype), "y": torch.tensor([[257]])}
    model = Model.export(module, inputs, tmp_path / "out").under({"module": "*", "compute": "bf16"})
    assert model.run(inputs)[0][0, 0, 0].item() == pytest.approx(cosine, abs=1e-6)


def test_narrow_compute_does_not_reach_a_timestep(tmp_path):
    module, inputs, model = part_of("wan", "timesteps_proj", tmp_path)
    assert inputs["timestep"][0] == 999
    waves = model.under({"module": "*", "compute": "bf16"}).run(inputs)[1]
    # The first wave has a frequency of 1, and bf16 would make 1000 of the timestep.
    assert waves[0, 0].item() == pytest.approx(math.cos(999), abs=1e-6)
    torch.testing.assert_close(waves, module(**inputs)[1], rtol=0, atol=2e-4)
