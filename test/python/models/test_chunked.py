"""Chunked recurrent layers, compiled from an example of one chunk, at other lengths."""

import pytest
import torch
import transformers
from transformers.models.mamba2 import modeling_mamba2
from transformers.models.qwen3_next import modeling_qwen3_next

import diecast
from models import randomized


def mamba2():
    config = transformers.Mamba2Config(
        hidden_size=16, num_heads=4, head_dim=8, n_groups=2, state_size=4, chunk_size=64
    )
    return modeling_mamba2.Mamba2Mixer(config, 0)


def delta_net():
    config = transformers.Qwen3NextConfig(
        hidden_size=16,
        linear_key_head_dim=32,
        linear_value_head_dim=4,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
    )
    return modeling_qwen3_next.Qwen3NextGatedDeltaNet(config, 0)


@pytest.mark.parametrize("make", [mamba2, delta_net])
def test_any_length_matches(make):
    layer = randomized(make())
    # At the usual decay, nothing of a state would outlast a chunk.
    layer.A_log.fill_(-6)
    fast = diecast.compile(layer, torch.zeros(2, 6, 16), dynamic={"hidden_states": {1: "length"}})
    for length in (1, 64, 65, 200):
        x = torch.randn(2, length, 16)
        torch.testing.assert_close(fast(x), layer(x), atol=2e-5, rtol=1e-4)
