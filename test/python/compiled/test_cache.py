"""States and the KV cache: one program for any prompt and cache length, against transformers."""

import copy
import functools
import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

import diecast
from diecast.exporter.command import main as export_command
from driver import Model, command
from models import VOCABULARY, Function, fp8_rule, randomized, small_gpt2, small_llama, tokens
from reference import relative_error, same_bits, with_fp8_channel_weights

FP8 = {"version": 1, "rules": [fp8_rule("fp32")]}
BATCH = {"input_ids": {0: "batch"}}


def small_mistral():
    config = transformers.MistralConfig(
        num_hidden_layers=1,
        hidden_size=64,
        intermediate_size=96,
        num_attention_heads=4,
        num_key_value_heads=1,
        vocab_size=VOCABULARY,
        sliding_window=4,
    )
    return randomized(transformers.MistralForCausalLM(config))


@functools.cache
def compiled(make):
    model = make()
    example = {**tokens(2, 5), "use_cache": True}
    return diecast.compile(model, (), example, FP8, dynamic=BATCH), with_fp8_channel_weights(model)


def in_pieces(fast, ids, sizes):
    cache, logits = None, []
    for piece in ids.split(sizes, 1):
        result = fast(piece, past_key_values=cache, use_cache=True)
        assert cache is None or result.past_key_values is cache
        cache = result.past_key_values
        logits.append(result.logits)
    return torch.cat(logits, 1), cache


@pytest.mark.parametrize("make", [small_llama, small_gpt2, small_mistral])
@pytest.mark.parametrize(("batch", "sizes"), [(1, [1, 1, 1]), (3, [7, 1, 1, 20, 1])])
def test_pieces_give_the_logits_of_the_whole(make, batch, sizes, monkeypatch):
    # A second trace would make a large decoder's compile three times as long.
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    fast, reference = compiled(make)
    ids = tokens(batch, sum(sizes))["input_ids"]
    logits, cache = in_pieces(fast, ids, sizes)
    assert cache.get_seq_length() == sum(sizes)
    assert relative_error(logits, reference(ids).logits) < 1e-5


def test_a_cache_outgrows_its_first_buffers():
    fast, reference = compiled(small_llama)
    ids = tokens(1, 450)["input_ids"]
    logits, _ = in_pieces(fast, ids, [255, 1, 1, 192, 1])
    assert relative_error(logits, reference(ids).logits) < 1e-5


@pytest.mark.parametrize("fork", [copy.copy, copy.deepcopy])
def test_a_cache_can_be_cropped_and_copied(fork):
    fast, _ = compiled(small_llama)
    ids = tokens(1, 9)["input_ids"]
    logits, cache = in_pieces(fast, ids, [6, 3])
    other = fork(cache)
    cache.crop(-3)
    fast(ids[:, :3], past_key_values=cache, use_cache=True)
    other.crop(8)
    last = fast(ids[:, 8:], past_key_values=other, use_cache=True).logits
    assert relative_error(last, logits[:, 8:]) < 1e-5


def test_a_failed_call_leaves_the_cache_as_it_was():
    fast, reference = compiled(small_llama)
    ids = tokens(1, 6)["input_ids"]
    _, cache = in_pieces(fast, ids[:, :5], [5])
    for bad, cause in [
        ([[VOCABULARY]], "out of range"),
        ([[1], [2]], r"shape\[.\]"),
        ([1], "batch"),
    ]:
        with pytest.raises(diecast.RunError, match=cause):
            fast(torch.tensor(bad), past_key_values=cache, use_cache=True)
    last = fast(ids[:, 5:], past_key_values=cache, use_cache=True).logits
    assert relative_error(last, reference(ids).logits[:, 5:]) < 1e-5
    with pytest.raises(diecast.RunError, match="found a DynamicCache"):
        fast(ids, past_key_values=transformers.DynamicCache(), use_cache=True)
    with pytest.raises(diecast.RunError, match="expects"):
        compiled(small_gpt2)[0](ids, past_key_values=cache, use_cache=True)


def test_padded_prompts_in_bf16_with_fp32_rope():
    model = small_llama().bfloat16()
    ids, mask = tokens(2, 8)["input_ids"], torch.tensor([[1] * 8, [0] * 3 + [1] * 5])
    positions = (mask.cumsum(1) - 1).clamp(min=0)

    def call(start, end):
        return {
            "input_ids": ids[:, start:end],
            "attention_mask": mask[:, :end],
            "position_ids": positions[:, start:end],
            "use_cache": True,
            "logits_to_keep": 1,
        }

    rules = [fp8_rule("bf16"), {"function": "apply_rotary*", "math": "fp32"}]
    rules.append({"module": "*.v_proj", "output": "fp32"})
    fast = diecast.compile(model, (), call(0, 4), {"version": 1, "rules": rules})
    last = fast(**call(7, 8), past_key_values=fast(**call(0, 7)).past_key_values).logits
    exact = with_fp8_channel_weights(model)
    expected = exact(**call(0, 8)).logits
    pytorchs = relative_error(exact.bfloat16()(**call(0, 8)).logits, expected)
    assert relative_error(last, expected) < 1.5 * pytorchs


@pytest.mark.parametrize("options", [[], ["--target", "sm_80", "--simulate"]], ids=["cpu", "sm_80"])
def test_the_commands_pass_states_through_files(options, tmp_path):
    module, ids = small_llama(), tokens(1, 4)["input_ids"]
    module.save_pretrained(tmp_path / "saved")
    assert export_command([str(tmp_path / "saved"), "--cache", "-o", str(tmp_path / "out")]) == 0
    before = module(ids[:, :3]).past_key_values
    after = module(ids)
    inputs = {"input_ids": ids[:, 3:]}
    for i, layer in enumerate(before.layers):
        for part in ("keys", "values"):
            known = getattr(layer, part).permute(2, 0, 1, 3)
            inputs[f"cache.{i}.{part}"] = torch.cat([known, torch.full_like(known[:1], torch.nan)])
    line, file = Model(tmp_path / "out").run_line(inputs)
    command(*line, *options)
    outputs = load_file(file)
    assert outputs.keys() == {"output0", *inputs} - {"input_ids"}
    assert relative_error(outputs["output0"], after.logits[:, 3:]) < 1e-5
    keys = after.past_key_values.layers[1].keys.permute(2, 0, 1, 3)
    assert relative_error(outputs["cache.1.keys"], keys) < 1e-5


def test_a_dynamic_batch_writes_only_its_new_positions(tmp_path):
    example = {**tokens(2, 5), "use_cache": True}
    model = Model.export(small_mistral(), example, tmp_path / "out", BATCH).compile(
        "--target", "cpu"
    )
    schedule = json.loads((model.artifact / "schedule.json").read_text())
    steps = [step["step"] for step in schedule["schedule"]["steps"]]
    assert (steps.count("update"), steps.count("attention")) == (2, 1)


def test_labels_grow_with_the_tokens():
    model, (example, ids) = small_mistral(), (tokens(2, n)["input_ids"] for n in (5, 7))
    fast = diecast.compile(model, (example,), {"labels": example, "use_cache": True})
    loss = fast(ids, labels=ids, use_cache=True).loss
    assert relative_error(loss, model(ids, labels=ids).loss) < 1e-5


def test_a_tuple_has_no_name_for_the_cache():
    with pytest.raises(diecast.ExportError, match="return_dict=True"):
        diecast.compile(
            small_mistral(), (), {**tokens(1, 4), "use_cache": True, "return_dict": False}
        )


def write_columns(self, x, y):
    x[:, 1:3] = y * self.gain
    return x.sum(0)


def read_after_writing(self, x, y):
    old = x.clone()
    x[:, 1:3] = y * self.gain
    return old.sum(0) + x.sum(0)


def return_the_old_value(self, x, y):
    old = x.clone()
    x[:, 1:3] = y * self.gain
    return old


def reverse(self, x, y):
    x.copy_(x.flip(0) * self.gain)
    return y + 1


@pytest.mark.parametrize("body", [write_columns, read_after_writing, return_the_old_value, reverse])
def test_an_input_that_changes_in_place_is_a_state(body):
    model, y = Function(body, gain=torch.tensor([2.0])), torch.randint(9, (4, 2)).float()
    fast = diecast.compile(model, (torch.zeros(4, 5), y))
    for x in (torch.arange(20.0).view(4, 5), torch.arange(20.0).view(5, 4).T):
        changed = x.clone()
        assert same_bits(fast(x, y), model(changed, y).contiguous())
        assert torch.equal(x, changed)
    with pytest.raises(diecast.RunError, match=r"changes 'x' in place.*float32"):
        fast(torch.zeros(4, 5).bfloat16(), y)


def test_training_has_no_states(tmp_path):
    model = Function(lambda self, x: (x.add_(1) * self.gain).sum(), gain=torch.ones(1))
    with pytest.raises(diecast.ExportError, match="changes 'x' in place"):
        diecast.export(model, (torch.ones(3),), path=tmp_path, train=True)
    with pytest.raises(diecast.ExportError, match="use_cache=False"):
        diecast.export(small_llama(), (), {**tokens(1, 4), "use_cache": True}, tmp_path, True)
