"""torch.nn.MultiheadAttention as one casting unit, against a PyTorch model cast by hand."""

import copy
import functools

import pytest
import torch
from torch import nn

from driver import Model
from models import randomized
from reference import all_same_bits, relative_error

WIDTH, HEADS = 32, 4
STORAGE = {"fp16": torch.float16, "fp8_e4m3": torch.float8_e4m3fn}
SKIPS = {
    "parent-by-pattern": {"module": "att*"},
    "parent-by-class": {"class": "MultiheadAttention"},
    "out_proj-by-pattern": {"module": "*.out_proj"},
    "out_proj-by-regex": {"module": "re:out_proj"},
    "out_proj-by-class": {"class": "NonDynamicallyQuantizableLinear"},
}
each_variant = pytest.mark.parametrize(
    "variant",
    [(True, False), (False, False), (True, True), (False, True)],
    ids=["batch-first", "length-first", "batch-first-separate", "length-first-separate"],
)


class Net(nn.Module):
    """The head is outside the unit, so it shows that a skip stops at the unit's edge."""

    def __init__(self, batch_first, separate):
        super().__init__()
        kdim, vdim = (24, 40) if separate else (WIDTH, WIDTH)
        self.attn = nn.MultiheadAttention(
            WIDTH, HEADS, batch_first=batch_first, kdim=kdim, vdim=vdim
        )
        self.head = nn.Linear(WIDTH, 8)

    def forward(self, query, key, value):
        result, weights = self.attn(query, key, value)
        return result, weights, self.head(result)


def sequences(attn, batch, queries, keys):
    shapes = {"query": (queries, WIDTH), "key": (keys, attn.kdim), "value": (keys, attn.vdim)}
    inputs = {name: torch.randn(batch, *shape) for name, shape in shapes.items()}
    return inputs if attn.batch_first else {n: x.transpose(0, 1) for n, x in inputs.items()}


def dynamic_axes(attn):
    batch = 0 if attn.batch_first else 1
    lengths = {"query": "queries", "key": "keys", "value": "keys"}
    return {name: {batch: "batch", 1 - batch: length} for name, length in lengths.items()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(variant):
        net, folder = randomized(Net(*variant)), tmp_path_factory.mktemp("attention") / "out"
        return Model.export(net, sequences(net.attn, 2, 3, 5), folder, dynamic_axes(net.attn)), net

    return export


def cast(net, storage, prefix=""):
    net = copy.deepcopy(net)
    for name, parameter in net.named_parameters():
        if name.startswith(prefix):
            parameter.data = parameter.data.to(STORAGE[storage]).float()
    return net


def check_two_runs(model, reference):
    """The second run in a process sees whatever the first did to the stored weights."""
    model, inputs = model.compile(), sequences(reference.attn, 3, 6, 9)
    first, second = model.run(inputs), model.run(inputs, "--repeat", 2)
    torch.testing.assert_close(first, reference(**inputs), rtol=1e-5, atol=1e-6)
    assert all_same_bits(first, second)


@each_variant
@pytest.mark.parametrize("storage", STORAGE)
def test_cast(exported, variant, storage):
    model, net = exported(variant)
    check_two_runs(model.under({"module": "*", "storage": storage}), cast(net, storage))


@each_variant
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("skip", SKIPS)
def test_skip_covers_the_whole_unit(exported, variant, storage, skip):
    model, net = exported(variant)
    model = model.under({"module": "*", "storage": storage}, {**SKIPS[skip], "skip": True})
    check_two_runs(model, cast(net, storage, prefix="head."))


def test_compute_spreads_over_the_unit(exported):
    model, net = exported((True, False))
    model = model.under({"name": "attn.out_proj.weight", "compute": "bf16"})
    (unit,) = (unit for unit in model.explain()["units"] if unit["attention"])
    assert (unit["path"], unit["compute"]) == ("attn", "bf16")

    def narrow(x):
        return x.bfloat16().float()

    inputs, attn = sequences(net.attn, 2, 6, 9), net.attn
    projections = zip(attn.in_proj_weight.chunk(3), attn.in_proj_bias.chunk(3), strict=True)
    q, k, v = (
        narrow(narrow(x) @ narrow(w).T + bias).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        for x, (w, bias) in zip(inputs.values(), projections, strict=True)
    )
    weights = (narrow(q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1)
    mixed = narrow(narrow(weights) @ v).transpose(1, 2).flatten(2)
    result = narrow(mixed @ narrow(attn.out_proj.weight).T + attn.out_proj.bias)
    actual = model.run(inputs)
    # A missing rounding moves every element, by about 2e-3; the order of a sum moves only a few.
    assert relative_error(actual[0], result) < 5e-4
    assert relative_error(actual[1], weights.mean(1)) < 5e-4


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("boolean", [True, False])
def test_masks(boolean, need_weights, tmp_path):
    def inputs(batch, queries, keys):
        hidden = torch.ones(queries, keys, dtype=torch.bool).triu(2)
        padding = torch.arange(keys) >= torch.randint(1, keys + 1, (batch, 1))
        if not boolean:
            hidden, padding = hidden * -3.0, torch.where(padding, -torch.inf, 0.0)
        masks = {"attn_mask": hidden, "key_padding_mask": padding}
        return {**sequences(attn, batch, queries, keys), **masks}

    attn = randomized(nn.MultiheadAttention(WIDTH, HEADS))
    options = {"need_weights": need_weights, "average_attn_weights": False}
    dynamic = {
        **dynamic_axes(attn),
        "attn_mask": {0: "queries", 1: "keys"},
        "key_padding_mask": {0: "batch", 1: "keys"},
    }
    model = Model.export(attn, {**inputs(2, 3, 5), **options}, tmp_path / "out", dynamic).compile()
    for given in (inputs(3, 6, 9), inputs(1, 1, 1)):
        expected = attn(**given, **options)[: 1 + need_weights]
        torch.testing.assert_close(model.run(given), expected, rtol=1e-5, atol=1e-6)
