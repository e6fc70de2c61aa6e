"""How `diecast.apply` finds uses, what it refuses, and what it leaves as it was."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import diecast
import zoo
from diecast.inplace.stored import Stored
from models import Function, small_llama, tokens
from reference import all_same_bits, relative_error, through_scaled_e4m3

FP8 = {"kind": "weight", "storage": "fp8_e4m3:channel"}


def policy(*rules):
    return {"version": 1, "rules": list(rules)}


def explain(model, *rules, **options):
    report = json.loads(diecast.explain(model, policy(*rules), format="json", **options))
    return {entry["name"]: entry for entry in report["parameters"]}


def list_stored(model):
    return [name for name, x in model.state_dict(keep_vars=True).items() if isinstance(x, Stored)]


def bare():
    def forward(m, ids):
        x = m.table[ids]
        # No export takes a branch on data.
        x = x * m.scale if x.sum() > -1e9 else x
        x = x @ m.right + m.shift
        return torch.einsum("bi,hio->bho", x, m.heads).flatten(1) @ m.left.T.contiguous()

    shapes = {"table": (9, 8), "scale": (8,), "right": (8, 6), "shift": (6,)}
    shapes |= {"heads": (2, 6, 5), "left": (3, 10)}
    return Function(forward, **{name: torch.randn(shape) for name, shape in shapes.items()})


def test_a_call_shows_kinds_and_channels():
    model, ids = bare(), torch.tensor([1, 5, 8, 2])
    found = {n: (p["kind"], p["channels"]) for n, p in explain(model, args=ids).items()}
    assert found == {
        "table": ("embedding", [0]),
        "scale": ("other", []),
        "right": ("weight", [1]),
        "shift": ("bias", []),
        "heads": ("weight", [0, 2]),
        "left": ("weight", [0]),
    }
    rounded = copy.deepcopy(model)
    for weight, axis in ((rounded.right, 0), (rounded.heads, 1), (rounded.left, 1)):
        weight.copy_(through_scaled_e4m3(weight, axis))
    diecast.apply(model, policy(FP8), ids)
    assert list_stored(model) == ["right", "heads", "left"]
    assert relative_error(model(ids), rounded(ids)) < 1e-5


def test_weights_that_a_rule_misses_are_warned_of():
    model = nn.Sequential(nn.Linear(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))
    with pytest.warns(diecast.DiecastWarning, match=r"original1.*\[missed-weight\]"):
        diecast.explain(model, policy(FP8), torch.randn(2, 4))
    with pytest.warns(diecast.DiecastWarning, match=r"'1.right' and 2 more.*\[unknown-use\]"):
        diecast.apply(nn.Sequential(nn.Linear(4, 4), bare()), policy(FP8))


def test_experts_that_the_call_does_not_choose_go_by_their_types():
    experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    model = Function(lambda m, x: m.experts[x.argmax()](x), experts=experts)
    diecast.apply(model, policy(FP8), torch.tensor([0.0, 1, 0, 0]))
    assert list_stored(model) == [f"experts.{i}.weight" for i in range(3)]


def test_the_call_leaves_the_model_its_inputs_and_the_rng_alone():
    def forward(m, ids, y):
        m.calls += 1
        return F.dropout(m.norm(m.embed(ids))) + y.add_(1)

    model = Function(forward, embed=nn.Embedding(9, 4, max_norm=0.1), norm=nn.BatchNorm1d(4))
    model.calls, y = 0, torch.zeros(4)
    before, state = copy.deepcopy(model), torch.get_rng_state()
    explain(model, args=(torch.arange(5), y))
    assert all(map(torch.equal, model.state_dict().values(), before.state_dict().values()))
    assert (model.calls, y.sum()) == (0, 0)
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize("name", ["mixtral", "t5"])
def test_a_call_on_the_meta_device_finds_the_same(name):
    family = zoo.ALL[name]
    with torch.device("meta"):
        empty = family.build().eval()
    expected = explain(family.module(), kwargs=family.inputs())
    with torch.inference_mode():
        assert explain(empty, kwargs=family.inputs()) == expected


def test_the_report_has_three_forms():
    model = small_llama()
    assert "model.layers.{0-1}.mlp.up_proj.weight" in diecast.explain(model, "fp8-inference")
    assert "<html" in diecast.explain(model, "fp8-inference", format="html")
    assert not list_stored(model)


def test_tensors_that_share_memory_are_tied():
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9))
    model[1].weight.data = model[0].weight.data
    assert explain(model)["0.weight"]["aliases"] == ["1.weight"]
    diecast.apply(model, policy({**FP8, "kind": ["weight", "embedding"]}))
    assert model[0].weight.planes[0] is model[1].weight.planes[0]


def test_only_a_partly_frozen_model_is_known_to_train():
    def build():
        return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.Linear(4, 4))

    adapted, positioned = build(), build()
    adapted[1].requires_grad_(False)
    assert list_stored(diecast.apply(adapted, policy(FP8))) == ["1.weight"]
    positioned[0].requires_grad_(False)
    assert list_stored(diecast.apply(positioned, policy(FP8))) == ["1.weight", "2.weight"]
    with torch.enable_grad():
        with pytest.raises(diecast.RunError, match="cannot train"):
            positioned(torch.arange(3)).sum().backward()
        frozen = diecast.apply(
            build(), policy({**FP8, "frozen": True}, {"name": "2.bias", "frozen": True})
        )
        frozen(torch.arange(3)).sum().backward()
    assert [n for n, x in frozen.named_parameters() if x.grad is not None] == ["0.weight", "1.bias"]


def tied_linears():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    return model


def overflowing():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight[0, :2] = torch.tensor([torch.nan, 1e4])
    return model


def narrow_llama():
    return small_llama().bfloat16()


ROPE = {"function": "apply_rotary*", "math": "fp32", "optional": True}
REFUSALS = {
    "pattern": (small_llama, {"module": "lm_haed", "skip": True}, {}, "nearest is 'lm_head'"),
    "tie": (
        tied_linears,
        {"module": "1", "compute": "bf16"},
        {},
        "'0.weight' has.*diecast.compile",
    ),
    "math": (narrow_llama, ROPE, tokens(1, 3), "apply_rotary_pos_emb.*diecast.compile"),
    "math with no call": (narrow_llama, ROPE, {}, "'function'.*diecast.compile"),
    "uses with no call": (
        small_llama,
        {"function": "forward", "compute": "bf16", "optional": True},
        {},
        "pass an example call",
    ),
    "call": (small_llama, FP8, {"input_ids": torch.zeros(1, 3)}, "the example call raised"),
    "overflow": (overflowing, {"module": "1", "storage": "fp8_e4m3"}, {}, "'1.weight'"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_leaves_the_model_as_it_was(case):
    build, rule, kwargs, message = REFUSALS[case]
    model = build()
    before = copy.deepcopy(model)
    with pytest.raises(diecast.Error, match=message):
        diecast.apply(model, policy(FP8, rule), kwargs=kwargs)
    assert not list_stored(model)
    assert all_same_bits(model.parameters(), before.parameters())
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("kwargs", [{}, tokens(1, 3)])
def test_math_by_function_is_no_error_where_all_is_fp32(kwargs):
    assert "lm_head.weight" in list_stored(diecast.apply(small_llama(), "rl", kwargs=kwargs))


def test_a_second_policy_is_an_error():
    model = diecast.apply(tied_linears(), policy(FP8))
    with pytest.raises(diecast.CompileError, match=r"already applied to '0\.weight'"):
        diecast.apply(model, policy(FP8))
