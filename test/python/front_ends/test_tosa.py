"""An MLP in TOSA, whose weights are transposed constants of shape [1, K, N]."""

import torch
from torch import nn

import recipes
from reference import relative_error


def test_an_mlp_compiles_as_it_is(tmp_path):
    layers = [nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 96), nn.GELU(), nn.Linear(96, 32)]
    model, x = nn.Sequential(*layers).eval(), torch.randn(8, 64)
    recipes.follow("TOSA", model=model, x=x, folder=tmp_path)
    weights = ["--weights", tmp_path / "weights.safetensors"]
    recipes.check_linears(recipes.explain(tmp_path, *weights), model)

    expected = recipes.with_rounded_linears(model)(x)
    exact = recipes.run(tmp_path, [x], *weights, "--policy", recipes.fp32_compute(tmp_path))
    assert relative_error(exact, expected) < 1e-5
    for options in (weights, []):
        narrow = recipes.run(tmp_path, [x], *options, "--policy=fp8-inference")
        assert relative_error(narrow, expected) < 1e-2
