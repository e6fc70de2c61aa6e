"""The CPU's attention with a shift and a window that change from run to run, against fp64."""

import json
import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from driver import Model
from reference import all_same_bits, relative_error

HEADS, KEY_HEADS, DEPTH = 6, 2, 24
# The inputs `shift` and `window` are this much longer than the numbers that they stand for.
ORIGIN = 1000
AXES = {
    "query": {2: "queries"},
    "key": {2: "keys"},
    "value": {2: "keys"},
    "seen": {1: "queries", 2: "keys"},
    "shift": {0: "shift"},
    "window": {0: "window"},
}
# Queries, keys, the shift and the window.
CASES = [
    (1, 150, 149, 37),
    (70, 133, 63, 1),
    (70, 133, 63, 900),
    (70, 40, -35, 9),
    (70, 40, 20, 11),
    (5, 20, -900, 4),
    (5, 20, 900, 890),
    (5, 20, 15, 0),
    (5, 20, 15, -7),
]


class Banded(torch.nn.Module):
    def forward(self, query, key, value, seen, shift, window):
        keys = torch.arange(key.shape[2])
        last = torch.arange(query.shape[2])[:, None] + (shift.shape[0] - ORIGIN)
        band = (keys <= last) & (keys > last - (window.shape[0] - ORIGIN))
        masks = [keys <= last, band, band & seen]
        # Equal queries would share their scores, which then have to be stored.
        return [self.attend(query * 2**-i, key, value, mask) for i, mask in enumerate(masks)]

    def attend(self, *tensors):
        return scaled_dot_product_attention(*tensors, enable_gqa=True)


class WrittenOut(Banded):
    def attend(self, query, key, value, mask):
        key, value = (x.double().repeat_interleave(HEADS // KEY_HEADS, 1) for x in (key, value))
        scores = (query.double() @ key.mT * DEPTH**-0.5).where(mask, -math.inf)
        return scores.softmax(-1).nan_to_num() @ value


def operands(dtype, queries, keys, shift, window):
    return {
        "query": (3 * torch.randn(2, HEADS, queries, DEPTH)).to(dtype),
        "key": torch.randn(2, KEY_HEADS, keys, DEPTH).to(dtype),
        "value": torch.randn(2, KEY_HEADS, keys, DEPTH).to(dtype),
        "seen": torch.rand(HEADS, queries, keys) < 0.6,
        "shift": torch.zeros(ORIGIN + shift),
        "window": torch.zeros(ORIGIN + window),
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_results(dtype, tmp_path):
    model = Model.export(Banded(), operands(dtype, 5, 7, 2, 3), tmp_path / "out", AXES)
    model = model.compile("--target", "cpu")
    steps = json.loads((model.artifact / "schedule.json").read_text())["schedule"]["steps"]
    bands = [("shift" in s, "window" in s) for s in steps if s["step"] == "attention"]
    assert bands == [(True, False), (True, True), (True, True)]

    def run(inputs, threads, isa):
        return model.run(inputs, "--target", "cpu", "--threads", threads, env={"DIECAST_ISA": isa})

    for case in CASES:
        inputs = operands(dtype, *case)
        for isa in ("portable", ""):
            outputs = run(inputs, 1, isa)
            for actual, expected in zip(outputs, WrittenOut()(**inputs), strict=True):
                assert not actual[expected == 0].any(), case
                if expected.any():
                    assert relative_error(actual, expected) < max(torch.finfo(dtype).eps, 2e-6)
        assert all_same_bits(outputs, run(inputs, 3, "")), case
