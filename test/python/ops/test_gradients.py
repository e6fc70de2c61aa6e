"""The exported gradients of ops and layers, against PyTorch's autograd."""

import math

import pytest
import torch
from test_ops import FUNCTIONS, IMAGES, LAYERS, SEQUENCES, ids, put
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import diecast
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
    "flat transposes": lambda x, y: (x[0].T.contiguous().view(-1), y[0].T.reshape(-1, 1)),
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
    "tensors-as-fills": lambda x, y: (
        put(x, x > 0, y[0, 0, 0]),
        x.index_fill(2, ids(y[0, 0], 3), y[0, 0, 1]),
    ),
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
    "table-scaled-by-frequency": (
        lambda: Function(
            lambda m, x: m.e(ids(x, 7)), e=nn.Embedding(7, 3, scale_grad_by_freq=True)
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


EXTREMES = torch.tensor([0, 1e-30, 1e-4, 0.5, 1, 3, 17, 20, 90, 1e4, 1e30, math.inf, math.nan])
EXTREMES = torch.cat([EXTREMES, -EXTREMES])
_MATH = "abs exp expm1 log log1p sqrt rsqrt reciprocal square tanh atan erf logit floor nan_to_num"
_GATES = "relu sigmoid softplus mish silu leaky_relu logsigmoid softsign gelu hardsigmoid"
# For a NaN, the vector and the scalar code of these kernels take different branches.
_PIECEWISE = "celu elu selu hardtanh hardswish hardshrink softshrink"
ON_EXTREMES = {
    **{name: getattr(torch, name) for name in _MATH.split()},
    **{name: getattr(F, name) for name in f"{_GATES} {_PIECEWISE}".split()},
    "clamp": lambda x: x.clamp(-1, 17),
    "maximum": lambda x: x.maximum(EXTREMES.roll(1)),
    "power": lambda x: x**1.5,
    "exponent": lambda x: 2**x,
    "divisor": lambda x: 3 / x,
    "logaddexp": lambda x: x.logaddexp(torch.ones_like(x)),
    "xlogy": lambda x: torch.xlogy(EXTREMES.roll(1), x),
    "bce": lambda x: F.binary_cross_entropy(
        x.nan_to_num().sigmoid(), (EXTREMES > 0).float(), reduction="none"
    ),
    "bce-with-logits": lambda x: F.binary_cross_entropy_with_logits(x, torch.ones_like(x)),
    "huber": lambda x: F.huber_loss(x, torch.ones_like(x)),
    "norm": lambda x: x.view(-1, 2).norm(dim=1),
    "std": lambda x: x.expand(2, -1).std(0),
    "amax": lambda x: x.view(-1, 2).amax(1),
    "prod": lambda x: x.view(-1, 2).prod(1),
    "logsumexp": lambda x: x.view(-1, 2).logsumexp(1),
    "softmax": lambda x: x.view(-1, 2).softmax(1)[:, 0],
    "log-softmax": lambda x: x.view(-1, 2).log_softmax(1)[:, 0],
    "cross-entropy": lambda x: F.cross_entropy(x.view(-1, 2), torch.arange(13) % 2),
    "max-pool": lambda x: F.max_pool1d(x.roll(2)[None], 2, 1, 1),
}


def test_extreme_values(tmp_path):
    def forward(m, x):
        return sum(f(m.w[name] * x).sum() for name, f in ON_EXTREMES.items())

    weights = nn.ParameterDict({name: EXTREMES.clone() for name in ON_EXTREMES})
    module, batch = Function(forward, w=weights), {"x": torch.ones(())}
    step = steps.run(steps.export(module, batch, tmp_path / "out"), [batch])
    misses = {}
    for name, expected in steps.autograd(module, [batch])[1].items():
        found = step.gradients[name]
        if name == "w.logit":
            # At -0 PyTorch's scalar loop gives +inf, and its vector loop 1 / (x (1 - x)).
            expected = torch.where(EXTREMES == 0, 1 / EXTREMES, expected)
        wrong = ~torch.isclose(found, expected, rtol=1e-5, atol=2e-7, equal_nan=True)
        if name.removeprefix("w.") in _PIECEWISE.split():
            wrong &= ~EXTREMES.isnan()
        if wrong.any():
            misses[name] = [x[wrong].tolist() for x in (EXTREMES, found, expected)]
    assert not misses, str(misses)


def test_many_lookups_take_memory_in_proportion():
    def forward(m, x):
        return loss_of([m.long(x * 5), m.short(x % 7), m.middle.weight[x - 300]])

    tables = {"long": 3000, "middle": 600, "short": 7}
    module = Function(forward, **{k: nn.Embedding(n, 4, padding_idx=5) for k, n in tables.items()})
    example = (torch.zeros(9, dtype=torch.int64),)
    fast, arenas = diecast.compile(module, example, train=True, dynamic={"x": {0: "n"}}), []
    for count in (0, 1, 256, 1001, 4004):
        x = torch.randint(600, (count,))
        fast.zero_grad()
        with torch.enable_grad():
            fast(x).backward()
        arenas.append(fast.stats()["arena_bytes"])
        for name, expected in steps.autograd(module, [{"x": x}])[1].items():
            torch.testing.assert_close(
                fast.get_parameter(name).grad, expected, rtol=1e-4, atol=1e-5
            )
    assert arenas[-1] < 5 * arenas[-2]


def test_sizes_that_the_example_hides():
    """Its lengths are 1 and 2, at which PyTorch's formulas would take shortcuts."""

    def forward(m, x):
        y = m.norm(m.fc(m.batch(x.mT).mT))
        later = y[:, 1:] * y[:, :-1].mean(-1, keepdim=True)
        return loss_of(
            [later.sum(1), y.cumsum(1), y.softmax(1), y.sum(1), y[:, :, ::2] @ y[..., :4].mT]
        )

    batch = nn.BatchNorm1d(3, track_running_stats=False)
    module = randomized(Function(forward, fc=nn.Linear(3, 8), norm=nn.LayerNorm(8), batch=batch))
    dynamic = {"x": {0: "batch", 1: "length"}}
    fast = diecast.compile(module, (torch.randn(2, 2, 3),), train=True, dynamic=dynamic)
    for shape in [(3, 5), (1, 3), (4, 1), (0, 4)]:
        x = torch.randn(*shape, 3)
        fast.zero_grad()
        with torch.enable_grad():
            fast(x).backward()
        for name, expected in steps.autograd(module, [{"x": x}])[1].items():
            torch.testing.assert_close(
                fast.get_parameter(name).grad, expected, rtol=1e-4, atol=1e-4
            )


def test_a_formula_that_holds_only_for_the_examples_size_is_checked():
    """The gradient of a running sum over one element is that of its result."""
    module = Function(lambda m, x: (x[1:] * m.w).cumsum(0).square().sum(), w=torch.tensor(2.0))
    fast = diecast.compile(module, (torch.ones(2),), train=True, dynamic={"x": {0: "length"}})
    with torch.enable_grad():
        fast(torch.ones(2)).backward()
        assert fast.get_parameter("w").grad == 4
        with pytest.raises(diecast.RunError, match="export a larger example"):
            fast(torch.ones(3)).backward()
