"""Complex numbers inside a graph, as in Llama 4's RoPE, against PyTorch."""

import pytest
import torch
import transformers

import diecast
from models import VOCABULARY, Function, randomized, tokens


def rotations(model, x):
    z = torch.view_as_complex(x.reshape(x.shape[0], -1, 2))
    table = model.table[: x.shape[0]].to(z.device)
    turned = z * table * torch.polar(x[:, :1].abs(), x[:, 3:]) * 0.5
    mixed = torch.add(turned, torch.complex(x[:, :3], x[:1, 3:]), alpha=2j) - x[:, :1]
    first, rest = (-mixed * (1 - 2j) + x[:, 3:].to(torch.complex128)).split([1, 2], 1)
    joined = torch.cat([rest, first], 1).t()[model.order, None]
    return torch.view_as_real(joined), torch.view_as_real(z.conj() * model.phase)


def with_parts(model, x):
    z = torch.view_as_complex(x.unflatten(1, (3, 2)) * 2) * model.table[: x.shape[0]]
    z[:, 0] *= 1j
    return z.real - z.imag, z.conj().imag


@pytest.mark.parametrize(("function", "rows"), [(rotations, 7), (with_parts, 4)])
def test_arithmetic_and_views_match(function, rows):
    model = Function(function)
    model.register_buffer("table", torch.randn(9, 3, dtype=torch.complex64), persistent=False)
    model.phase, model.order = torch.randn(3, dtype=torch.complex64).conj(), torch.tensor([2, 0])
    fast = diecast.compile(
        model, torch.zeros(4, 6), dynamic={"x": {0: "rows"}} if rows != 4 else {}
    )
    x = torch.randn(rows, 6)
    torch.testing.assert_close(fast(x), model(x), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: torch.complex(x, x), r"aten\.complex.* not supported as a result"),
        (lambda _, x: torch.complex(x, x).exp().real, r"aten\.exp.* for complex numbers"),
        (lambda _, x: torch.complex(x, x).sum().real, r"aten\.sum.* for complex numbers"),
    ],
)
def test_other_uses_are_refused(function, message):
    with pytest.raises(diecast.ExportError, match=message):
        diecast.compile(Function(function), torch.ones(2))


def test_llama4_matches():
    config = transformers.Llama4TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=32,
        intermediate_size_mlp=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        num_local_experts=2,
    )
    model = randomized(transformers.Llama4ForCausalLM(config))
    fast = diecast.compile(model, (), {"input_ids": torch.zeros(3, 11, dtype=torch.int64)})
    inputs = tokens(3, 11)
    torch.testing.assert_close(fast(**inputs).logits, model(**inputs).logits)
