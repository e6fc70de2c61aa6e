"""Unmodified models of common families, against PyTorch."""

import pytest
import torch

import zoo
from driver import Model
from models import fp8_rule
from reference import relative_error, worst_error

FP8 = "fp8_e4m3:channel"
MIXTURES = ["qwen3-moe", "mixtral"]
# Parameters of several dimensions that are added to activations, not multiplied or looked up.
BARE = ("cls_token", "mask_token", "position_embeddings", "scale_shift_table")


def check_fp8_outputs(model, name, *options):
    family = zoo.ALL[name]
    expected = zoo.outputs(zoo.with_fp8_weights(family.module()), family.inputs())
    actual = model.under(fp8_rule("fp32")).run(family.inputs(), *options)
    assert worst_error(actual, expected) < 1e-4


@pytest.mark.parametrize("name", zoo.ALL)
def test_fp8_weights_match(name, tmp_path_factory):
    check_fp8_outputs(zoo.exported(tmp_path_factory, name), name)


@pytest.mark.parametrize("name", ["wan", "mixtral"])
def test_fp8_weights_match_on_a_simulated_gpu(name, tmp_path_factory):
    check_fp8_outputs(
        zoo.exported(tmp_path_factory, name), name, "--target", "sm_90a", "--simulate"
    )


@pytest.mark.parametrize("name", zoo.FAMILIES)
def test_every_matrix_is_stored_in_fp8_and_fused(name, tmp_path_factory):
    report = zoo.exported(tmp_path_factory, name).under(fp8_rule("fp32")).explain()
    stored = {p["name"]: p for p in report["parameters"] if p["storage"] == FP8}
    parameters = zoo.FAMILIES[name].module().named_parameters()
    assert stored.keys() == {n for n, x in parameters if x.dim() > 1 and not n.endswith(BARE)}
    unfused = [p for p in stored.values() if not all(use["fused"] for use in p["uses"])]
    # Only the kernels of convolutions have more than three dimensions.
    assert [p["name"] for p in unfused if len(p["shape"]) <= 3] == []


def in_bf16_and_exactly(module, inputs):
    """PyTorch's outputs, then those that the same weights and inputs give in fp32."""
    narrow = zoo.outputs(module, inputs)
    inputs = {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
    return narrow, zoo.outputs(module.float(), inputs)


@pytest.mark.parametrize("name", [name for name in zoo.FAMILIES if name not in MIXTURES])
def test_bf16_export_is_as_accurate_as_pytorch(name, tmp_path_factory):
    family = zoo.FAMILIES[name]
    inputs = family.inputs(torch.bfloat16)
    ours = zoo.exported(tmp_path_factory, name, torch.bfloat16).run(inputs)
    references = in_bf16_and_exactly(family.module(torch.bfloat16), inputs)
    for actual, theirs, exact in zip(ours, *references, strict=True):
        assert actual.dtype == theirs.dtype
        assert relative_error(actual, exact) < 1.5 * relative_error(theirs, exact)


@pytest.mark.parametrize("name", MIXTURES)
def test_bf16_mixture_is_as_accurate_where_routing_agrees(name, tmp_path):
    family = zoo.FAMILIES[name]
    module, inputs = zoo.Observed(family.module(torch.bfloat16), "mlp.gate"), family.inputs()
    runs = [Model.export(module, inputs, tmp_path / "out").run(inputs)]
    runs += in_bf16_and_exactly(module, inputs)
    routes = [
        torch.cat([x.sort().values for x in run if x.dtype == torch.int64], 1) for run in runs
    ]
    agrees = ((routes[0] == routes[2]) & (routes[1] == routes[2])).all(1)
    assert agrees.float().mean() > 0.75
    ours, theirs, exact = (run[0].flatten(0, 1)[agrees] for run in runs)
    assert relative_error(ours, exact) < 1.5 * relative_error(theirs, exact)
