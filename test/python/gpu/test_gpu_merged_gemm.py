"""Several products in one launch, in the simulator: exact results, traffic and gathers."""

import itertools

import pytest
import torch

from gpu import count_bytes, simulate
from siblings import Groups, Siblings

# One target for each way of copying. The others differ only in how they widen, and in stages.
each_target = pytest.mark.parametrize("target", ["sm_86", "sm_90a"])

SIDE_BY_SIDE = [
    # Long enough to be split, and a parameter with fewer rows than there are ranks.
    Siblings((200, 72, 2), 528, biased=(0, 2), output="bf16"),
    # The second parameter has one row of scales, and the first has two.
    Siblings((132, 40), 288, "fp8_e5m2:block", "fp16", biased=(1,)),
    Siblings((160, 32, 48), 96, "mxfp8", axis=0, skew=32),
    # Only the first window begins at a multiple of 16 bytes.
    Siblings((130, 7, 65), 42, "fp16", skew=3, biased=(0, 1, 2)),
    Siblings((68, 136), 80, "fp8_e4m3fnuz:tensor", "fp32"),
]
GATED = [
    Siblings((200, 200), 528, biased=(1,), output="bf16", gated=True),
    Siblings((144, 144), 544, "fp8_e4m3:block", axis=0, gated=True),
    Siblings((100, 100), 96, "mxfp8", "fp16", skew=32, biased=(0, 1), gated=True),
    Siblings((67, 67), 45, "fp32", axis=0, gated=True),
    Siblings((80, 80), 48, "bf16", axis=0, skew=0, gated=True),
    Siblings((48, 48), 80, "fp8_e5m2:tensor", "fp32", axis=0, gated=True),
]
GATHERS = [
    (["--ranks", 1], None),
    (["--ranks", 3, "--gather", "direct"], None),
    (["--ranks", 4, "--gather", "staged"], None),
    (["--ranks", 2, "--gather", "collective"], None),
    (["--gather", "staged"], 2),
]


def count_gemms(counters):
    return sum(it["launches"] for name, it in counters["kernels"].items() if "gemm" in name)


def check(groups, model, rows, *options, **settings):
    inputs = groups.inputs(rows)
    outputs, counters = simulate(model, inputs, *options, **settings)
    for got, (group, want) in zip(outputs, groups.expect(inputs), strict=True):
        assert torch.equal(got, want), (group, rows, options)
    assert counters["bank_conflicts"] == 0
    return counters


@each_target
@pytest.mark.parametrize("cases", [SIDE_BY_SIDE, GATED], ids=["side-by-side", "gated"])
def test_each_group_is_one_launch_with_exact_bits(target, cases, tmp_path):
    groups = Groups(tmp_path, cases)
    model = groups.model.compile("--target", target, "--ptx-only")
    # Over the runs, each group meets each tile, and several tiles of rows.
    counts = [3, 17, 65, 16, 257]
    for seed, (options, processes) in enumerate(GATHERS):
        rows = list(itertools.islice(itertools.cycle(counts), seed, seed + len(cases)))
        order = {"DIECAST_SIM_SEED": str(seed), "DIECAST_SIM_RESIDENT": str(1 + seed % 3)}
        counters = check(groups, model, rows, *options, env=order, processes=processes)
        if seed == 0:
            assert count_gemms(counters) == len(cases)
    # Split sums from staged shards, beside groups that have no rows.
    check(groups, model, [2, 5] + [0] * (len(cases) - 2), "--ranks", 7, "--gather", "staged")


@each_target
@pytest.mark.parametrize("gated", [False, True])
def test_traffic(target, gated, tmp_path):
    """Weights are read once, only results are written, and gathers are as `explain` says."""
    group = Siblings((256, 256) if gated else (256, 128, 128), 256, gated=gated)
    groups = Groups(tmp_path, [group])
    model = groups.model.compile("--target", target, "--ptx-only")
    for m in (1, 128):
        counters = check(groups, model, [m])
        assert 1 <= count_bytes(counters, "weights", "read") / (512 * (group.k + 4)) <= 1.05
        # The rounded input, and the results.
        written = sum(block["written"] for block in counters["memory"])
        assert written == 2 * m * group.k + 4 * m * (256 if gated else 512)

    gathers = groups.model.explain("--target", target, "--ranks", 2)["gathers"]
    (limit,) = {each["staged_above_rows"] for each in gathers}
    for m, key in ((limit, "link_bytes"), (limit + 1, "staged_link_bytes")):
        counters = check(groups, model, [m], "--ranks", 2)
        fetched = sum(link["bytes"] for link in counters["links"] if link["to"] == 0)
        assert fetched == sum(each[key] for each in gathers)
        assert (count_bytes(counters, "staging", "read") > 0) == (m > limit)
