"""Weights and inputs that don't fit an exported model give exit status 1 and the cause."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from driver import Model
from models import VOCABULARY, fp8_rule, tokens

WEIGHT = "transformer.h.1.mlp.c_fc.weight"


@pytest.fixture(scope="module")
def artifact(small):
    return small("gpt2")[0].under(fp8_rule("bf16")).compile()


@pytest.mark.parametrize("replacement", [None, torch.ones(256, 64)], ids=["missing", "transposed"])
def test_bad_weight_is_named(artifact, replacement, tmp_path):
    folder = shutil.copytree(artifact.folder, tmp_path / "out")
    weights = {**load_file(artifact.folder / "weights.safetensors"), WEIGHT: replacement}
    save_file({k: v for k, v in weights.items() if v is not None}, folder / "weights.safetensors")
    assert WEIGHT in Model(folder, artifact=artifact.artifact).fail(tokens(1, 3))


@pytest.mark.parametrize(
    "inputs",
    [
        {"ids": torch.ones(1, 3, dtype=torch.int64)},
        {"input_ids": torch.ones(3, dtype=torch.int64)},
        {"input_ids": torch.ones(1, 3)},
    ],
    ids=["missing", "wrong-rank", "wrong-dtype"],
)
def test_bad_input_is_named(artifact, inputs):
    assert "input_ids" in artifact.fail(inputs)


@pytest.mark.parametrize("token", [-1, VOCABULARY])
def test_token_outside_the_vocabulary(artifact, token):
    assert "transformer.wte" in artifact.fail({"input_ids": torch.tensor([[1, token]])})


def test_more_tokens_than_positions(artifact):
    assert "transformer.wpe" in artifact.fail(tokens(1, 49))
