"""Pretrained models against PyTorch: with fp8 weights and embeddings, and in 16 bits."""

import pydoc_data.topics

import huggingface_hub
import matplotlib.cbook
import PIL.Image
import pytest
import torch
import transformers

import zoo
from diecast.exporter.command import main
from driver import ROOT, Model
from models import fp8_rule, tokens
from reference import worst_error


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


def download(name, *files):
    try:
        for file in ("config.json", "model.safetensors", *files):
            huggingface_hub.hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"can't download {name}: {error}")


@pytest.mark.parametrize("name", MODELS)
def test_fp32_compute_matches_pytorch(name, tmp_path, record_property):
    download(name)
    assert main([name, "-o", str(tmp_path / "out")]) == 0
    model = Model(tmp_path / "out").under(fp8_rule("fp32"))
    matrices = [p for p in model.explain()["parameters"] if len(p["shape"]) == 2]
    matrices = [p for p in matrices if p["kind"] != "buffer"]
    assert {p["storage"] for p in matrices} == {"fp8_e4m3:channel"}
    assert {use["fused"] for p in matrices for use in p["uses"]} == {True}

    loader, example = MODELS[name]
    inputs = example()
    expected = zoo.outputs(zoo.with_fp8_weights(loader.from_pretrained(name)), inputs)
    error = worst_error(model.run(inputs), expected)
    record_property("error", error)
    assert error < 1e-4


def prose(name):
    download(name, "tokenizer.json")
    words = " ".join(pydoc_data.topics.topics["objects"].split()[:200])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(words, max_length=128, truncation=True, return_tensors="pt").input_ids
    return {"input_ids": ids}


def photograph(name):
    download(name)
    image = PIL.Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    pixels = torch.frombuffer(bytearray(image.resize((224, 224)).tobytes()), dtype=torch.uint8)
    return {"pixel_values": pixels.view(1, 224, 224, 3).permute(0, 3, 1, 2) / 127.5 - 1}


REAL_INPUTS = {
    "openai-community/gpt2": (transformers.GPT2LMHeadModel, prose),
    "google-bert/bert-base-uncased": (transformers.BertForMaskedLM, prose),
    "google/vit-base-patch16-224": (transformers.ViTForImageClassification, photograph),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", REAL_INPUTS)
def test_sixteen_bits_are_as_close_as_pytorchs(name, dtype, tmp_path, record_property):
    loader, read = REAL_INPUTS[name]
    inputs = read(name)
    exact = loader.from_pretrained(name, dtype=torch.float32)(**inputs).logits
    narrow = loader.from_pretrained(name, dtype=dtype)
    for module in narrow.modules():
        # Without 16-bit instructions, PyTorch is far slower on an [in, out] layout.
        if isinstance(module, transformers.pytorch_utils.Conv1D):
            module.weight.data = module.weight.data.T.contiguous().T
    inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    (logits,) = Model.export(narrow, inputs, tmp_path / "out").run(inputs)
    # A mean over positions, as a few of GPT-2's magnify any rounding, and would decide a norm.
    ours, pytorchs = (
        ((x - exact).norm(dim=-1) / exact.norm(dim=-1)).mean().item()
        for x in (logits, narrow(**inputs).logits)
    )
    record_property("errors, ours and PyTorch's", (ours, pytorchs))
    assert ours <= 1.5 * pytorchs


@pytest.mark.parametrize(
    "policy", ["fp8-inference", ROOT / "docs/examples/fp8.yaml"], ids=["preset", "readme"]
)
def test_fp8_keeps_gpt2s_perplexity(policy, pretrained_gpt2):
    model, module = pretrained_gpt2
    inputs = prose("openai-community/gpt2")
    ours, exact = (
        torch.nn.functional.cross_entropy(logits[0, :-1], inputs["input_ids"][0, 1:]).exp()
        for logits in (
            Model(model.folder, policy).run(inputs, "--strict")[0],
            module(**inputs).logits,
        )
    )
    assert ours < 1.02 * exact
