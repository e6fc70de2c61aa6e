"""Single attentions as PyTorch modules, with their operands and their results in fp64."""

import math
from dataclasses import dataclass

import torch
from torch.nn.functional import scaled_dot_product_attention

from driver import Model

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
# What the size of the input `shift` is above the shift, and that of `window` above the window.
ORIGIN = 1000


@dataclass(frozen=True)
class Case:
    """`mask` is `bool` or `added` and then its axes, as in `bool:bk`.

    `band` is `causal`, or `shift` or `window` for a mask that is computed from positions. `cache`
    orders the axes of keys and values, and `stored` is the dtype of the query, key and value.
    """

    depth: int
    heads: int = 4
    key_heads: int = 2
    compute: torch.dtype = BF16
    stored: torch.dtype | None = None
    value_depth: int | None = None
    band: str = ""
    mask: str = ""
    cache: str = "kbhd"
    scale: float | None = None
    spelled_out: bool = False

    def __str__(self):
        parts = [self.depth, f"{self.heads}over{self.key_heads}", self.compute, self.stored]
        parts += [self.band, self.mask, self.spelled_out and "spelled-out"]
        return "-".join(str(part).removeprefix("torch.") for part in parts if part)

    @property
    def mask_axes(self):
        return self.mask.partition(":")[2]

    def operands(self, batch, queries, keys, shift=None, window=40):
        """By default the last query is at the last key, as in decoding."""
        sizes = {"b": batch, "h": self.key_heads, "q": queries, "k": keys, "d": self.depth}
        cache = [sizes[axis] for axis in self.cache]
        inputs = {
            "query": 2 * torch.randn(batch, self.heads, queries, self.depth),
            "key": torch.randn(cache),
            "value": torch.randn(*cache[:-1], self.value_depth or self.depth),
        }
        inputs = {name: x.to(self.stored or self.compute) for name, x in inputs.items()}
        shape = [(sizes | {"h": self.heads})[a] if a in self.mask_axes else 1 for a in "bhqk"]
        if self.mask.startswith("bool"):
            inputs["mask"] = torch.rand(shape) < 0.7
        elif self.mask:
            bias = torch.randn(shape).where(torch.rand(shape) < 0.8, -math.inf)
            inputs["mask"] = bias.to(self.compute)
        if self.band in ("shift", "window"):
            inputs["shift"] = torch.zeros(ORIGIN + (keys - queries if shift is None else shift))
        if self.band == "window":
            inputs["window"] = torch.zeros(ORIGIN + window)
        return inputs

    def export(self, folder):
        names = {"b": "batch", "q": "queries", "k": "keys"}
        layouts = {"query": "bhqd", "key": self.cache, "value": self.cache}
        layouts["mask"] = [axis if axis in self.mask_axes else "1" for axis in "bhqk"]
        axes = {
            name: {i: names[axis] for i, axis in enumerate(layout) if axis in names}
            for name, layout in layouts.items()
        }
        axes |= {"shift": {0: "shift"}, "window": {0: "window"}}
        inputs = self.operands(3, 5, 7)
        return Model.export(Attend(self), inputs, folder / "out", {n: axes[n] for n in inputs})

    def expect(self, inputs):
        """The result in fp64, from operands that are rounded to `compute`."""
        query, key, value, mask = Attend(self).prepare(**inputs)
        group = self.heads // self.key_heads
        key, value = (x.double().repeat_interleave(group, 1) for x in (key, value))
        scores = query.double() @ key.mT * (self.scale or self.depth**-0.5)
        if self.band == "causal":
            mask = torch.ones_like(scores).tril().bool()
        if mask is not None:
            scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        return (scores.softmax(-1).nan_to_num() @ value).transpose(1, 2)


class Attend(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def prepare(self, query, key, value, mask=None, shift=None, window=None):
        order = [self.case.cache.index(axis) for axis in "bhkd"]
        query, key, value = (
            x.to(self.case.compute) for x in (query, key.permute(order), value.permute(order))
        )
        if shift is not None:
            keys = torch.arange(key.shape[2])
            last = torch.arange(query.shape[2])[:, None] + (shift.shape[0] - ORIGIN)
            band = keys <= last
            if window is not None:
                band = band & (keys > last - (window.shape[0] - ORIGIN))
            mask = band if mask is None else band & mask
        return query, key, value, mask

    def forward(self, query, key, value, mask=None, shift=None, window=None):
        query, key, value, mask = self.prepare(query, key, value, mask, shift, window)
        if self.case.spelled_out:
            scores = (query @ key.mT).float() * self.case.scale + mask
            return (scores.softmax(-1).to(value.dtype) @ value).transpose(1, 2)
        options = {"is_causal": self.case.band == "causal", "scale": self.case.scale}
        result = scaled_dot_product_attention(query, key, value, mask, enable_gqa=True, **options)
        return result.transpose(1, 2)
