"""Language models from torch-mlir, whose weights are constants without names."""

import pytest
import torch
import transformers

import models
import recipes
from reference import relative_error

# Beyond 256, bf16 cannot hold a position.
LENGTH = 512


def gpt2():
    config = models.small_gpt2().config
    config.n_positions = LENGTH
    return models.randomized(transformers.GPT2LMHeadModel(config))


@pytest.mark.parametrize(
    ("make", "attention"),
    [(gpt2, "transformer.h.{}.attn"), (models.small_llama, "model.layers.{}.self_attn")],
    ids=["gpt2", "llama"],
)
def test_a_decoder_compiles_as_it_is(make, attention, tmp_path):
    model = make()
    ids = models.tokens(1, LENGTH)["input_ids"]
    recipes.follow("torch-mlir", model=model, ids=ids, folder=tmp_path)
    weights = ["--weights", tmp_path / "weights"]

    report = recipes.explain(tmp_path, *weights)
    recipes.check_linears(report, model)
    units = [unit["path"] for unit in report["units"] if unit["attention"]]
    assert units == [attention.format(layer) for layer in range(2)]
    assert sum(unit["attention"] for unit in recipes.explain(tmp_path)["units"]) == 2

    inputs = [ids, torch.ones_like(ids)]
    expected = recipes.with_rounded_linears(model)(ids).logits
    exact = recipes.run(tmp_path, inputs, *weights, "--policy", recipes.fp32_compute(tmp_path))
    assert relative_error(exact, expected) < 1e-5
    narrow = recipes.run(tmp_path, inputs, *weights, "--policy=fp8-inference")
    assert relative_error(narrow, expected) < 1e-2
