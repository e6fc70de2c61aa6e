"""Masks that models compute from positions: none is stored, and the results are PyTorch's."""

import json
import math
import sys

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from driver import Model
from gpu import simulate
from reference import relative_error

AXES = {"query": {2: "queries"}, "key": {2: "keys"}, "padding": {1: "keys"}}


class Masked(torch.nn.Module):
    def forward(self, query, key, padding):
        queries, keys = query.shape[2], key.shape[2]
        i, j = torch.arange(queries)[:, None], torch.arange(keys)
        own, kept = i + keys - queries, padding[:, None, None]
        masks = [
            j <= own,
            j < i,
            j >= i + 2,
            (j <= own) & (j > own - 5) & kept,
            ~((j > own) | (own - j >= 3)),
            (i - j).abs() <= 2,
            j > i + (keys - sys.maxsize),
            (j < i - 3) & (j > i + 3),
            torch.zeros(queries, keys, dtype=query.dtype).masked_fill(j > own, -math.inf),
            torch.ones(queries, keys, dtype=torch.bool).tril(1),
            kept.expand(-1, 1, queries, -1),
        ]
        # Equal queries would share their scores, which then have to be stored.
        return [
            scaled_dot_product_attention(query * (1 - n / 16), key, key, mask)
            for n, mask in enumerate(masks)
        ]


def inputs(queries, keys):
    tensors = {"query": torch.randn(2, 2, queries, 16), "key": torch.randn(2, 2, keys, 16)}
    return {**tensors, "padding": torch.rand(2, keys) < 0.7}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return Model.export(Masked(), inputs(5, 7), tmp_path_factory.mktemp("masks") / "out", AXES)


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
def test_results(exported, target):
    model = exported.compile("--target", target)
    for sizes in ((2, 2), (3, 140), (70, 9), (67, 80)):
        given = inputs(*sizes)
        outputs = (
            model.run(given, "--target", "cpu") if target == "cpu" else simulate(model, given)[0]
        )
        expected = Masked()(given["query"].double(), given["key"].double(), given["padding"])
        for actual, wanted in zip(outputs, expected, strict=True):
            assert not actual[wanted == 0].any()
            assert not wanted.any() or relative_error(actual, wanted) < 2e-6


def test_no_mask_has_a_row_for_each_query(exported):
    model = exported.compile("--target", "cpu")
    steps = json.loads((model.artifact / "schedule.json").read_text())["schedule"]["steps"]
    masks = [step["mask"] for step in steps if step["step"] == "attention"]
    assert len(masks) == 11
    assert [mask["layout"] for mask in masks if mask] == ["bk", "bk"]
