"""`diecast-export` reads a folder's tensors as `--weights` does."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import quantized
import zoo
from diecast.errors import ExportError
from diecast.exporter.checkpoint import load
from models import randomized, small_llama

MODELOPT = {"quant_method": "modelopt", "quant_algo": "FP8"}


def edit(folder, tensors=None, **keys):
    (file,) = folder.glob("*.safetensors")
    saved = {name: x.clone() for name, x in load_file(file).items()}
    save_file({**saved, **(tensors or {})}, file, {"format": "pt"})
    config = folder / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), **keys}))


def quantize(module, folder, format, suffix):
    """Saves `module`. Returns codes and scales for the file, and rounds the module as they do."""
    module.save_pretrained(folder)
    tensors = {}
    for name, part in module.named_modules():
        if isinstance(part, torch.nn.Linear) and name != "lm_head":
            codes, scales = quantized.encode(part.weight, format)
            tensors |= {f"{name}.weight": codes, f"{name}.{suffix}": scales.contiguous()}
            tensors[f"{name}.input_scale"] = torch.tensor(0.01)
            part.weight.copy_(quantized.rounded(part.weight, format))
    return tensors


@pytest.mark.parametrize(
    ("format", "suffix", "config"),
    [
        ("fp8_e4m3:tensor", "weight_scale", MODELOPT),
        ("fp8_e4m3:tensor", "weight_scale", {"quant_method": "fp8"}),
        ("fp8_e4m3:tensor", "scale_weight", None),
        ("fp8_e4m3:channel", "weight_scale", {"quant_method": "compressed-tensors"}),
        ("fp8_e4m3:block", "weight_scale_inv", {"quant_method": "fp8"}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fp8_weights_are_scaled(tmp_path, format, suffix, config, dtype):
    module = small_llama().to(dtype)
    tensors = quantize(module, tmp_path, format, suffix)
    edit(tmp_path, tensors, **({"quantization_config": config} if config else {}))
    loaded = load(str(tmp_path), None, weights=True)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_a_tied_pair_may_have_its_scale_under_both_names(tmp_path):
    module = small_llama(tied=True)
    module.save_pretrained(tmp_path)
    codes, scales = quantized.encode(module.lm_head.weight, "fp8_e4m3:channel")
    name = "model.embed_tokens.weight"
    edit(tmp_path, {name: codes, f"{name}_scale": scales, "lm_head.weight_scale": scales.clone()})
    loaded = load(str(tmp_path), None, weights=True)
    assert torch.equal(loaded.lm_head.weight, codes.float() * scales)
    edit(tmp_path, {"lm_head.weight_scale": 2 * scales})
    with pytest.raises(ExportError, match=r"'lm_head\.weight_scale' in"):
        load(str(tmp_path), None, weights=True)


def test_a_denoisers_fp8_weights_are_scaled(tmp_path):
    module = zoo.ALL["flux"].module()
    tensors = quantize(module, tmp_path, "fp8_e4m3:tensor", "weight_scale")
    edit(tmp_path, tensors, quantization_config=MODELOPT)
    loaded = load(str(tmp_path), None, weights=True)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert not loaded.training


def test_experts_that_were_saved_one_by_one_are_scaled_and_stacked(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 8}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=8, num_local_experts=2)
    module = randomized(transformers.MixtralForCausalLM(config))
    module.save_pretrained(tmp_path)
    tensors = {}
    for name, x in load_file(tmp_path / "model.safetensors").items():
        if name.endswith(".w2.weight"):
            tensors |= {name: x.to(torch.float8_e4m3fn), f"{name}_scale": torch.tensor(4.0)}
    edit(tmp_path, tensors, quantization_config=MODELOPT)
    stack = "model.layers.0.mlp.experts.down_proj"
    expected = module.get_parameter(stack).to(torch.float8_e4m3fn).float() * 4
    assert torch.equal(load(str(tmp_path), None, weights=True).get_parameter(stack), expected)


@pytest.mark.parametrize(
    ("tensors", "keys", "words"),
    [
        ({"lm_head.pre_quant_scale": torch.ones(2)}, {}, "'lm_head.pre_quant_scale' in"),
        ({"lm_head.weight_scale": torch.ones(())}, {}, "'lm_head.weight_scale' in"),
        ({}, {"quantization_config": {**MODELOPT, "rotate": True}}, "rotate: true"),
        ({}, {"quantization_config": {"quant_method": "new"}}, 'quant_method: "new"'),
        (
            {"lm_head.weight_packed": torch.ones(2, dtype=torch.int32)},
            {"quantization_config": {"quant_method": "compressed-tensors"}},
            "'lm_head.weight_packed' in",
        ),
        ({}, {"num_hidden_layers": 1}, "more layers than the model"),
    ],
)
def test_what_transformers_would_drop_is_refused(tmp_path, tensors, keys, words):
    small_llama().save_pretrained(tmp_path)
    edit(tmp_path, tensors, **keys)
    with pytest.raises(ExportError, match=words):
        load(str(tmp_path), None, weights=True)


def test_a_draft_layer_is_left_out(tmp_path):
    module = small_llama()
    module.save_pretrained(tmp_path)
    count = module.config.num_hidden_layers - 1
    edit(tmp_path, num_hidden_layers=count, num_nextn_predict_layers=1)
    assert len(load(str(tmp_path), None, weights=True).model.layers) == count
