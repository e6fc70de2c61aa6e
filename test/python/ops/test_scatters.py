"""Scatters, and the gradients of lookups and upsampling, touch the elements that PyTorch's do."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import diecast
import steps
from driver import Model
from models import Function, fp8_rule
from reference import same_bits

ROWS = 13


class Scatters(nn.Module):
    def forward(self, x, ids, rows):
        shared = ids[:, None].expand_as(rows)
        own = (shared + (rows > 0)) % ROWS
        return (
            x.index_add(0, ids, rows),
            x.index_copy(0, ids, rows),
            x.index_put((own, ids[:, None] % 3), rows, accumulate=True),
            x.T.scatter(1, own.T, rows.T),
            x.scatter_reduce(0, own, rows, "amax", include_self=False),
            x.scatter_reduce(0, own, rows, "prod"),
            x.index_reduce(0, ids, rows, "mean", include_self=False),
            (x * 9).long().scatter_reduce(0, own, shared - 5, "mean"),
        )


def updates(count):
    """Some rows get none, and one gets many."""
    x, ids, rows = torch.randn(ROWS, 3), torch.randint(ROWS - 2, (count,)), torch.randn(count, 3)
    x[-1], ids[::3] = -0.0, 4
    rows[1:2, 0], rows[5:6, 1] = math.inf, math.nan
    return {"x": x, "ids": ids, "rows": rows}


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_scatters_have_pytorchs_bits_on_a_cpu_and_a_gpu(tmp_path):
    dynamic = {"ids": {0: "count"}, "rows": {0: "count"}}
    model = Model.export(Scatters(), updates(5), tmp_path / "out", dynamic)
    cpu, gpu = model.compile(), model.compile("--target", "sm_80")
    runs = [(cpu, count, ["--threads", 2]) for count in (0, 1, 64, 1001)]
    for artifact, count, options in [*runs, (gpu, 0, ["--simulate"]), (gpu, 75, ["--simulate"])]:
        inputs = updates(count)
        pairs = zip(artifact.run(inputs, *options), Scatters()(**inputs), strict=True)
        for position, (found, expected) in enumerate(pairs):
            assert torch.equal(found.isnan(), expected.isnan()), (count, position)
            assert same_bits(*(x.nan_to_num().flatten() for x in (found, expected))), position
    assert "out of range" in cpu.fail(updates(9) | {"ids": torch.arange(9) + 5})


def image(table):
    return table.view(1, 1, 6, 4)


READS = {
    "embedding": lambda w, ids: F.embedding(ids, w, padding_idx=1),
    "few_lookups": lambda w, ids: F.embedding(ids[:4], w),
    "index": lambda w, ids: w[ids - 6],
    "pairs": lambda w, ids: w[ids, ids % 4],
    "index_select": lambda w, ids: w.index_select(1, ids % 4),
    "gather": lambda w, ids: w.gather(0, (ids[:, None] + torch.arange(4)) % 6),
    "nll": lambda w, ids: F.nll_loss(w, ids[:6] % 4, reduction="none"),
    "nearest": lambda w, _: F.interpolate(image(w), (13, 9)),
    "bilinear": lambda w, _: F.interpolate(image(w), (6, 11), mode="bilinear"),
    "bicubic": lambda w, _: F.interpolate(image(w), (6, 4), mode="bicubic"),
}


def test_an_infinite_gradient_reaches_only_what_was_read(tmp_path):
    def forward(m, ids, factors):
        results = (read(m.w[name], ids).flatten() for name, read in READS.items())
        return sum((y * factors[: len(y)]).sum() for y in results)

    module = Function(forward, w=nn.ParameterDict({name: torch.randn(6, 4) for name in READS}))
    batch = {"x": torch.arange(21) * 5 % 6, "y": torch.randn(130)}
    batch["y"][2] = math.inf
    model, expected = steps.export(module, batch, tmp_path / "out"), steps.autograd(module, [batch])
    assert all(0 < (~x.isfinite()).sum() < 3 for x in expected[1].values())
    for options in ([], ["--target", "sm_80", "--simulate"]):
        step = steps.run(model, [batch], *options)
        torch.testing.assert_close(step.gradients, expected[1], equal_nan=True)


def test_a_large_scatter_is_sorted_in_steps():
    """Comparing every update with every element would take 2 ** 34 operations."""
    count = 1 << 17
    x, ids = torch.randn(count), torch.randint(count, (count,))
    module = Function(lambda _, x, y: x.scatter_add(0, y, x))
    fast = diecast.compile(module, (x, ids))
    assert torch.equal(fast(x, ids), module(x, ids))
    assert fast.stats()["arena_bytes"] < 32 * count


def test_a_stored_table_may_be_the_updates(tmp_path):
    table = torch.randint(-7, 8, (12, 32)) * 64.0
    table[:, 0] = 448
    module = Function(lambda m, x, y: x.index_add(0, y, m.table), table=table)
    inputs = {"x": torch.randn(5, 32), "y": torch.arange(12) % 4}
    model = Model.export(module, inputs, tmp_path / "out").under(fp8_rule("fp32"))
    torch.testing.assert_close(model.run(inputs), [module(**inputs)])
