"""`weights=` of `diecast.apply`."""

import accelerate
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import diecast
import zoo
from diecast.inplace.stored import Stored
from models import fp8_rule, small_llama, tokens
from reference import relative_error, same_bits

POLICY = {"version": 1, "rules": [fp8_rule("fp32")]}


def empty_like(model):
    with accelerate.init_empty_weights():
        empty = type(model)(model.config).eval()
    empty.tie_weights()
    return empty


@pytest.mark.filterwarnings("ignore:.*narrowed-router")
@pytest.mark.parametrize("name", ["tied-llama", "mixtral"])
@pytest.mark.parametrize("source", ["folder", "dict"])
def test_an_empty_model_gets_the_bits_of_a_loaded_one(name, source, tmp_path):
    model, inputs = zoo.ALL[name].module(), tokens(2, 5)
    model.save_pretrained(tmp_path)
    weights, kwargs = (tmp_path, inputs) if source == "folder" else (model.state_dict(), None)
    loaded = diecast.apply(empty_like(model), POLICY, kwargs=kwargs, weights=weights)
    assert isinstance(loaded.lm_head.weight, Stored)
    assert (loaded.lm_head.weight is loaded.model.embed_tokens.weight) == (name == "tied-llama")
    assert same_bits(loaded(**inputs).logits, diecast.apply(model, POLICY)(**inputs).logits)


def test_a_name_on_the_hub(tmp_path, monkeypatch):
    model = small_llama()
    model.save_pretrained(tmp_path / "org/name")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *path: tmp_path.joinpath(*path))
    loaded = diecast.apply(empty_like(model), None, weights="org/name")
    assert torch.equal(loaded(**tokens(1, 3)).logits, model(**tokens(1, 3)).logits)


def quantised(scale_shape):
    """No code reaches the format's largest, so encoding the values again would change them."""
    codes = torch.randn(256, 160).to(torch.float8_e4m3fn)
    return {
        "weight": codes,
        "weight_scale": torch.rand(scale_shape) + 0.5,
        "bias": torch.randn(256),
    }


@pytest.mark.parametrize(("shape", "scaling"), [((256, 1), "channel"), ((2, 2), "block")])
def test_an_fp8_checkpoint_is_kept_byte_for_byte(shape, scaling, tmp_path):
    saved = quantised(shape)
    save_file(saved, tmp_path / "model.safetensors")
    model = diecast.apply(nn.Linear(160, 256, device="meta"), None, weights=tmp_path)
    assert model.weight.encoding.format == f"fp8_e4m3:{scaling}"
    assert all(map(same_bits, model.weight.planes, (saved["weight"], saved["weight_scale"])))
    assert type(model.bias) is nn.Parameter


def test_a_rule_widens_an_fp8_checkpoint():
    saved, rules = quantised((256, 1)), [{"kind": "weight", "storage": "fp32"}]
    model = diecast.apply(nn.Linear(160, 256), {"version": 1, "rules": rules}, weights=saved)
    assert type(model.weight) is nn.Parameter
    assert relative_error(model.weight, saved["weight"].float() * saved["weight_scale"]) < 1e-7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.bias": None}, r"1\.bias"),
        ({"1.weight": torch.zeros(4, 5)}, r"1\.weight"),
        ({"1.weight": torch.full((4, 4), torch.inf)}, r"1\.weight"),
        ({"1.pre_quant_scale": torch.ones(4)}, "pre_quant_scale"),
    ],
)
def test_bad_weights_change_nothing(change, message):
    model, other = (nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for _ in "ab")
    before = [(x, x.clone()) for x in model.parameters()]
    with pytest.raises(diecast.RunError, match=message):
        diecast.apply(model, POLICY, weights=other.state_dict() | change)
    for now, (tensor, values) in zip(model.parameters(), before, strict=True):
        assert now is tensor
        assert same_bits(now, values)


def test_no_tensor_stays_on_the_meta_device():
    weights = small_llama().state_dict()
    with torch.device("meta"):
        model = small_llama()
    with pytest.raises(diecast.RunError, match=r"inv_freq.*init_empty_weights"):
        diecast.apply(model, POLICY, weights=weights)
    model.lm_head.to_empty(device="cpu")
    with pytest.raises(diecast.RunError, match="pass weights="):
        diecast.apply(model, POLICY)


def test_an_offloaded_model_is_not_taken_for_an_empty_one():
    with pytest.raises(diecast.RunError, match="before the model is offloaded"):
        diecast.apply(accelerate.cpu_offload(small_llama(), "cpu"), POLICY)
