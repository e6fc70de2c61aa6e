"""Sharded training steps of whole models, against FSDP2 and against PyTorch without shards."""

import copy
import functools
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import steps
import trainees
from driver import SUPPORT
from models import Function
from reference import relative_error
from steps import flat

PEERS = ["tied-llama", "gpt2"]
BF16 = {"module": "*", "compute": "bf16"}
COLLECTIVE = ("--gather", "collective")


@pytest.fixture(scope="module")
def trainee(tmp_path_factory):
    """Gives a model's export, its module, and a batch for each of four ranks."""

    @functools.cache
    def export(name):
        module, batch, dynamic = trainees.build(name)
        model = steps.export(module, batch(0), tmp_path_factory.mktemp(name) / "out", dynamic)
        return model, module, [batch(rank) for rank in range(4)]

    return export


def check(step, module, batches, tolerance=1e-5):
    losses, expected = steps.autograd(module, batches)
    torch.testing.assert_close(step.losses, losses, rtol=tolerance, atol=0)
    assert step.gradients.keys() == expected.keys()
    # A key's bias shifts all scores alike, so its gradient is only noise.
    noise = flat(expected).norm() / 1000
    for name, gradient in step.gradients.items():
        error = (gradient - expected[name]).norm()
        assert error <= tolerance * max(expected[name].norm(), noise), name


def test_two_ranks_match_fsdp2(trainee, tmp_path, record_property):
    script = SUPPORT / "fsdp2.py"
    subprocess.run([sys.executable, script, tmp_path, *PEERS], check=True, timeout=600)
    for name in PEERS:
        model, _, batches = trainee(name)
        exact, narrow = (
            [load_file(tmp_path / f"{name}-{dtype}-{rank}.safetensors") for rank in range(2)]
            for dtype in ("fp32", "bf16")
        )
        ours, our_narrow = (
            steps.run(each, batches[:2], *COLLECTIVE).shards for each in (model, model.under(BF16))
        )
        errors, ratios = [], []
        for rank in range(2):
            assert ours[rank].keys() == exact[rank].keys()
            for key, wanted in exact[rank].items():
                # No token reaches the last rows of GPT-2's table of positions.
                if not wanted.any():
                    assert not ours[rank][key].any(), key
                    assert not our_narrow[rank][key].any(), key
                    continue
                errors.append(relative_error(ours[rank][key], wanted))
                theirs = relative_error(narrow[rank][key], wanted)
                ratios.append(relative_error(our_narrow[rank][key], wanted) / theirs)
        record_property(f"{name}: largest fp32 error", max(errors))
        record_property(f"{name}: largest bf16 error over FSDP2's", max(ratios))
        assert {error < 1e-5 for error in errors} == {True}, errors
        assert min(ratios) > 0.05, "bf16 was not used"
        assert {ratio < 1.5 for ratio in ratios} == {True}, ratios


@pytest.mark.parametrize(("name", "ranks"), [("tied-llama", 3), ("gpt2", 4), ("lora-llama", 4)])
def test_uneven_and_empty_shards(trainee, name, ranks):
    model, module, batches = trainee(name)
    step = steps.run(model, batches[:ranks], *COLLECTIVE)
    check(step, module, batches[:ranks])
    rows = {tuple(len(shards[key]) for shards in step.shards) for key in step.shards[0]}
    expected = {"tied-llama": (71, 71, 69), "gpt2": (53, 53, 53, 52), "lora-llama": (1, 1, 1, 0)}
    assert expected[name] in rows


def test_empty_shards_of_three_ranks(tmp_path):
    parts = {"a": torch.randn(4, 5), "b": torch.randn(1, 4), "c": torch.tensor(0.5)}
    module = Function(lambda m, x: ((x @ m.a.T).tanh() @ m.b.T * m.c).square().mean(), **parts)
    batches = [{"x": torch.randn(6, 5)} for _ in range(3)]
    step = steps.run(steps.export(module, batches[0], tmp_path / "out"), batches)
    check(step, module, batches)
    assert [(len(each["a"]), len(each["b"])) for each in step.shards] == [(2, 1), (2, 0), (0, 0)]


def parameters_of(model):
    return {p["name"]: p for p in model.explain()["parameters"] if p["kind"] != "buffer"}


def count_collectives(stats):
    return sum(stats[key] for key in ("all_gathers", "reduce_scatters", "all_reduces"))


def test_fp32_norms_and_a_tied_fp32_head_cost_no_collective(trainee):
    model, module, batches = trainee("tied-llama")
    wide = [{"class": "*Norm", "compute": "fp32"}, {"module": "lm_head", "compute": "fp32"}]
    mixed = model.under(BF16, *wide)
    uniform, step = (steps.run(m, batches[:2], *COLLECTIVE) for m in (model.under(BF16), mixed))
    assert 0 < count_collectives(step.stats) <= min(count_collectives(uniform.stats), 8)
    check(step, module, batches[:2], tolerance=3e-2)
    for name, p in parameters_of(mixed).items():
        assert p["gather"] == ("fp32" if "norm" in name or "embed" in name else "bf16"), name
        assert all(use["fused"] for use in p["uses"]) or p["kind"] != "weight", name


def test_wan_trains_with_fp32_norms_and_a_frozen_table(trainee):
    model, module, batches = trainee("wan")
    model = model.under(
        BF16,
        {"module": "*.norm2", "compute": "fp32"},
        {"name": "*.scale_shift_table", "compute": "fp32", "frozen": True},
    )
    module = copy.deepcopy(module)
    for name, parameter in module.named_parameters():
        parameter.requires_grad = not name.endswith("scale_shift_table")
    step = steps.run(model, batches[:2], *COLLECTIVE)
    losses, expected = steps.autograd(module, batches[:2])
    assert step.gradients.keys() == expected.keys()
    assert relative_error(flat(step.gradients), flat(expected)) < 2e-2
    assert count_collectives(step.stats) <= 8
    for name, p in parameters_of(model).items():
        assert (p["gather"] == "fp32") == ("norm2" in name or "scale_shift_table" in name), name
    for name, gradient in step.gradients.items():
        module.get_parameter(name).data -= 0.01 * gradient
    assert sum(steps.autograd(module, batches[:2])[0]) < sum(losses)


@pytest.mark.parametrize("name", ["wan", "mixtral"])
def test_other_families(trainee, name):
    model, module, batches = trainee(name)
    check(steps.run(model, batches[:2]), module, batches[:2], tolerance=3e-5)
