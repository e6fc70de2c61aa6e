"""Chunked recurrent layers, compiled from an example of one chunk, at other lengths."""

import pytest
import torch
from transformers.models.mamba2 import modeling_mamba2 as mamba2
from transformers.models.qwen3_next import modeling_qwen3_next as qwen

import diecast

CHUNK = 4


class Mamba2(mamba2.Mamba2PreTrainedModel):
    """The scan alone, which the exporter finds through the base class."""

    __init__ = torch.nn.Module.__init__

    def forward(self, query, key, value, gate):
        decay = torch.tensor([-0.1, -0.3])
        return mamba2.mamba2_chunk_scan(value, gate, decay, key, query, chunk_size=CHUNK)


class DeltaRule(qwen.Qwen3NextPreTrainedModel):
    __init__ = torch.nn.Module.__init__

    def forward(self, query, key, value, gate):
        # The decay is slow, so that a state outlasts several chunks.
        return qwen.torch_chunk_gated_delta_rule(query, key, value, gate * -0.1, gate, CHUNK)[0]


def inputs(length):
    query, key = torch.randn(2, 2, length, 2, 5) * 0.4
    return query, key, torch.randn(2, length, 2, 3), torch.rand(2, length, 2)


@pytest.mark.parametrize("kind", [Mamba2, DeltaRule])
def test_any_length_matches(kind):
    layer = kind()
    dynamic = {name: {1: "length"} for name in ("query", "key", "value", "gate")}
    fast = diecast.compile(layer, inputs(3), dynamic=dynamic)
    for length in (1, CHUNK, CHUNK + 1, 5 * CHUNK + 2):
        given = inputs(length)
        torch.testing.assert_close(fast(*given), layer(*given))
