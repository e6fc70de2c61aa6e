"""The exported gradients of ops and layers, against PyTorch's autograd."""

import pytest
import torch
from test_ops import FUNCTIONS, IMAGES, LAYERS, SEQUENCES, ids
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import steps
from models import Function, randomized

WITHOUT_GRADIENTS = {"integers", "comparisons", "logic", "non-finite", "any-all", "tied-peaks"}
WITHOUT_GRADIENTS |= {"one-hot", "sorted-nans", "ranges", "fills", "rounding", "casts"}
# Whole models cover these.
COMMON = {"embedding", "encoder-layer", "pre-norm-layer", "mlp", "dropout", "inputs-returned"}
# Tracing with dynamic sizes is slow, so it is for the gradients that compute with sizes.
DYNAMIC = {"moments", "slices", "joins", "indexing", "repeats"}
CLASS_WEIGHTS = torch.linspace(0.5, 2, 8)


def under_no_grad(x, y):
    with torch.no_grad():
        scale = x.exp()
    return x * scale, y * x.detach(), x * y.data, x + y.floor() * y


def stepped(x):
    """Has the gradient of `x`, but few values, so that ties, zeros and kinks are met."""
    return x.detach().round() + (x - x.detach())


def cross_entropies(x, y):
    logits, targets = x.flatten(0, 1), ids(y[..., 0], 8)
    return (
        F.cross_entropy(logits, targets.flatten(), ignore_index=3, reduction="sum"),
        F.cross_entropy(x.mT, targets, CLASS_WEIGHTS, reduction="none", label_smoothing=0.2),
        F.cross_entropy(x.mT, targets, CLASS_WEIGHTS),
        F.cross_entropy(logits, y.flatten(0, 1).softmax(-1), CLASS_WEIGHTS, label_smoothing=0.1),
        F.cross_entropy(x[0, 0], targets[0, 0]),
    )


CASES = {
    **{name: f for name, f in FUNCTIONS.items() if name not in WITHOUT_GRADIENTS | COMMON},
    # PyTorch has no gradient for `//`, nor for a scatter that leaves some of its source unused.
    "remainders": lambda x, y: (x % (d := y.abs() + 1), x.fmod(d), x.div(2, rounding_mode="floor")),
    "scatters": lambda x, y: (
        x.scatter(2, y.topk(3).indices, y[..., :3]),
        x.scatter_add(1, ids(y, x.shape[1]), y),
    ),
    "stops": under_no_grad,
    "kinks": lambda x, y: (
        *((s := stepped(x)).relu(), s.abs(), s.maximum(stepped(y)), s.clamp(-1, 1), F.hardtanh(s)),
        *(s.amax(-1), s.prod(-1), s.norm(dim=0), F.max_pool1d(s, 3, 2)),
    ),
    "cross-entropy": cross_entropies,
    "other-losses": lambda x, y: (F.mse_loss(x, y), F.nll_loss(x.mT, ids(y[..., 0], 8))),
}
MODULES = {
    **{name: layer for name, layer in LAYERS.items() if name not in COMMON},
    "short-table": (
        lambda: Function(lambda m, x: m.e(ids(x, 7)), e=nn.Embedding(7, 3, padding_idx=2)),
        SEQUENCES,
    ),
    "long-tied-table": (
        lambda: Function(
            lambda m, x: F.linear(m.e(ids(x, 9) * 150) / 4, m.e.weight[::100]) + m.e.weight.mean(),
            e=nn.Embedding(1300, 3, padding_idx=150),
        ),
        SEQUENCES,
    ),
    "measured-batch-norm": (lambda: nn.BatchNorm2d(4, track_running_stats=False), IMAGES),
    "equal-and-unused": (
        lambda: Function(lambda m, x: x + (m.a + m.b), **{k: torch.randn(8) for k in "abcd"}),
        SEQUENCES,
    ),
}


def loss_of(result):
    """Gives each element of each result a gradient of its own."""
    floats = [x for x in tree_leaves(result) if x.is_floating_point()]
    return sum((x.float() + i).sin().sum() for i, x in enumerate(floats))


def check(model, module, batch):
    step, (losses, gradients) = steps.run(model, [batch]), steps.autograd(module, [batch])
    torch.testing.assert_close(step.losses, losses, rtol=1e-4, atol=1e-4)
    assert gradients
    for name, expected in gradients.items():
        margin = 5e-5 * max(expected.abs().max().item(), 1)
        torch.testing.assert_close(step.gradients[name], expected, rtol=0, atol=margin)


@pytest.mark.parametrize("name", CASES)
def test_function(name, tmp_path):
    def forward(m, x):
        batch, length = x.shape
        return loss_of(CASES[name](m.x[:batch, :length], m.y[:batch, :length]))

    batch = {"x": torch.zeros(2, 7)}
    example, dynamic, room = batch, None, (2, 7, 8)
    if name in DYNAMIC:
        example, dynamic, room = {"x": torch.zeros(3, 6)}, {"x": {0: "n", 1: "m"}}, (5, 9, 8)
    module = Function(forward, x=torch.randn(room), y=torch.randn(room))
    check(steps.export(module, example, tmp_path / "out", dynamic), module, batch)


@pytest.mark.parametrize("name", MODULES)
def test_layer(name, tmp_path):
    make, shape = MODULES[name]
    module = Function(lambda m, x: loss_of(m.layer(x + m.x)), layer=make(), x=torch.randn(shape))
    batch = {"x": torch.randn(3, *shape)}
    check(steps.export(randomized(module), batch, tmp_path / "out"), module, batch)
