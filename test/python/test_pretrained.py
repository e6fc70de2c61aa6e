"""Pretrained models with fp8 weights and embeddings, exported by name, against PyTorch."""

import huggingface_hub
import pytest
import torch
import transformers

import zoo
from diecast.exporter.command import main
from driver import Model
from models import fp8_rule, tokens
from reference import relative_error


def text():
    mask = (torch.arange(12) < torch.tensor([[12], [7]])).long()
    return {**tokens(2, 12, vocabulary=30000), "attention_mask": mask}


MODELS = {
    "google-t5/t5-small": (
        transformers.T5ForConditionalGeneration,
        lambda: {**text(), "decoder_input_ids": tokens(2, 4, vocabulary=30000)["input_ids"]},
    ),
    "google-bert/bert-base-uncased": (transformers.BertForMaskedLM, text),
    "google/vit-base-patch16-224": (
        transformers.ViTForImageClassification,
        lambda: {"pixel_values": torch.rand(1, 3, 224, 224) * 2 - 1},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_fp32_compute_matches_pytorch(name, tmp_path, record_property):
    try:
        for file in ("config.json", "model.safetensors"):
            huggingface_hub.hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"can't download {name}: {error}")
    assert main([name, "-o", str(tmp_path / "out")]) == 0
    model = Model(tmp_path / "out").under(fp8_rule("fp32"))
    matrices = [p for p in model.explain()["parameters"] if len(p["shape"]) == 2]
    matrices = [p for p in matrices if p["kind"] != "buffer"]
    assert {p["storage"] for p in matrices} == {"fp8_e4m3:channel"}
    assert all(use["fused"] for p in matrices for use in p["uses"])

    loader, example = MODELS[name]
    inputs = example()
    expected = zoo.outputs(zoo.with_fp8_weights(loader.from_pretrained(name)), inputs)
    error = max(relative_error(*pair) for pair in zip(model.run(inputs), expected, strict=True))
    record_property("error", error)
    assert error < 1e-4
