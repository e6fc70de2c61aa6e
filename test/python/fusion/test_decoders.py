"""What whole decoders cost once everything is fused: launches, reads of the cache, and memory."""

import pytest
import torch
import transformers

import diecast
from models import VOCABULARY, randomized, tokens
from reference import relative_error

LAYERS, DEPTH = 2, 32
CALL = {"use_cache": True, "logits_to_keep": 1}
IDS = tokens(1, 2048)["input_ids"]


def make(config, **more):
    sizes = {"num_hidden_layers": LAYERS, "hidden_size": 2 * DEPTH, "intermediate_size": 128}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    settings = config(**sizes, **heads, vocab_size=VOCABULARY, **more)
    return randomized(transformers.AutoModelForCausalLM.from_config(settings)).bfloat16()


def compile_for(model, target, **options):
    policy = {"version": 1, "rules": [{"kind": "weight", "compute": "bf16"}]}
    simulate = target != "cpu"
    return diecast.compile(model, (IDS[:, :3],), CALL, policy, target, simulate=simulate, **options)


@pytest.mark.parametrize(
    ("config", "target"),
    [(transformers.LlamaConfig, "sm_90a"), (transformers.Qwen2Config, "sm_80")],
    ids=["llama", "qwen2"],
)
def test_a_decoding_step(config, target):
    model, length = make(config), 200
    fast = compile_for(model, target)
    cache = fast(IDS[:, : length - 2], **CALL).past_key_values
    for position in (length - 2, length - 1):
        logits = fast(IDS[:, position, None], past_key_values=cache, **CALL).logits
    assert relative_error(logits, model.float()(IDS[:, :length], **CALL).logits) < 2e-2

    counters = fast.stats()["simulator"]
    assert counters["launches"] <= 8 * LAYERS + 8
    assert counters["synchronizations"] == 1
    assert counters["allocations"] == counters["tensor_maps"] == 0
    assert counters["host_to_device_bytes"] == IDS.itemsize
    # Eight more bytes tell whether a kernel has failed.
    assert counters["device_to_host_bytes"] == logits.nbytes + 8
    states = [x for x in counters["memory"] if x["name"].startswith("cache.")]
    position_bytes = 2 * LAYERS * DEPTH * torch.bfloat16.itemsize
    assert 1 <= sum(x["read"] for x in states) / (length * position_bytes) <= 1.1
    assert sum(x["written"] for x in states) == position_bytes


@pytest.mark.parametrize(
    ("config", "more", "target"),
    [
        (transformers.LlamaConfig, {}, "sm_80"),
        (transformers.MistralConfig, {"sliding_window": 100}, "cpu"),
    ],
    ids=["llama", "mistral"],
)
def test_a_prompts_memory_is_linear_in_its_length(config, more, target):
    model = make(config, **more)
    fast, arenas = compile_for(model, target, threads=1), []
    for length in (1024, 2048):
        logits = fast(IDS[:, :length], **CALL).logits
        arenas.append(fast.stats()["arena_bytes"])
    assert relative_error(logits, model.float()(IDS, **CALL).logits) < 2e-2
    assert arenas[1] <= 2.2 * arenas[0]
    # In so small a model fixed costs flatter that ratio. A mask alone would grow by this much.
    assert arenas[1] - arenas[0] < 2048**2 - 1024**2
