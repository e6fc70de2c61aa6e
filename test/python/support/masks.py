"""Has PyTorch's dropout take the masks that a compiled module draws after the same seed."""

import numpy as np
import torch
from torch.nn import functional as F


def splitmix64(seed, count):
    state = np.uint64(seed % 2**64) + np.uint64(0x9E3779B97F4A7C15) * np.arange(
        1, count + 1, dtype=np.uint64
    )
    state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> 31


def _dropout(x, p=0.5, training=True, inplace=False):
    if not training or not p:
        return x
    seed = torch.empty((), dtype=torch.int64).random_(-(2**63), None).item()
    kept = torch.from_numpy(splitmix64(seed, x.numel()) >> 34 >= round(p * 2**30))
    return x * kept.view(x.shape) / (1 - p)


def _attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **_):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    return _dropout(scores.softmax(-1), dropout_p) @ v


class SameMasks(torch.overrides.TorchFunctionMode):
    """For a model in which every dropout is on."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        replaced = {F.dropout: _dropout, F.scaled_dot_product_attention: _attention}
        return replaced.get(func, func)(*args, **(kwargs or {}))
