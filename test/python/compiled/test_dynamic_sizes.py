"""A dynamic axis gives PyTorch's result at every size, or an error if the model branches on it."""

import math
import random

import pytest
import torch
from torch.nn import functional

import diecast
import diecast.exporter.capture
from models import TOKENS, Function, small_llama, tokens

ROWS = {"x": {0: "rows"}}
BOTH = {"x": {0: "batch", 1: "length"}}


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x - x.mean(0) if x.shape[0] > 1 else x,
        lambda _, x: x * 2 if x.shape == (1, 2) else x,
        lambda _, x: x * [5, 7][int(x.numel() > 2)],
        lambda _, x: x * 2 if x.shape[0] / 2 < 0.75 else x,
        lambda _, x: x.squeeze().sum(0),
        lambda _, x: x.squeeze(0).softmax(0),
        torch.autocast("cpu", enabled=False)(lambda _, x: x.squeeze(0).softmax(0)),
        lambda _, x: functional.interpolate(
            torch.arange(3.0)[None, None], x.shape[0], mode="linear", align_corners=True
        ),
    ],
)
def test_another_path_for_size_one_is_refused_there_alone(function):
    model, x = Function(function), torch.randn(2, 2)
    fast = diecast.compile(model, torch.zeros(4, 2), dynamic=ROWS)
    torch.testing.assert_close(fast(x), model(x))
    with pytest.raises(diecast.RunError, match=r"exported for .*x\.shape\[0\]"):
        fast(x[:1])


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.sum(0) if x.shape[0] else x.new_ones(2),
        lambda _, x: x.sum(0) / max(x.shape[0], 1),
    ],
)
def test_another_path_for_size_zero_is_refused(function):
    model, x = Function(function), torch.randn(1, 2)
    fast = diecast.compile(model, torch.zeros(4, 2), dynamic=ROWS)
    torch.testing.assert_close(fast(x), model(x))
    with pytest.raises(diecast.RunError, match=r"exported for x\.shape\[0\] > 0"):
        fast(x[:0])


def test_a_computed_size_that_is_squeezed_may_not_be_one():
    fast = diecast.compile(Function(lambda _, x: x[1:].squeeze(0)), torch.ones(4, 3), dynamic=ROWS)
    assert fast(torch.ones(3, 3)).shape == (2, 3)
    with pytest.raises(diecast.RunError, match=r"x\.shape\[0\] - 1 != 1"):
        fast(torch.ones(2, 3))


def test_a_squeeze_whose_rank_does_not_matter_takes_size_one():
    model = Function(lambda _, x: x.squeeze().reshape(-1) * 2)
    fast, x = diecast.compile(model, torch.ones(4, 3), dynamic=ROWS), torch.randn(1, 3)
    assert torch.equal(fast(x), model(x))


def changes_result(arrange):
    def function(_, x):
        h = x + 1
        arrange(h).mul_(2)
        return h

    return function


def changes_operand(_, x):
    h = x + 1
    flat = h.T.flatten()
    h[0] = 0
    return flat


@pytest.mark.parametrize(
    ("function", "copying", "sharing"),
    [
        (changes_result(lambda h: h.T.contiguous()), 2, 1),
        (changes_result(lambda h: h[:, :2].reshape(-1)), 2, 1),
        (changes_result(lambda h: h.T.contiguous()[:, :3].reshape(-1)), 5, 1),
        (changes_operand, 2, 1),
    ],
)
def test_a_change_in_place_that_reaches_further_at_one_size_is_refused_there(
    function, copying, sharing
):
    model, x = Function(function), torch.randn(copying, 3)
    fast = diecast.compile(model, torch.zeros(4, 3), dynamic=ROWS)
    assert torch.equal(fast(x), model(x))
    with pytest.raises(diecast.RunError, match="copies depends on them"):
        fast(x[:sharing])


def test_a_change_in_place_whose_reach_does_not_matter_takes_size_one():
    def function(_, x):
        h = x + 1
        h.reshape(-1).mul_(2)
        h[:, None].transpose(1, 2).flatten(1).add_(1)
        return h, (x * 2).T.contiguous().relu_()

    model, x = Function(function), torch.randn(1, 3)
    fast = diecast.compile(model, torch.zeros(4, 3), dynamic=ROWS)
    torch.testing.assert_close(fast(x), model(x))


def added_mask(self, x, past):
    scores, new = x @ torch.cat([past, x]).T, x.shape[0]
    if new > 1:
        mask = torch.full((new, new), -math.inf).triu(1)
        scores = scores + torch.hstack([torch.zeros(new, past.shape[0]), mask]).type_as(x)
    return scores.softmax(-1)


def compared_positions(self, x, past):
    keys, mask = torch.cat([past, x]), None
    if x.shape[0] != 1:
        mask = torch.arange(keys.shape[0]) <= torch.arange(x.shape[0])[:, None] + past.shape[0]
    return functional.scaled_dot_product_attention(x[None], keys[None], keys[None], mask)


def saved_mask(self, x, past):
    scores, new = x @ x.T, x.shape[0]
    if new > 1:
        scores = scores.masked_fill(self.visible[:new, :new] == 0, -math.inf)
    return scores.softmax(-1) + past.sum()


def causal_flag(self, x, past):
    keys = torch.cat([past, x])[None]
    return functional.scaled_dot_product_attention(
        x[None], keys, keys, is_causal=bool(x.shape[0] > 1)
    )


def with_past(body):
    model = Function(body)
    model.register_buffer("visible", torch.ones(8, 8).tril())
    example = (torch.ones(3, 4), torch.ones(5, 4))
    return model, diecast.compile(model, example, dynamic={"x": {0: "new"}, "y": {0: "past"}})


@pytest.mark.parametrize("body", [added_mask, compared_positions, saved_mask])
def test_a_mask_that_is_left_out_for_one_query_changes_nothing(body):
    model, fast = with_past(body)
    for new, past in (1, 1), (1, 6), (4, 2):
        x, y = torch.randn(new, 4), torch.randn(past, 4)
        torch.testing.assert_close(fast(x, y), model(x, y))


def test_a_causal_flag_matters_for_one_query_among_several_keys():
    with pytest.raises(diecast.RunError, match=r"x\.shape\[0\] > 1, and takes another path"):
        with_past(causal_flag)[1](torch.ones(1, 4), torch.ones(5, 4))


def test_a_path_that_needs_two_sizes_of_one_is_found():
    model = Function(lambda _, x: x * 2 if x.shape[0] == 1 and x.shape[1] == 1 else x + 1)
    fast = diecast.compile(model, torch.ones(3, 4), dynamic=BOTH)
    for x in torch.randn(1, 5), torch.randn(5, 1):
        assert torch.equal(fast(x), x + 1)
    with pytest.raises(diecast.RunError, match="takes another path"):
        fast(torch.ones(1, 1))


def test_a_transformers_decoder_is_traced_once(tmp_path, monkeypatch):
    calls, trace = [], diecast.exporter.capture.trace
    monkeypatch.setattr(
        diecast.exporter.capture, "trace", lambda *a, **k: calls.append(a) or trace(*a, **k)
    )
    diecast.export(small_llama(), (), tokens(2, 5), tmp_path, dynamic=TOKENS)
    assert len(calls) == 1
    assert "> 1, and" not in (tmp_path / "model.mlir").read_text()


def random_view(rng, rank):
    """A function that is valid for every tensor of that rank, and the rank of its result."""
    a, b = rng.randrange(rank), rng.randrange(rank)
    order = rng.sample(range(rank), rank)
    start, end = rng.choice([None, 1, 2, -1, -3]), rng.choice([None, None, -1, 3, 6])
    window = (*[slice(None)] * a, slice(start, end, rng.choice([1, 1, 2])))
    first, last = sorted((a, b))
    return rng.choice(
        [
            (lambda x: x.transpose(a, b), rank),
            (lambda x: x.permute(order), rank),
            (lambda x: x.permute(order).reshape(x.shape), rank),
            (lambda x: x.reshape([x.shape[axis] for axis in order]), rank),
            (lambda x: x.contiguous().view(x.shape[::-1]), rank),
            (lambda x: x.flatten(first, last), rank - last + first),
            (lambda x: x[window], rank),
            (lambda x: torch.cat([x, x[window]], a), rank),
            (lambda x: x.unsqueeze(a), rank + 1),
            (lambda x: x.expand(2, *x.shape), rank + 1),
            (lambda x: x.flip(a), rank),
            (lambda x: x + x.sum(a, keepdim=True), rank),
        ]
    )


def random_program(rng):
    views, rank = [], 3
    for _ in range(rng.randint(2, 4)):
        view, rank = random_view(rng, rank)
        views.append(view)
    return views


def run_programs(programs, x):
    results = []
    for views in programs:
        results.append(x)
        for view in views:
            results[-1] = view(results[-1])
    return results


@pytest.mark.parametrize(("seed", "example"), [*enumerate([(3, 4), (4, 4), (2, 8), (7, 2)])])
def test_random_views_run_at_every_size(seed, example):
    rng = random.Random(seed)
    programs = [random_program(rng) for _ in range(10)]
    model = Function(lambda _, x: run_programs(programs, x))
    fast = diecast.compile(model, torch.ones(*example, 4), dynamic=BOTH)
    for batch in 1, 2, 3, 4, 9:
        for length in 1, 2, 4, 5, 8:
            x = torch.randint(100, (batch, length, 4)).float()
            torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0)
