"""The GPU's attention kernel, in the simulator, against attention written out in fp64."""

import functools
import math
import re

import pytest
import torch
from test_gpu_code import run
from torch.nn.functional import scaled_dot_product_attention

from attentions import BF16, FP16, FP32, Attend, Case
from driver import Model
from gpu import simulate
from reference import relative_error, same_bits, worst_error

DECODER = Case(128, heads=8, band="shift"), "sm_80"
FP32_CACHE = Case(64, heads=9, key_heads=3, stored=FP32, band="shift"), "sm_90a"
FP32_COMPUTE = Case(64, heads=6, compute=FP32, stored=BF16, band="shift"), "sm_90a"
WINDOWED = Case(64, heads=3, key_heads=1, band="window"), "sm_120"
PADDED = Case(80, heads=2, band="shift", mask="bool:bk"), "sm_89"
MASKED = Case(128, compute=FP16, mask="bool:bqk", cache="bkhd"), "sm_86"
BIASED = Case(64, heads=2, mask="added:hqk", cache="bhkd"), "sm_100"
DEEP = Case(256, heads=2, key_heads=1, band="causal"), "sm_80"
SPELLED_OUT = Case(32, heads=2, mask="added:qk", scale=0.3, spelled_out=True), "sm_80"
SWEEP = [
    DECODER,
    FP32_CACHE,
    FP32_COMPUTE,
    WINDOWED,
    PADDED,
    MASKED,
    BIASED,
    DEEP,
    (Case(256, heads=2, key_heads=1, stored=FP32, mask="added:bk"), "sm_86"),
    (Case(256, heads=1, key_heads=1, compute=FP32, value_depth=248), "sm_89"),
    (Case(24, heads=20, key_heads=1, stored=FP16, value_depth=40, scale=-0.2), "sm_80"),
    (Case(7, value_depth=3, mask="bool:hqk"), "sm_90a"),
    (Case(5, compute=FP32, value_depth=10, band="causal", cache="hbkd"), "sm_80"),
]
# The batch, queries and keys: decoding, with the keys split and not, then whole and ragged tiles.
SIZES = [(1, 1, 300), (2, 2, 37), (1, 70, 133)]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @functools.cache
    def export(case):
        return case.export(tmp_path_factory.mktemp("attention"))

    @functools.cache
    def compile_case(case, target):
        return export(case).compile("--target", target, "--ptx-only")

    return compile_case


def attend(model, inputs, **environment):
    """The result and the counters."""
    (result,), counters = simulate(model, inputs, env=environment)
    launches = {name: kernel["launches"] for name, kernel in counters["kernels"].items()}
    assert sum(n for name, n in launches.items() if name.startswith("attention")) == 1
    return result, counters


def check(case, model, inputs):
    """Within 1.5 times the error of PyTorch in the same dtypes."""
    actual, counters = attend(model, inputs)
    expected = case.expect(inputs)
    assert not actual[expected == 0].any()
    if expected.any():
        own = relative_error(Attend(case)(**inputs), expected)
        # In fp32 both errors are a few roundings, which depend on the order of the sums.
        assert relative_error(actual, expected) <= max(1.5 * own, 1e-6)
    return counters


@pytest.mark.parametrize(("case", "target"), SWEEP, ids=str)
def test_results(compiled, case, target):
    for sizes in SIZES:
        counters = check(case, compiled(case, target), case.operands(*sizes))
        assert bool(counters["tensor_core_instructions"]) == (case.compute != FP32)
        if case.depth >= 64:
            assert counters["bank_conflicts"] == 0


def test_many_rows_split_their_keys_too(compiled):
    case, model = WINDOWED[0], compiled(*WINDOWED)
    check(case, model, case.operands(1, 50, 1100, window=1100))


@pytest.mark.parametrize(
    ("shift", "window"), [(0, 1), (-30, 20), (-70, 500), (40, 0), (40, -9), (150, 100), (900, 9)]
)
def test_any_band(compiled, shift, window):
    case, model = WINDOWED[0], compiled(*WINDOWED)
    for queries in (2, 60):
        check(case, model, case.operands(1, queries, 140, shift, window))


@pytest.mark.parametrize(("case", "target"), [DECODER, FP32_CACHE, FP32_COMPUTE], ids=str)
def test_decoding_reads_the_cache_once(compiled, case, target):
    inputs = case.operands(2, 1, 700)
    counters = check(case, compiled(case, target), inputs)
    assert counters["launches"] == 1
    read = sum(block["read"] for block in counters["memory"])
    assert 1 <= read / (inputs["key"].nbytes + inputs["value"].nbytes) <= 1.1


def test_keys_outside_the_window_are_not_read(compiled):
    case, model = WINDOWED[0], compiled(*WINDOWED)
    inputs = case.operands(1, 1, 900, window=100)
    clean, counters = attend(model, inputs)
    assert sum(block["read"] for block in counters["memory"]) < 2.1 * inputs["key"][-100:].nbytes
    inputs["key"][:-100] = inputs["value"][:-100] = math.nan
    assert same_bits(attend(model, inputs)[0], clean)


@pytest.mark.parametrize(("case", "target"), [PADDED, MASKED], ids=str)
@pytest.mark.parametrize("queries", [1, 40])
def test_hidden_keys_may_hold_garbage(compiled, case, target, queries):
    """Padding at both ends holds NaN, as does a hidden key in between."""
    inputs = case.operands(1, queries, 400)
    positions = torch.arange(400)
    padding = (positions < 150) | (positions > 290)
    inputs["mask"] &= ~padding & (positions != 200)
    clean, _ = attend(compiled(case, target), inputs)
    key, value = (inputs[name].movedim(case.cache.index("k"), 0) for name in ("key", "value"))
    key[padding] = value[padding] = key[200] = math.nan
    assert same_bits(attend(compiled(case, target), inputs)[0], clean)


def test_nan_reaches_the_queries_that_see_it(compiled):
    case, model = DECODER[0], compiled(*DECODER)
    for queries, keys in [(4, 300), (9, 9)]:
        inputs = case.operands(1, queries, keys)
        inputs["key"][-2] = math.nan
        result, _ = attend(model, inputs)
        assert result[:, -2:].isnan().all()
        assert result[:, :-2].isfinite().all()


def test_a_mask_of_lowest_floats_hides_keys_unless_it_covers_all(compiled):
    case, model = BIASED[0], compiled(*BIASED)
    inputs = case.operands(1, 3, 300)
    inputs["mask"][:] = torch.finfo(BF16).min
    inputs["mask"][:, :, 1:, 170:190] = 0
    check(case, model, inputs)


def test_spelled_out_attention_rounds_where_pytorch_does(compiled, monkeypatch):
    """Both round scores and probabilities, so they are far closer to each other than to fp64."""
    # On AMX, oneDNN lets a row's NaN reach the row before it.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    case, model = SPELLED_OUT[0], compiled(*SPELLED_OUT)
    for sizes in SIZES:
        inputs = case.operands(*sizes)
        inputs["mask"][:, :, 1:2] = -math.inf
        actual, expected = attend(model, inputs)[0], Attend(case)(**inputs)
        assert torch.equal(actual.isnan(), expected.isnan())
        assert (actual.nan_to_num() == expected.nan_to_num()).float().mean() > 0.98
        assert relative_error(actual.nan_to_num(), expected.nan_to_num()) < 5e-4


def test_bits_do_not_depend_on_the_order_of_blocks(compiled):
    inputs = DECODER[0].operands(1, 1, 600)
    first, *others = (
        attend(compiled(*DECODER), inputs, DIECAST_SIM_SEED=seed)[0] for seed in "012"
    )
    assert all(same_bits(first, other) for other in others)


@pytest.mark.parametrize(("case", "target"), [BIASED, SPELLED_OUT], ids=str)
def test_empty_axes(compiled, case, target):
    for batch, queries, keys in [(0, 3, 5), (2, 0, 5), (2, 3, 0)]:
        (result,), _ = simulate(compiled(case, target), case.operands(batch, queries, keys))
        assert same_bits(result, torch.zeros(batch, queries, case.heads, case.depth, dtype=BF16))


class Broadcasts(torch.nn.Module):
    """No batch or heads; one head of keys for all; then a depth that no kernel takes."""

    def forward(self, query, key, seen):
        alone = scaled_dot_product_attention(query[0, 0], key, key, seen[None])
        shared = scaled_dot_product_attention(query, *[key.expand(*query.shape[:2], -1, -1)] * 2)
        deep = key.repeat(1, 17)
        return alone, shared, scaled_dot_product_attention(deep / 16, deep, deep)


def test_missing_axes_dynamic_heads_and_deep_heads(tmp_path):
    def operands(batch, heads, queries, keys):
        query, key = torch.randn(batch, heads, queries, 16), torch.randn(keys, 16)
        return {"query": query, "key": key, "seen": torch.arange(keys) % 3 == 0}

    axes = {"query": {0: "batch", 1: "heads", 2: "queries"}, "key": {0: "n"}, "seen": {0: "n"}}
    model = Model.export(Broadcasts(), operands(2, 3, 4, 5), tmp_path / "out", axes)
    model = model.compile("--target", "sm_80", "--ptx-only")
    for sizes in [(2, 3, 1, 140), (3, 7, 21, 9)]:
        inputs = operands(*sizes)
        outputs, counters = simulate(model, inputs)
        assert sum(name.startswith("attention") for name in counters["kernels"]) == 2
        exact = Broadcasts()(inputs["query"].double(), inputs["key"].double(), inputs["seen"])
        assert worst_error(outputs, exact) < 2e-6


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.parametrize("case", [WINDOWED[0], PADDED[0], DECODER[0], DEEP[0]], ids=str)
def test_no_tile_spills(compiled, case, target, tmp_path):
    code = compiled(case, target).artifact / "kernels.ptx"
    report = run("ptxas", "-v", f"-arch={target}", code, "-o", tmp_path / "kernels.cubin")
    spills = re.findall(r"for attention\w+\s+(\d+) bytes stack frame, (\d+) bytes spill", report)
    assert spills == [("0", "0")] * 2
