"""What the backward pass computes again, so that the forward pass need not keep it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import diecast
from masks import SameMasks
from models import Function, small_gpt2, tokens


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


def gradients(module, *args, **kwargs):
    torch.manual_seed(1)
    result = module(*args, **kwargs)
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    module.zero_grad()
    getattr(result, "loss", result).backward()
    return {name: p.grad for name, p in trained.items()}


def _spelled_out(x, mask):
    scores = (x @ x.mT / 2).masked_fill(~mask, -torch.inf)
    return F.dropout(scores.softmax(-1), 0.1) @ x


def _fused(x, mask):
    return F.scaled_dot_product_attention(x, x, x, mask, dropout_p=0.1)


@pytest.mark.parametrize("attend", [_fused, _spelled_out])
def test_no_layer_keeps_its_scores_or_its_mask(attend):
    def forward(self, x):
        positions = torch.arange(x.shape[-2])
        for reach, layer in enumerate(self.layers):
            x = attend(layer(x), (positions[:, None] - positions).abs() < 50 + reach)
        return x.square().mean()

    x, arenas = torch.randn(1, 1, 512, 4), []
    for count in 2, 4:
        model = Function(forward, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(count)))
        fast = diecast.compile(model, x, train=True, threads=1)
        with SameMasks():
            expected = gradients(model, x)
        torch.testing.assert_close(gradients(fast, x), expected)
        arenas.append(fast.stats()["arena_bytes"])
    # Two more layers take less than a byte for each score of one.
    assert arenas[1] - arenas[0] < 512 * 512


def test_checkpoints_save_memory_and_change_no_bit():
    def block(layer, x):
        # A change in place has PyTorch trace the graph a second time.
        return layer(F.layer_norm(x, [16])).add_(x)

    def compile_with(run):
        def forward(self, x):
            for layer in self.layers:
                x = run(layer, x)
            return x.square().mean()

        torch.manual_seed(0)
        parts = [
            (nn.Linear(16, 256), nn.GELU(), nn.Dropout(), nn.Linear(256, 16)) for _ in range(6)
        ]
        model = Function(forward, layers=nn.ModuleList(nn.Sequential(*part) for part in parts))
        fast = diecast.compile(model, x, train=True, policy="bf16-training", threads=1)
        return gradients(fast, x), fast.stats()["arena_bytes"]

    x = torch.randn(512, 16, requires_grad=True)
    expected, whole = compile_with(block)
    found, arena = compile_with(lambda layer, x: checkpoint(block, layer, x, use_reentrant=True))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert arena < whole / 2


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_reentrant_checkpoint_has_gradients_only_where_pytorch_does():
    def forward(self, x):
        leaked = []

        def block(y):
            leaked.append(self.aside(y))
            return self.main(y).tanh(), [self.listed(y)]

        x = checkpoint(self.unreached, x, use_reentrant=True)
        y, (z,) = checkpoint(block, self.first(x), use_reentrant=True)
        return (y * z * leaked[0]).sum()

    names = "unreached", "first", "main", "aside", "listed"
    model, x = Function(forward, **{name: nn.Linear(4, 4) for name in names}), torch.randn(3, 4)
    fast = diecast.compile(model, x, train=True)
    torch.testing.assert_close(gradients(fast, x), gradients(model, x))


def test_transformers_checkpoints_apply_although_the_model_is_in_eval_mode():
    model, ids = small_gpt2(), tokens(8, 48)["input_ids"]
    batch, found, arenas = {"input_ids": ids, "labels": ids}, [], []
    for prepare in (lambda: None), model.gradient_checkpointing_enable:
        prepare()
        fast = diecast.compile(model, (), batch, train=True, policy="bf16-training", threads=1)
        found.append(gradients(fast.train(), **batch))
        arenas.append(fast.stats()["arena_bytes"])
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert arenas[1] < 0.8 * arenas[0]
