"""The CPU's attention step, on each instruction set, against attention written out in fp64."""

import json
import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from driver import Model, command
from reference import all_same_bits, relative_error

HEADS, KEY_HEADS, DEPTH, VALUE_DEPTH = 6, 2, 40, 72
SIZES = [(1, 1, 1), (2, 1, 70), (1, 3, 130), (2, 33, 17), (1, 101, 101)]
AXES = {
    "query": {0: "batch", 2: "queries"},
    "key": {0: "keys", 1: "batch"},
    "value": {0: "batch", 2: "keys"},
    "seen": {0: "batch", 2: "queries", 3: "keys"},
    "bias": {1: "queries", 2: "keys"},
}


class Variants(torch.nn.Module):
    def forward(self, query, key, value, seen, bias):
        options = [{}, {"is_causal": True}, {"attn_mask": seen}, {"attn_mask": bias}]
        options.append({"attn_mask": seen[:, :, :1], "scale": 0.5})
        key = key.permute(1, 2, 0, 3)
        # Equal queries would share their scores, which then have to be stored.
        return [self.attend(query * (1 - i / 8), key, value, **o) for i, o in enumerate(options)]

    def attend(self, *tensors, **options):
        return scaled_dot_product_attention(*tensors, enable_gqa=True, **options).transpose(1, 2)


class WrittenOut(Variants):
    def attend(self, query, key, value, is_causal=False, attn_mask=None, scale=DEPTH**-0.5):
        def rounded(x):
            return x.to(query.dtype).double()

        key, value = (x.double().repeat_interleave(HEADS // KEY_HEADS, 1) for x in (key, value))
        scores = query.double() @ key.mT * scale
        mask = torch.ones_like(scores).tril().bool() if is_causal else attn_mask
        if mask is not None:
            scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        powers = (scores - scores.amax(-1, keepdim=True)).exp().nan_to_num()
        return (rounded(powers) @ value / powers.sum(-1, keepdim=True).clamp(min=1)).transpose(1, 2)


def operands(dtype, batch, queries, keys):
    """The mask hides a tail of the keys, as padding does, and all of them from the last query."""
    seen = (torch.rand(batch, 1, queries, keys) < 0.7) & (torch.arange(keys) <= keys * 0.6)
    seen[:, :, -1] &= queries == 1
    return {
        "query": torch.randn(batch, HEADS, queries, DEPTH).to(dtype),
        "key": torch.randn(keys, batch, KEY_HEADS, DEPTH).to(dtype),
        "value": torch.randn(batch, KEY_HEADS, keys, VALUE_DEPTH).to(dtype),
        "seen": seen,
        "bias": (20 * torch.randn(HEADS, queries, keys)).to(dtype),
    }


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16, torch.float16], ids=str)
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("attention") / "out"
    model = Model.export(Variants(), operands(request.param, 3, 4, 5), folder, AXES)
    return model.compile("--target", "cpu"), request.param


def run(model, inputs, *options, **environment):
    return model.run(inputs, "--target", "cpu", *options, env=environment)


def test_no_scores_and_no_repeated_keys_are_stored(exported, tmp_path):
    model, dtype = exported
    line, _ = model.run_line(operands(dtype, 1, 1000, 1000))
    command(*line, "--target", "cpu", "--threads", 1, "--stats", tmp_path / "stats")
    results = 5 * HEADS * 1000 * VALUE_DEPTH * dtype.itemsize
    assert json.loads((tmp_path / "stats").read_text())["arena_bytes"] < results + (4 << 20)


@pytest.mark.parametrize("isa", ["portable", "avx2", ""])
def test_results(exported, isa):
    model, dtype = exported
    for sizes in SIZES:
        inputs = operands(dtype, *sizes)
        outputs = run(model, inputs, DIECAST_ISA=isa)
        for actual, expected in zip(outputs, WrittenOut()(**inputs), strict=True):
            if expected.any():
                assert relative_error(actual, expected) < max(torch.finfo(dtype).eps, 4e-6)
            assert not actual[expected == 0].any()


def test_bits_do_not_depend_on_threads(exported):
    model, dtype = exported
    inputs = operands(dtype, 2, 70, 90)
    one, three = (run(model, inputs, "--threads", threads) for threads in (1, 3))
    assert all_same_bits(one, three)


def test_scores_that_are_all_minus_infinity_give_zeros(exported):
    model, dtype = exported
    inputs = operands(dtype, 1, 5, 5)
    inputs["query"][:], inputs["key"][:] = -math.inf, 1
    plain, causal, *_ = run(model, inputs)
    assert not plain.any()
    assert not causal.any()


def test_nan_reaches_the_queries_that_see_it(exported):
    model, dtype = exported
    inputs = operands(dtype, 1, 5, 5)
    inputs["key"][3] = math.nan
    plain, causal, *_ = run(model, inputs)
    assert plain.isnan().all()
    assert causal[:, 3:].isnan().all()
    assert causal[:, :3].isfinite().all()
