"""Writes transformer.mlir: the IR of a two-layer Llama-style transformer, without weights.

Usage: python export_transformer.py [FILE]
"""

import re
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import diecast

VOCABULARY = 4096
HIDDEN = 1024
HEADS = 16
HEAD_WIDTH = HIDDEN // HEADS
MLP_WIDTH = 2816
LAYERS = 2


def apply_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj = nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.k_proj = nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.v_proj = nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.o_proj = nn.Linear(HIDDEN, HIDDEN, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = (
            projection(x).unflatten(-1, (HEADS, HEAD_WIDTH)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = apply_rotary(q, cos, sin), apply_rotary(k, cos, sin)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        result: Tensor = self.o_proj(heads.transpose(1, 2).flatten(2))
        return result


class MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(HIDDEN, MLP_WIDTH, bias=False)
        self.up_proj = nn.Linear(HIDDEN, MLP_WIDTH, bias=False)
        self.down_proj = nn.Linear(MLP_WIDTH, HIDDEN, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return result


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attn_norm = nn.RMSNorm(HIDDEN, eps=1e-5)
        self.attn = Attention()
        self.mlp_norm = nn.RMSNorm(HIDDEN, eps=1e-5)
        self.mlp = MLP()

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x), cos, sin)
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = nn.RMSNorm(HIDDEN, eps=1e-5)
        self.lm_head = nn.Linear(HIDDEN, VOCABULARY, bias=False)

    def forward(self, input_ids: Tensor) -> Tensor:
        # The frequencies are computed rather than stored, so that random weights make a model.
        pairs = torch.arange(HEAD_WIDTH) % (HEAD_WIDTH // 2)
        frequencies = 10000.0 ** (pairs * (-2 / HEAD_WIDTH))
        angles = torch.arange(input_ids.shape[1])[:, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        x = self.embed(input_ids)
        for layer in self.layers:
            x = layer(x, cos, sin)
        logits: Tensor = self.lm_head(self.norm(x))
        return logits


def write_ir(file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        diecast.export(
            Transformer(),
            (torch.zeros(2, 8, dtype=torch.int64),),
            path=folder,
            dynamic={"input_ids": {0: "batch", 1: "length"}},
        )
        # The checksum serves only in an export's own folder.
        ir = (Path(folder) / "model.mlir").read_text()
        file.write_text(re.sub(r" Checksum \w+\.", "", ir, count=1))


if __name__ == "__main__":
    write_ir(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("transformer.mlir"))
