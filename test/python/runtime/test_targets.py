"""The targets that share sm_80's kernels, and which GPUs each of them runs on."""

import pytest

from driver import command
from gpu import simulate
from models import fp8_rule, tokens
from products import Product, Products
from reference import all_equal, relative_error, with_fp8_channel_weights


@pytest.mark.parametrize("target", ["sm_86", "sm_100", "sm_120"])
def test_every_tile_fits_and_gives_exact_bits(target, tmp_path):
    """Wide weights have the largest stages."""
    products = Products(
        tmp_path,
        [
            Product(48, 160, "bf16", "bf16"),
            Product(48, 160, "fp8_e4m3:block", "fp16", axis=0),
            Product(48, 96, "fp32", "fp32"),
        ],
    )
    model = products.model.compile("--target", target)
    assert (model.artifact / "kernels.cubin").exists()
    for rows in (3, 40, 130):
        inputs = products.inputs([rows] * 3)
        outputs, _ = simulate(model, inputs, "--ranks", 2)
        assert all_equal(outputs, products.expect(inputs))


def test_a_llama_in_bf16_with_blackwells_instructions(small):
    (model, module), inputs = small("llama"), tokens(1, 5)
    (logits,), _ = simulate(model.under(fp8_rule("bf16")), inputs, "--target", "sm_120")
    assert relative_error(logits, with_fp8_channel_weights(module)(**inputs).logits) < 2e-2


def test_a_gpu_with_too_little_shared_memory_is_told_its_target(tmp_path):
    products = Products(tmp_path, [Product(128, 128, "bf16", "bf16")], rows=128)
    line, _ = products.model.compile("--target", "sm_80", "--ptx-only").run_line(
        products.inputs([128])
    )
    for capability in ("86", "89", "120"):
        env = {"DIECAST_SIM_CAPABILITY": capability}
        message = command(*line, "--simulate", env=env, status=1).stderr
        assert f"gives a block; compile with --target sm_{capability}" in message
    command(*line, "--simulate", env={"DIECAST_SIM_CAPABILITY": "100"})
