"""Attention units, wide results and `math`, in place."""

import copy
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import diecast
import zoo
from models import Function, small_llama, tokens
from reference import relative_error, same_bits, worst_error


def policy(*rules):
    return {"version": 1, "rules": list(rules)}


class Attention(nn.Module):
    """Its projections are exact in any dtype, so only the two products can round."""

    def __init__(self, form):
        super().__init__()
        self.form, self.q, self.out = form, nn.Linear(16, 16, False), nn.Linear(16, 16, False)
        nn.init.eye_(self.q.weight)
        nn.init.eye_(self.out.weight)

    def forward(self, x, k, v, mask):
        q = self.q(x)
        if self.form == "fused":
            return self.out(F.scaled_dot_product_attention(q, k, v, mask))
        if self.form == "einsum":
            scores = torch.einsum("bhqd,bhkd->bhqk", q, k) / 4 + mask
            return self.out(torch.einsum("bhqk,bhkd->bhqd", scores.softmax(-1), v))
        return self.out((q @ k.mT / 4 + mask).softmax(-1) @ v)


def attention_inputs(dtype):
    """Keys and the mask are large and close together, so that any rounding of them shows."""
    q, k, v = torch.randn(3, 1, 2, 9, 16)
    return [x.to(dtype) for x in (q, k + 16 * torch.randn(16), v, 100 + torch.randn(9, 9))]


@pytest.mark.parametrize("has_call", [False, True])
@pytest.mark.parametrize(
    ("form", "dtype"),
    [("fused", torch.float32), ("einsum", torch.float32), ("matmul", torch.bfloat16)],
)
def test_attention_rounds_its_operands_and_not_its_scores(form, dtype, has_call):
    model, inputs = Attention(form).to(dtype), attention_inputs(dtype)
    q, k, v = (x.bfloat16().double() for x in inputs[:3])
    expected = (q @ k.mT / 4 + inputs[3]).softmax(-1) @ v
    assert relative_error(model(*inputs), expected) > 8e-3
    diecast.apply(model, policy({"module": "out", "compute": "bf16"}), inputs if has_call else ())
    assert model(*inputs).dtype == dtype
    assert relative_error(model(*inputs), expected) < 3e-3


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention_is_as_compiled(need_weights):
    model, x = nn.MultiheadAttention(32, 2, batch_first=True).eval(), 4 * torch.randn(2, 9, 32)
    rules, args = policy({"module": "out_proj", "compute": "bf16"}), (x, x, x, None, need_weights)
    expected, before = diecast.compile(model, args, policy=rules)(*args)[0], model(*args)[0]
    error = relative_error(diecast.apply(model, rules)(*args)[0], expected)
    assert error < relative_error(before, expected) / 3


def test_a_changed_forward_is_copied_compiled_and_ends_its_mode():
    model, inputs = Attention("matmul"), attention_inputs(torch.float32)
    signature = inspect.signature(model.forward)
    diecast.apply(
        model, policy({"module": "q", "compute": "bf16"}, {"module": "q", "output": "fp32"})
    )
    assert inspect.signature(model.forward) == signature
    expected = model(*inputs)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.forward.module is other
        assert torch.equal(other(*inputs), expected)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*inputs), expected)
    model.out.register_forward_pre_hook(lambda *_: (_ for _ in ()).throw(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        model(*inputs)
    assert not torch.overrides.has_torch_function(inputs)


def test_an_fp32_head_on_a_tied_bf16_table():
    model, inputs = small_llama(tied=True).bfloat16(), tokens(2, 7)
    hidden = model.model(**inputs).last_hidden_state
    expected = hidden.double() @ model.lm_head.weight.double().T
    diecast.apply(model, policy({"module": "lm_head", "compute": "fp32"}))
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert same_bits(model.model(**inputs).last_hidden_state, hidden)
    assert relative_error(model(**inputs).logits, expected) < 1e-6


def test_an_fp32_head_stays_out_of_autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), torch.randn(3, 8)
    with torch.autocast("cpu"):
        hidden = model[0](x)
    expected = model[1](hidden.float())
    diecast.apply(model, policy({"module": "1", "compute": "fp32"}))
    with torch.autocast("cpu"):
        assert relative_error(model(x), expected) < 1e-6


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.BatchNorm1d])
def test_a_wide_result_flows_through_a_norm_and_ends_at_a_product(norm):
    model = nn.Sequential(nn.Linear(8, 8), norm(8), nn.Linear(8, 8)).bfloat16()
    x, wide = torch.randn(3, 8).bfloat16(), copy.deepcopy(model).float()
    expected = model[2](wide[:2](x.float()).bfloat16())
    rules = {"module": "0", "compute": "fp32"}, {"name": "1.weight", "storage": "fp32"}
    assert same_bits(diecast.apply(model, policy(*rules))(x), expected)
    for ours, exact in zip(model.buffers(), wide.buffers(), strict=True):
        assert torch.equal(ours, exact.to(ours.dtype))
    assert same_bits(torch.compile(model, fullgraph=True, backend="aot_eager")(x), expected)


ROUTERS = {"module": "*.gate", "compute": "fp32", "math": "fp32"}
WIDE = [
    ("mixtral", ROUTERS),
    ("wan", {"module": ["*.time_embedder", "*.to_q"], "compute": "fp32"}),
    ("bert", {"module": "*.attention.output.dense", "output": "fp32"}),
    ("gpt2", {"module": "*.mlp.c_proj", "output": "fp32"}),
    ("encoder-layer", {"module": "linear2", "output": "fp32"}),
    ("resnet", {"module": "*.embedder.convolution", "output": "fp32"}),
    ("llama", {"module": ".", "math": "fp32"}),
]


@pytest.mark.parametrize(("name", "rule"), WIDE, ids=[name for name, _ in WIDE])
def test_a_bf16_model_with_wide_parts_is_as_accurate_as_before(name, rule):
    family = zoo.ALL[name]
    model, inputs = family.module().bfloat16(), family.inputs(torch.bfloat16)
    floats = {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
    exact, before = zoo.outputs(copy.deepcopy(model).float(), floats), zoo.outputs(model, inputs)
    after = zoo.outputs(diecast.apply(model, policy(rule)), inputs)
    assert not torch.equal(after[0], before[0])
    assert worst_error(after, exact) < 1.5 * worst_error(before, exact)


def test_a_router_routes_in_fp32():
    layer = zoo.ALL["mixtral"].module(torch.bfloat16).model.layers[0].mlp
    x = torch.randn(64, 64).bfloat16()
    exact = x.double() @ layer.gate.weight.double().T
    logits, scores, chosen = diecast.apply(layer, "rl", x[None]).gate(x)
    top = exact.softmax(-1).topk(2)
    assert relative_error(logits, exact) < 1e-6
    assert torch.equal(chosen, top.indices)
    assert relative_error(scores, top.values / top.values.sum(-1, keepdim=True)) < 1e-6


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_math_rounds_only_what_leaves_the_module(context):
    def forward(m, x):
        y = (x.float().square() * 1.1).to(x.dtype) * m.scale
        y[:, :4] -= x[:, 4:].exp()
        return m.norm(y / 3), y.argmax(-1)

    part = Function(forward, scale=torch.randn(8), norm=nn.BatchNorm1d(8))
    model, x = nn.Sequential(part).bfloat16(), torch.randn(32, 8).bfloat16()
    wide, before = copy.deepcopy(model).float(), copy.deepcopy(model)(x)[0]
    expected, chosen = wide(x.float())
    diecast.apply(model, policy({"class": "Function", "math": "fp32"}))
    with context():
        actual = model(x)
        if actual[0].requires_grad:
            actual[0][0].sum().backward()
            wide.float()(x.float())[0][0].sum().backward()
            assert relative_error(part.norm.weight.grad, wide[0].norm.weight.grad) < 2e-2
    assert same_bits(actual[0].detach(), expected.bfloat16())
    assert not torch.equal(before, expected.bfloat16())
    assert torch.equal(actual[1], chosen)
    assert part.norm.num_batches_tracked == 1
