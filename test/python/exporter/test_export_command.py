"""`diecast-export` on Hugging Face folders."""

import re

import diffusers
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import zoo
from diecast.exporter.command import main
from driver import Model
from models import VOCABULARY, randomized, small_gpt2, tokens
from reference import relative_error

SIZES = {
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "vocab_size": VOCABULARY,
}


def export(module, folder, *options):
    randomized(module).save_pretrained(folder / "checkpoint")
    assert main([str(folder / "checkpoint"), "-o", str(folder / "out"), *options]) == 0
    return Model(folder / "out")


@pytest.mark.parametrize(
    ("name", "tolerance"), [("gpt2", 1e-5), ("llama", 1e-5), ("tied-bf16-llama", 1e-2)]
)
def test_causal_model_runs_any_batch_and_length(small, name, tolerance):
    model, module = small(name)
    model = model.compile()
    for batch, length in [(1, 1), (1, 7), (4, 1), (2, 33)]:
        inputs = tokens(batch, length)
        (logits,) = model.run(inputs)
        assert logits.dtype == module.dtype
        assert relative_error(logits, module(**inputs).logits) < tolerance


def test_names_are_the_checkpoints(small):
    model, module = small("tied-bf16-llama")
    expected = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    weights = load_file(model.folder / "weights.safetensors")
    assert "model.rotary_emb.inv_freq" in weights
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    assert (
        '"model.embed_tokens.weight", diecast.aliases = ["lm_head.weight"]' in model.ir.read_text()
    )


def test_sliding_window_holds_at_other_lengths(tmp_path):
    config = transformers.MistralConfig(**SIZES, num_key_value_heads=2, sliding_window=8)
    module = transformers.MistralForCausalLM(config)
    (logits,) = export(module, tmp_path).run(tokens(1, 20))
    assert relative_error(logits, module(**tokens(1, 20)).logits) < 1e-5


def test_encoder_takes_a_mask(tmp_path):
    module = transformers.BertModel(transformers.BertConfig(**SIZES))
    inputs = {**tokens(2, 6), "attention_mask": torch.tensor([[1] * 6, [1, 1, 1, 0, 0, 0]])}
    actual = export(module, tmp_path).run(inputs)
    torch.testing.assert_close(actual, module(**inputs).to_tuple(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["bart", "whisper", "resnet", "dit", "flux"])
def test_inputs_come_from_the_config(name, tmp_path):
    module, inputs = zoo.ALL[name].module(), zoo.ALL[name].inputs()
    if name == "resnet":
        inputs["pixel_values"] = torch.randn(1, 3, 224, 224)
    actual = export(module, tmp_path).run(inputs)
    torch.testing.assert_close(actual, zoo.outputs(module, inputs), rtol=1e-4, atol=1e-4)


def test_pipeline_gives_its_denoiser_for_any_video(tmp_path):
    module, inputs = zoo.ALL["wan"].module(), zoo.ALL["wan"].inputs()
    module.save_pretrained(tmp_path / "transformer")
    (tmp_path / "model_index.json").write_text('{"transformer": ["diffusers", "Wan"]}')
    assert main([str(tmp_path), "-o", str(tmp_path / "out")]) == 0
    model = Model(tmp_path / "out").compile()
    for video in [(1, 4, 4), (3, 6, 6), (2, 10, 4)]:
        inputs["hidden_states"] = torch.randn(2, 4, *video)
        assert relative_error(model.run(inputs)[0], module(**inputs).sample) < 1e-5


@pytest.mark.parametrize("name", ["deepseek-v3", "dit"])
def test_config_alone_gives_the_same_graph(name, tmp_path):
    model = export(zoo.ALL[name].module(), tmp_path, "--dtype", "bf16")
    for file in (tmp_path / "checkpoint").glob("*.safetensors"):
        file.unlink()
    options = ["-o", str(tmp_path / "meta"), "--dtype", "bf16", "--no-weights"]
    assert main([str(tmp_path / "checkpoint"), *options]) == 0
    written = {file.name: file.read_text() for file in (tmp_path / "meta").iterdir()}
    # Without weights there are no buffers' values either.
    graph = re.sub(r", diecast\.value = [^}]*", "", model.ir.read_text())
    policy = (model.folder / "policy.yaml").read_text()
    # The first line has a checksum of the rest.
    assert written.pop("model.mlir").splitlines()[1:] == graph.splitlines()[1:]
    assert written == {"policy.yaml": policy}


def test_dtype_option(tmp_path):
    model = export(small_gpt2(), tmp_path, "--dtype", "fp16")
    assert {x.dtype for x in load_file(model.folder / "weights.safetensors").values()} == {
        torch.float16
    }


def broken_config(folder):
    (folder / "config.json").write_text("{")


def truncated_weights(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])


def missing_tensor(folder):
    weights = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    del weights["transformer.ln_f.bias"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def unknown_inputs(folder):
    diffusers.AutoencoderKL(block_out_channels=[4], norm_num_groups=2).save_pretrained(folder)


def pipeline_without_denoiser(folder):
    (folder / "config.json").rename(folder / "model_index.json")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "config.json").unlink(), "expected a folder with a config.json"),
        (broken_config, "can't load"),
        (truncated_weights, "is cut off"),
        (missing_tensor, "lacks transformer.ln_f.bias"),
        (unknown_inputs, "found AutoencoderKL"),
        (pipeline_without_denoiser, "expected a transformer or a unet"),
    ],
)
def test_bad_checkpoint(damage, cause, tmp_path, capsys):
    small_gpt2().save_pretrained(tmp_path / "checkpoint")
    damage(tmp_path / "checkpoint")
    assert main([str(tmp_path / "checkpoint"), "-o", str(tmp_path / "out")]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_bad_usage_exits_with_1(tmp_path, capsys):
    with pytest.raises(SystemExit) as exit:
        main([str(tmp_path)])
    assert exit.value.code == 1
    assert "--output" in capsys.readouterr().err


def test_output_is_a_file(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main([str(tmp_path), "-o", str(tmp_path / "file")]) == 1
    assert "expected a folder to write to" in capsys.readouterr().err
