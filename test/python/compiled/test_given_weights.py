"""`weights=`: a model on the meta device, and checkpoints in bf16 or fp8."""

import copy
import functools
import json

import huggingface_hub
import pytest
import torch
import transformers

import diecast
from driver import command
from models import VOCABULARY, randomized, tokens
from reference import relative_error, same_bits

IDS = tokens(2, 9)["input_ids"]
FP8 = {"version": 1, "rules": [{"module": "*_proj", "storage": "fp8_e4m3:channel"}]}
CONFIG = transformers.LlamaConfig(
    num_hidden_layers=1,
    hidden_size=32,
    intermediate_size=48,
    num_attention_heads=2,
    vocab_size=VOCABULARY,
    tie_word_embeddings=True,
    initializer_range=0.2,
)


def llama(device="cpu"):
    with torch.device(device):
        return randomized(transformers.LlamaForCausalLM(copy.deepcopy(CONFIG)))


def mlp(device="cpu"):
    return torch.nn.Sequential(*(torch.nn.Linear(8, 8, device=device) for _ in range(2)))


def list_stored(fast, folder):
    fast.save(folder)
    header = next(folder.glob("weights-*")).read_bytes()
    tensors = json.loads(header[8 : 8 + int.from_bytes(header[:8], "little")])
    return {name: x.get("dtype") for name, x in tensors.items()}


def test_a_meta_model_takes_a_checkpoint_from_the_hub_and_then_new_weights(tmp_path, monkeypatch):
    model, empty = llama(), llama("meta")
    model.save_pretrained(tmp_path, max_shard_size="20KB")

    def download(name, file):
        assert name == "someone/llama"
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    fast = diecast.compile(empty, IDS, {"use_cache": True}, weights="someone/llama")
    assert all(x.is_meta for x in (*empty.parameters(), *empty.buffers()))
    assert relative_error(fast(IDS, use_cache=True).logits, model(IDS).logits) < 1e-5
    model = llama()
    fast.load_state_dict(model.state_dict())
    assert torch.equal(fast.generate(IDS, max_new_tokens=3), model.generate(IDS, max_new_tokens=3))


def test_weights_from_a_dict_are_encoded_as_the_models_own():
    model, x = mlp(), torch.randn(2, 8)
    compile = functools.partial(diecast.compile, args=x, policy="fp8-inference")
    assert same_bits(compile(mlp("meta"), weights=model.state_dict())(x), compile(model)(x))


def test_what_has_no_values_is_an_error(tmp_path):
    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.gain

    model, x = Scaled(8, 8, device="meta"), torch.ones(1, 8)
    model.register_buffer("gain", torch.ones(8, device="meta"), persistent=False)
    with pytest.raises(diecast.RunError, match="gain"):
        diecast.compile(model, x, weights=mlp()[0].state_dict())
    model.scale = torch.ones((), device="meta")
    for weights, message in [
        (mlp()[0].state_dict(), "attribute 'scale' is on the meta device"),
        (None, "meta device; pass weights="),
        (tmp_path / "absent", "no such file"),
        ("absent.safetensors", "no such file"),
        (model, "found Scaled"),
    ]:
        with pytest.raises(diecast.ExportError, match=message):
            diecast.compile(model, x, weights=weights)


def test_an_fp8_checkpoint_stays_in_fp8_whoever_opens_it(tmp_path):
    llama().save_pretrained(tmp_path / "wide")
    diecast.export(llama("meta"), IDS, path=tmp_path / "export")
    (tmp_path / "policy").write_text(json.dumps(FP8))
    paths = {name: tmp_path / name for name in ("policy", "wide", "fp8")}
    options = ["--policy", paths["policy"], "--weights", paths["wide"], "-o", paths["fp8"]]
    command("convert", tmp_path / "export", *options)

    model = transformers.AutoModelForCausalLM.from_pretrained(paths["fp8"])
    modules = [
        diecast.compile(llama("meta"), IDS, weights=paths["fp8"]),
        diecast.compile(model, IDS),
    ]
    assert model.model.layers[0].mlp.up_proj.weight.dtype == torch.float8_e4m3fn
    # The first call widens the model's weights.
    expected = model(IDS).logits
    for fast in modules:
        assert (
            list_stored(fast, tmp_path / "saved")["model.layers.0.mlp.up_proj.weight"] == "F8_E4M3"
        )
    for fast in (*modules, diecast.compile(model, IDS)):
        assert relative_error(fast(IDS).logits, expected) < 1e-5


def test_tensors_may_begin_at_any_byte():
    def misalign(tensor):
        memory = bytearray(1) + tensor.numpy().tobytes()
        return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)

    model, x = torch.nn.Linear(8, 4), torch.randn(2, 8)
    expected = model(x)
    model.weight.data = misalign(model.weight.data)
    fast = diecast.compile(model, x)
    torch.testing.assert_close(fast(misalign(x)), expected)
    fast.load_state_dict({name: misalign(-each) for name, each in model.state_dict().items()})
    torch.testing.assert_close(fast(x), -expected)
