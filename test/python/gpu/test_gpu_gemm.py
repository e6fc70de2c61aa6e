"""The fused GPU kernels in the simulator: exact results, traffic, and planted faults."""

import functools
import itertools
import random

import pytest
import torch

from gpu import TARGETS, count_bytes, plant, simulate, spread
from products import DTYPES, PLAIN, SCALED, Product, Products
from reference import all_equal, same_bits

each_target = pytest.mark.parametrize("target", TARGETS)
# On both sides of each tile's row count.
ROWS = [1, 8, 16, 17, 63, 64, 65, 128, 129, 256, 257, 300]
FP8 = {
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
}


def draw_products(generator):
    """Every format in both orientations. Half have rows that asynchronous copies can take."""
    computes = itertools.cycle(generator.sample(list(DTYPES), 3))
    for name, axis in itertools.product(PLAIN + SCALED, (0, 1)):
        step = generator.choice((1, 16))
        longest = generator.choice((40, 200, 700))
        n, k = (step * generator.randint(1, most // step) for most in (280, longest))
        # Scales that vary along the contraction fuse from a multiple of 32.
        margins = [(32, 64)] if "block" in name or "mx" in name else [(3, 16), (5, 1)]
        margin = generator.choice([(0, 0), *margins])
        output = generator.choice(list(DTYPES))
        yield Product(n, k, name, next(computes), axis, output, generator.random() < 0.5, margin)


@each_target
def test_sweep_gives_exact_bits(target, tmp_path):
    generator = random.Random(target)
    products = Products(tmp_path, list(draw_products(generator)))
    weights = [p for p in products.model.explain()["parameters"] if p["kind"] == "weight"]
    assert [p["uses"][0]["fused"] for p in weights] == [True] * len(products.products)
    model = products.model.compile("--target", target, "--ptx-only")
    others = [(["--ranks", 3, "--gather", "collective"], None), (["--ranks", 7], None)]
    for seed, (options, processes) in enumerate([*spread(), *others]):
        # Many rows cost the most, so each run gives them to a few products.
        rows = [generator.choice(ROWS[: None if generator.random() < 0.4 else 4]) for _ in weights]
        inputs = products.inputs(rows)
        order = {"DIECAST_SIM_SEED": str(seed), "DIECAST_SIM_RESIDENT": str(1 + seed % 3)}
        outputs, counters = simulate(model, inputs, *options, env=order, processes=processes)
        wanted = products.expect(inputs)
        for product, m, got, want in zip(products.products, rows, outputs, wanted, strict=True):
            assert torch.equal(got, want), (product, m, options, processes)
        assert counters["bank_conflicts"] == 0


@each_target
def test_empty_shards_and_no_rows(target, tmp_path):
    products = Products(tmp_path, [Product(5, 32, SCALED[1]), Product(32, 5, SCALED[1], axis=0)])
    model = products.model.compile("--target", target, "--ptx-only")
    for rows, gather in itertools.product(([3, 0], [0, 3]), ("direct", "staged")):
        inputs = products.inputs(rows)
        outputs, _ = simulate(model, inputs, "--ranks", 4, "--gather", gather)
        assert all_equal(outputs, products.expect(inputs))


@each_target
def test_more_tiles_of_rows_than_one_band(target, tmp_path):
    products = Products(tmp_path, [Product(130, 16)], rows=2400)
    inputs = products.inputs([2400])
    outputs, _ = simulate(products.model, inputs, "--target", target, "--ranks", 2)
    assert torch.equal(outputs[0], products.expect(inputs)[0])


@each_target
def test_every_fp8_code_widens_exactly(target, tmp_path):
    """Each feature has one code among zeros, so an infinity or a NaN stays in its own."""
    codes = torch.zeros(256, 16, dtype=torch.uint8)
    codes[torch.arange(256), torch.arange(256) % 15] = torch.arange(256).to(torch.uint8)
    cases = list(itertools.product(FP8, DTYPES, (0, 1)))
    weights = {
        f"p{i}.weight": (codes if axis else codes.T).contiguous().view(FP8[name]).float()
        for i, (name, _, axis) in enumerate(cases)
    }
    products = Products(tmp_path, [Product(256, 16, *case) for case in cases], weights, rows=1)
    inputs = {f"x{i}": torch.ones(1, 16) for i in range(len(cases))}
    outputs, _ = simulate(products.model, inputs, "--target", target)
    for case, got, want in zip(cases, outputs, products.expect(inputs), strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True, msg=str(case))


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """One large product, compiled."""

    @functools.cache
    def compile_layer(target, axis=1):
        product = Product(256, 2048, "fp8_e4m3:channel", axis=axis)
        products = Products(tmp_path_factory.mktemp("layer"), [product])
        return products, products.model.compile("--target", target, "--ptx-only")

    return compile_layer


@each_target
@pytest.mark.parametrize("axis", [0, 1])
def test_weights_are_read_once_and_never_written(layer, target, axis, record_property):
    products, model = layer(target, axis)
    n, k = products.products[0].n, products.products[0].k
    for m in (1, 16, 64, 128):
        _, counters = simulate(model, products.inputs([m]))
        read = count_bytes(counters, "weights", "read") / (n * k + 4 * n)
        record_property(f"reads of each weight byte at {m} rows", read)
        assert 1 <= read <= 1.05
        # The rounded input, the result, and up to 8 partial sums of it and their tickets.
        splits = min(8, k // (16 * m)) if m < 128 else 0
        written = sum(block["written"] for block in counters["memory"])
        assert written <= 2 * m * k + 4 * m * n * (1 + splits) + 256 < 2 * m * k + n * k
        assert counters["bank_conflicts"] == 0
        assert counters["tensor_core_instructions"] > 0


@each_target
def test_a_split_sum_has_the_same_bits_in_any_order_of_blocks(layer, target):
    _, model = layer(target)
    inputs = {"x0": torch.randn(3, 2048) * torch.logspace(-3, 3, 2048)}
    (first,), _ = simulate(model, inputs)
    for seed in range(1, 5):
        options = ("--ranks", seed, "--repeat", 2)
        (again,), _ = simulate(model, inputs, *options, env={"DIECAST_SIM_SEED": str(seed)})
        assert same_bits(again, first)


@pytest.mark.parametrize(
    ("target", "pattern", "replacement", "finding"),
    [
        pytest.param("sm_80", r"bar(rier)?\.sync.*", "", "shared memory", id="dropped-barrier"),
        pytest.param("sm_80", r"cp\.async\.wait_group.*", "", "wait", id="dropped-async-wait"),
        pytest.param("sm_90a", r"wgmma\.wait_group.*", "", "wait", id="dropped-wgmma-wait"),
        pytest.param(
            "sm_90a",
            r"mbarrier\.try_wait\S*\s+(%p\d+),.*",
            "setp.eq.u32 $1, 0, 0;",
            "shared memory",
            id="dropped-mbarrier-wait",
        ),
        # The top two bits of a descriptor, from the 128-byte swizzle to the 64-byte one.
        pytest.param(
            "sm_90a",
            r"\b4611686293305360\d{3}\b",
            str(4611686293305360384 + 2**62 - 2**64),
            "wrong swizzle",
            id="wrong-swizzle",
        ),
    ],
)
def test_planted_faults_are_caught(layer, target, pattern, replacement, finding):
    products, model = layer(target)
    message = plant(model, products.inputs([4]), pattern, replacement)
    assert finding in message
    assert "gemm16" in message


# After 4 rows of 64 bytes a rank's memory ends; after 3 comes padding that is never uploaded.
@pytest.mark.parametrize(("features", "finding"), [(8, "out-of-bounds"), (6, "uninitialised")])
def test_a_read_past_a_shard_is_caught(tmp_path, features, finding):
    """The planted copies ignore the size that cuts them off at the weight's end."""
    products = Products(tmp_path, [Product(features, 32, "bf16")])
    model = products.model.compile("--target", "sm_80", "--ptx-only")
    pattern = r"(cp\.async\.cg\S*\s+\[[^\]]*\], \[[^\]+]*)[^\]]*\], 16.*"
    message = plant(model, products.inputs([16]), pattern, "$1+16], 16;", "--ranks", 2)
    assert finding in message
    assert "'weights'" in message
