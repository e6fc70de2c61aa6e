"""Models with Stored parameters in the libraries around PyTorch, against plain ones."""

import copy

import peft
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import diecast
import models
from decided import FP8, narrow, rounded
from diecast.inplace import ops
from diecast.inplace.stored import Stored

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
IDS = torch.tensor([[5, 9, 2, 7, 3]])
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "tie_word_embeddings": True}

# PyTorch's compiler imports parts of PyTorch that are deprecated.
compiles = pytest.mark.filterwarnings("ignore:.*torch.jit.script_method:DeprecationWarning")


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).eval()


def mixtral(implementation="eager"):
    options = {"num_local_experts": 4, "experts_implementation": implementation}
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(**SIZES, **options)).eval()


def has_wide_copies(model):
    helds = [each.held for each in model.parameters() if type(each) is Stored]
    return any(held._exposed and held._exposed() is not None for held in helds)


def gradients(model, forward=None):
    model.zero_grad()
    with torch.enable_grad():
        (model if forward is None else forward)(IDS, labels=IDS, use_cache=False).loss.backward()
    return {name: each.grad for name, each in model.named_parameters() if each.requires_grad}


@pytest.mark.parametrize("make", [llama, models.small_gpt2])
def test_generate(make, monkeypatch):
    model = make().eval()
    reference = narrow(model)
    monkeypatch.delattr(ops, "decode")
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    found, expected = (each.generate(IDS, **options).logits for each in (model, reference))
    assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
def test_experts(implementation, monkeypatch):
    model = mixtral(implementation)
    reference = narrow(model, "fp32", gather=FP8)
    monkeypatch.delattr(ops, "decode")
    assert_close(model(IDS).logits, reference(IDS).logits, **CLOSE)
    assert_close(gradients(model), gradients(reference), **CLOSE)


@pytest.mark.parametrize("is_cross", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_multihead_attention(training, is_cross, monkeypatch):
    model = nn.MultiheadAttention(32, 2, batch_first=True).train(training)
    reference = narrow(model)
    monkeypatch.delattr(ops, "decode")
    x = torch.randn(2, 3, 32)
    y = torch.randn(2, 4, 32) if is_cross else x
    assert_close(model(x, y, y), reference(x, y, y), **CLOSE)


@pytest.mark.parametrize("make", [llama, mixtral])
def test_save_pretrained(make, tmp_path):
    model = make()
    reference = narrow(model)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    loaded = type(model).from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert_close(loaded.state_dict(), reference.state_dict(), rtol=0, atol=0)
    assert not has_wide_copies(model)
    safetensors.torch.save_file(model.model.state_dict(), tmp_path / "direct")
    saved = safetensors.torch.load_file(tmp_path / "direct")
    assert_close(saved, dict(reference.model.state_dict()), rtol=0, atol=0)


def test_resized_embeddings():
    model = llama()
    reference = narrow(model)
    model.resize_token_embeddings(70, mean_resizing=False)
    assert type(model.lm_head.weight) is Stored
    assert_close(model(IDS).logits[..., :64], reference(IDS).logits, **CLOSE)


def with_lora(model):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("is_applied_first", [False, True])
def test_lora(is_applied_first):
    if is_applied_first:
        reference = with_lora(narrow(model := llama()))
        model = with_lora(model)
    else:
        reference = narrow(model := with_lora(llama()))
    model.train().gradient_checkpointing_enable({"use_reentrant": is_applied_first})
    assert_close(gradients(model), gradients(reference), **CLOSE)
    assert not has_wide_copies(model)
    merged = model.merge_and_unload(safe_merge=is_applied_first).model.layers[0].mlp.down_proj
    assert type(merged.weight) is Stored
    expected = reference.merge_and_unload().model.layers[0].mlp.down_proj
    assert_close(merged.weight.decode(), rounded(expected.weight))


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_trainer(tmp_path):
    model = llama()
    reference = copy.deepcopy(model)
    narrow(model, "fp32")
    options = {"max_steps": 2, "save_steps": 2, "learning_rate": 1e-2, "use_cpu": True}
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], **options)
    rows = [{"input_ids": IDS[0], "labels": IDS[0]}] * 2
    for each in (reference, model):
        with torch.enable_grad():
            transformers.Trainer(each, arguments, train_dataset=rows).train()
    assert type(model.lm_head.weight) is Stored
    saved = type(model).from_pretrained(tmp_path / "checkpoint-2")
    assert_close(saved.state_dict(), reference.state_dict(), **CLOSE)


@compiles
@pytest.mark.parametrize("implementation", ["batched_mm", "grouped_mm"])
def test_torch_compile_trains(implementation):
    torch.compiler.reset()
    model = mixtral(implementation)
    narrow(model, "fp32", gather=FP8)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        assert_close(gradients(model, compiled), gradients(model), **CLOSE)
        torch.optim.SGD(model.parameters(), 0.1).step()


@compiles
def test_products_follow_a_compiled_optimiser():
    narrow(model := nn.Linear(32, 8, bias=False), "fp32", gather=FP8)
    x, expected = torch.randn(32), model.weight.decode()
    model.weight.grad = torch.ones(8, 32)
    step = torch.compile(torch.optim.SGD(model.parameters(), 0.5).step, backend="aot_eager")
    for _ in range(3):
        assert_close(model(x), rounded(expected) @ x, **CLOSE)
        step()
        expected -= 0.5


@compiles
def test_torch_compile_shares_code_between_blocks():
    torch.compiler.reset()
    model = nn.ModuleList(nn.TransformerEncoderLayer(32, 2, 64, 0.0) for _ in range(2))
    reference = narrow(model)
    x = torch.randn(3, 1, 32)
    with torch._dynamo.config.patch(recompile_limit=1), torch.enable_grad():
        for block, plain in zip(model, reference, strict=True):
            y = torch.compile(block, fullgraph=True, backend="aot_eager")(x)
            assert_close(y, plain(x), **CLOSE)
        with pytest.raises(diecast.RunError, match="cannot train"):
            y.sum().backward()
    assert not has_wide_copies(model.to("cpu"))


@pytest.mark.parametrize("way", ["compile", "export"])
def test_the_exporter_refuses_an_applied_model(way, tmp_path):
    narrow(model := nn.Linear(32, 8))
    options = {"path": tmp_path} if way == "export" else {}
    with pytest.raises(diecast.ExportError, match=r"'weight'.*before diecast\.apply"):
        getattr(diecast, way)(model, (torch.ones(2, 32),), **options)
