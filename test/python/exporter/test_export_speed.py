"""What keeps a large decoder's export short."""

import torch
import transformers

import diecast
from models import randomized, small_llama, tokens


def test_a_decoder_with_a_cache_is_traced_once(monkeypatch):
    config, ids = small_llama().config, tokens(1, 6)["input_ids"]
    config.num_hidden_layers = 1
    model = randomized(transformers.LlamaForCausalLM(config))
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    fast = diecast.compile(model, ids[:, :2], {"use_cache": True})
    cache = fast(ids[:, :5], use_cache=True).past_key_values
    step = fast(ids[:, 5:], past_key_values=cache, use_cache=True)
    torch.testing.assert_close(step.logits, model(ids).logits[:, 5:])
