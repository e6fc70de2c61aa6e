"""What a decoding step costs on a simulated GPU, and the states and results that outlast a call."""

import copy
import gc
import pickle

import pytest
import torch
import transformers

import diecast
from models import VOCABULARY, Function, fp8_rule, randomized, small_llama, tokens
from reference import all_equal, relative_error, same_bits, with_fp8_channel_weights

IDS = tokens(1, 300)["input_ids"]
MASK = torch.ones_like(IDS)
POLICY = {"version": 1, "rules": [fp8_rule("bf16")]}


class Decoder:
    def __init__(self, target):
        torch.manual_seed(0)
        config = small_llama().config
        config.num_hidden_layers = 1
        model = randomized(transformers.LlamaForCausalLM(config))
        self.expected = with_fp8_channel_weights(model)(IDS).logits
        options = {"target": target, "simulate": target != "cpu"}
        self.fast = diecast.compile(model, (), self.arguments(0, 5), POLICY, **options)

    @staticmethod
    def arguments(start, end):
        inputs = {"input_ids": IDS[:, start:end], "attention_mask": MASK[:, :end]}
        return {**inputs, "use_cache": True, "logits_to_keep": 1}

    def feed(self, cache, count):
        """Adds the next `count` of the tokens, checks the logits, and returns the cache."""
        start = cache.get_seq_length() if cache else 0
        result = self.fast(**self.arguments(start, start + count), past_key_values=cache)
        assert relative_error(result.logits[:, 0], self.expected[:, start + count - 1]) < 2e-2
        return result.past_key_values

    def check_cheap_step(self, cache):
        length = self.feed(cache, 1).get_seq_length()
        counters = self.fast.stats()["simulator"]
        assert (counters["synchronizations"], counters["graph_launches"]) == (1, 1)
        assert counters["allocations"] == counters["tensor_maps"] == counters["graph_builds"] == 0
        assert 0 < counters["graph_updates"] < counters["launches"]
        # The id and the mask go up; the logits come down, with the word that tells of a failure.
        assert counters["host_to_device_bytes"] == 8 + 8 * length
        assert counters["device_to_host_bytes"] == 4 * VOCABULARY + 8
        written = [x["written"] for x in counters["memory"] if x["name"].startswith("cache.")]
        assert [size for size in written if size] == [2 * 16 * 4] * 2
        assert "update_state" not in counters["kernels"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_decoding_step_is_replayed_and_its_cache_stays(target):
    decoder = Decoder(target)
    cache = decoder.feed(decoder.feed(None, 20), 1)
    for _ in range(3):
        decoder.check_cheap_step(cache)
    # Another sequence takes turns with it.
    other = decoder.feed(None, 20)
    assert decoder.fast.stats()["simulator"]["tensor_maps"] == 0
    decoder.check_cheap_step(cache)

    forks = [copy.copy(cache), copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))]
    cache.crop(-10)
    for each in (cache, other, *forks):
        decoder.check_cheap_step(decoder.feed(each, 1))

    bad = decoder.arguments(16, 17) | {"input_ids": torch.tensor([[VOCABULARY]])}
    cache.crop(16)
    with pytest.raises(diecast.RunError, match="out of range"):
        decoder.fast(**bad, past_key_values=cache)
    decoder.check_cheap_step(decoder.feed(cache, 1))
    if target == "sm_90a":
        return

    # It outgrows its first 256 positions, and then outlives the simulated GPU.
    decoder.check_cheap_step(decoder.feed(decoder.feed(cache, 238), 1))
    del decoder
    gc.collect()
    Decoder("cpu").feed(cache, 1)


def write_parts(self, x, y):
    """Parts that are many rows, and one stretch, of the states."""
    x[:, 1:4] = y[:3, :3].to(x.dtype)
    y[2:3] = y[:1] * 2
    return y.sum(0) * self.gain


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float64], ids=str)
def test_an_update_of_a_state_on_the_host(dtype):
    model = Function(write_parts, gain=torch.tensor([2.0]))
    states = torch.arange(15).view(3, 5).to(dtype), torch.arange(32.0).view(4, 8)
    expected = copy.deepcopy(states)
    fast = diecast.compile(model, copy.deepcopy(states), target="sm_80", simulate=True)
    for _ in range(3):
        assert same_bits(fast(*states), model(*expected))
        assert all_equal(states, expected)
    assert fast.stats()["simulator"]["kernels"]["update_state"]["launches"] == 2


def test_a_vector_is_decoded_again_only_after_it_has_changed():
    model = Function(lambda self, x: (x * self.gain).square().sum(), gain=torch.ones(8))
    x = torch.arange(8.0)
    fast = diecast.compile(model, x, target="sm_80", train=True, simulate=True)
    launches = []
    for gain in (1, 1, 3, 3):
        fast.gain.data.fill_(gain)
        with torch.enable_grad():
            (loss := fast(x)).backward()
        assert loss.item() == 140 * gain**2
        launches.append(fast.stats()["simulator"]["launches"])
    assert launches[0] == launches[2] > launches[1] == launches[3]
