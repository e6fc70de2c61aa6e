"""Times attention with Llama-8B's heads beside `scaled_dot_product_attention`."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from gpu_kit.pytorch.bench import Bench, Export

Inputs = tuple[torch.Tensor, ...]


class Attention(torch.nn.Module):
    def __init__(self, is_causal: bool) -> None:
        super().__init__()
        self.is_causal = is_causal

    def forward(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=self.is_causal, enable_gqa=True)

    def compute_exactly(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """In fp32, PyTorch keeps the scores out of memory only if the heads are not grouped."""
        k, v = (x.float().repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
        return scaled_dot_product_attention(q.float(), k, v, is_causal=self.is_causal)


def _draw(is_small: bool, batch: int, queries: int, keys: int, device: torch.device) -> Inputs:
    heads, key_heads, depth = (4, 2, 64) if is_small else (32, 8, 128)
    shapes = ((heads, queries), (key_heads, keys), (key_heads, keys))
    return tuple(
        torch.randn(batch, *shape, depth, dtype=torch.bfloat16, device=device) for shape in shapes
    )


def export_prompt_attention(is_small: bool) -> Export:
    axes = {name: {2: "length"} for name in "qkv"}
    return Export(Attention(True), _draw(is_small, 1, 7, 7, torch.device("cpu")), dynamic=axes)


def export_token_attention(is_small: bool) -> Export:
    axes = {"q": {0: "batch"}, **{name: {0: "batch", 2: "length"} for name in "kv"}}
    return Export(Attention(False), _draw(is_small, 3, 1, 7, torch.device("cpu")), dynamic=axes)


def _time(bench: Bench, name: str, model: Attention, shapes: list[tuple[int, int, int]]) -> None:
    cases = {
        f"{b} x {queries} on {keys} keys": _draw(bench.is_small, b, queries, keys, bench.device)
        for b, queries, keys in shapes
    }
    with bench.attempt(name, "diecast"):
        bench.compare(
            cases, {"diecast": bench.load(name, {}), "eager": model}, model.compute_exactly
        )


def time_attention(bench: Bench) -> None:
    prompts = [70] if bench.is_small else [512, 2048, 8192]
    _time(bench, "prompt-attention", Attention(True), [(1, n, n) for n in prompts])
    tokens = [(2, 300)] if bench.is_small else [(1, 2048), (1, 32768), (16, 8192)]
    _time(bench, "token-attention", Attention(False), [(batch, 1, n) for batch, n in tokens])
