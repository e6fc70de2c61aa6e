"""`diecast-export` on Hugging Face folders."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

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


def image_model(folder):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "config.json").unlink(), "expected a folder with a config.json"),
        (broken_config, "can't load"),
        (truncated_weights, "can't load"),
        (missing_tensor, "lacks transformer.ln_f.bias"),
        (image_model, "found ResNetModel"),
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
