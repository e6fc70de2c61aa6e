"""transformers and compressed-tensors load what Diecast writes, and Diecast what they write."""

import copy
import functools
import shutil

import pytest
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

from driver import Model, command, read_outputs
from models import randomized, tokens
from reference import relative_error
from saved import FP8, convert, load, read_config

INPUTS = tokens(1, 6)
CONFIGS = {
    "gpt2": transformers.GPT2Config(
        n_layer=1,
        n_embd=128,
        n_head=2,
        n_positions=8,
        vocab_size=256,
        bos_token_id=0,
        eos_token_id=0,
    ),
    "llama": transformers.LlamaConfig(
        num_hidden_layers=1,
        hidden_size=128,
        intermediate_size=256,
        num_attention_heads=2,
        vocab_size=256,
    ),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Gives a model's export, its Hugging Face folder and its module, by name."""

    @functools.cache
    def export(name):
        folder = tmp_path_factory.mktemp(name)
        module = randomized(transformers.AutoModelForCausalLM.from_config(CONFIGS[name]))
        module.save_pretrained(folder / "checkpoint")
        return Model.export(module, INPUTS, folder / "out"), folder / "checkpoint", module

    return export


@pytest.fixture(scope="module")
def wide_llama(original):
    return original("llama")[0].compile()


def run_on(model, weights):
    line, outputs = model.run_line(INPUTS)
    line[line.index("--weights") + 1] = weights
    command(*line)
    return read_outputs(outputs)[0]


def load_in_transformers(folder):
    module, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    return module


@pytest.mark.parametrize(
    ("format", "method"),
    [
        ("fp8_e4m3:tensor", "fp8"),
        ("fp8_e4m3:channel", "compressed-tensors"),
        ("fp8_e4m3:block", "fp8"),
        ("mxfp8", "mxfp8"),
    ],
)
@pytest.mark.parametrize("name", CONFIGS)
def test_transformers_gives_diecasts_logits(original, name, format, method):
    model, checkpoint, module = original(name)
    rules = [{"kind": ["weight", "embedding"], "storage": format}]
    if (name, method) == ("gpt2", "compressed-tensors"):
        assert "[no-loader]" in convert(model.under(*rules), checkpoint)[1]
        rules.append({"class": "Conv1D", "skip": True})
    output, warnings = convert(model.under(*rules), checkpoint, "--shard-size", "100kB")
    assert not warnings
    assert read_config(output)["quantization_config"]["quant_method"] == method

    artifact = model.under(*rules).compile()
    ours = run_on(artifact, checkpoint)
    assert torch.equal(run_on(artifact, output), ours)
    assert relative_error(load_in_transformers(output)(**INPUTS).logits, ours) < 1e-5
    assert relative_error(module(**INPUTS).logits, ours) > 1e-3


@pytest.mark.parametrize(
    "weights",
    [
        {"strategy": "tensor"},
        {"strategy": "channel"},
        {"strategy": "block", "block_structure": [128, 128]},
        {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8},
    ],
    ids=lambda weights: weights["strategy"],
)
def test_diecast_reads_what_compressed_tensors_wrote(original, wide_llama, tmp_path, weights):
    module = copy.deepcopy(original("llama")[2])
    scheme = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", **weights}}
    apply_quantization_config(
        module, QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    )
    for name, scales in module.named_parameters():
        if name.endswith("weight_scale"):
            scales.data = torch.randint(-10, -7, scales.shape).float().exp2()
    compressor = ModelCompressor.from_pretrained_model(module)
    compressor.compress_model(module)
    module.save_pretrained(tmp_path, max_shard_size="100kB")
    compressor.update_config(tmp_path)
    assert load(tmp_path)["model.layers.0.mlp.up_proj.weight"].dtype == FP8
    loaded = load_in_transformers(tmp_path)
    # It decodes MXFP8 to bf16, which is exact, whatever the model's dtype.
    loaded.hf_quantizer.compressor.decompress_model(loaded)
    for parameter in loaded.parameters():
        parameter.data = parameter.float()
    theirs = loaded(**INPUTS).logits
    assert relative_error(run_on(wide_llama, tmp_path), theirs) < 1e-5


@pytest.mark.parametrize("format", ["fp8_e4m3:tensor", "fp8_e4m3:block"])
def test_diecast_reads_what_transformers_wrote(original, wide_llama, tmp_path, format):
    # On a CPU, transformers quantises only when it saves a model that came quantised.
    model, checkpoint, _ = original("llama")
    output, _ = convert(model.under({"kind": "weight", "storage": format}), checkpoint)
    module = transformers.AutoModelForCausalLM.from_pretrained(output, dtype=torch.float32)
    randomized(module).save_pretrained(tmp_path, max_shard_size="100kB")
    assert load(tmp_path)["model.layers.0.mlp.up_proj.weight"].dtype == FP8
    ours = run_on(wide_llama, tmp_path)
    # It saved no quantization_config, without which it would itself drop the scales.
    shutil.copy(output / "config.json", tmp_path)
    assert relative_error(ours, load_in_transformers(tmp_path)(**INPUTS).logits) < 1e-5
