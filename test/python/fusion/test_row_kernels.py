"""Norms and softmaxes that are one kernel each, on the CPU and a simulated GPU, against fp64."""

import json

import pytest
import torch
from torch.nn.functional import layer_norm, rms_norm

from driver import Model
from gpu import simulate
from reference import all_same_bits, relative_error

# A warp's row, one that is no multiple of a thread's run, and a block's with an fp64 sum.
WIDTHS = (32, 130, 4100)


class Rows(torch.nn.Module):
    def forward(self, a, b, c):
        return [y for x in (a, b, c) for y in self.normalise(x)]

    def normalise(self, x):
        # The residual is a result too, and later loops of its own kernel read it.
        residual = x + x.cos()
        row = x.shape[-1:]
        return residual, rms_norm(residual, row, eps=1e-6), layer_norm(x, row), (x * 3).softmax(-1)


def inputs(rows):
    return {
        name: torch.randn(2, rows, width) + 1 for name, width in zip("abc", WIDTHS, strict=True)
    }


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    axes = {name: {1: "rows"} for name in "abc"}
    return Model.export(Rows(), inputs(3), tmp_path_factory.mktemp("rows") / "out", axes)


def check(outputs, given):
    expected = Rows()(**{name: x.double() for name, x in given.items()})
    for actual, wanted in zip(outputs, expected, strict=True):
        assert relative_error(actual, wanted) < 1e-6


def test_on_the_cpu(exported):
    model = exported.compile("--target", "cpu")
    steps = json.loads((model.artifact / "schedule.json").read_text())["schedule"]["steps"]
    assert len(steps) == 3 * len(WIDTHS)
    for rows in (1, 37):
        given = inputs(rows)
        one, three = (model.run(given, "--target", "cpu", "--threads", n) for n in (1, 3))
        check(one, given)
        assert all_same_bits(one, three)


def test_on_a_gpu(exported):
    model = exported.compile("--target", "sm_80")
    for rows, seed in ((1, 0), (9, 5)):
        given = inputs(rows)
        outputs, counters = simulate(model, given, env={"DIECAST_SIM_SEED": str(seed)})
        check(outputs, given)
        assert counters["launches"] == 3 * len(WIDTHS)
