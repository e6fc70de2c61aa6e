"""Diecast and PyTorch as decoders with a KV cache, behind one interface."""

import copy
from typing import Any, Protocol

import torch
import transformers
from accelerate.big_modeling import attach_layerwise_casting_hooks  # type: ignore[import-untyped]
from measuring import FP8_RULE
from torch import Tensor

import diecast

CALL: dict[str, Any] = {"use_cache": True, "logits_to_keep": 1}


class Decoder(Protocol):
    """Both methods take ids as [1, length], and give the last position's logits."""

    def start(self, prompt: Tensor) -> Tensor:
        """Begins a new sequence."""

    def step(self, token: Tensor) -> Tensor:
        """Adds one token to it."""


class ModuleDecoder:
    """A model of transformers, or what `diecast.compile` makes of one."""

    def __init__(self, module: Any) -> None:
        self.module, self.cache = module, None

    def start(self, prompt: Tensor) -> Tensor:
        self.cache = None
        return self.step(prompt)

    def step(self, token: Tensor) -> Tensor:
        result = self.module(token, past_key_values=self.cache, **CALL)
        self.cache = result.past_key_values
        logits: Tensor = result.logits[0, 0]
        return logits


def with_diecast(model: Any) -> ModuleDecoder:
    example, policy = torch.zeros(1, 2, dtype=torch.int64), {"version": 1, "rules": [FP8_RULE]}
    threads = torch.get_num_threads()
    return ModuleDecoder(diecast.compile(model, (example,), CALL, policy, threads=threads))


def with_hooks(model: Any) -> ModuleDecoder:
    """Only the layers are hooked: a tied head would cast the embedding that it shares."""
    model = copy.deepcopy(model)
    attach_layerwise_casting_hooks(model.model.layers, torch.float8_e4m3fn, torch.bfloat16)
    return ModuleDecoder(model)


class InductorDecoder:
    """As transformers advises: a static cache, an eager prompt, and a compiled step."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.model = model
        self.cache: Any = transformers.StaticCache(model.config, max_cache_len=capacity)
        self.compiled = torch.compile(model, fullgraph=True, options={"freezing": True})

    def start(self, prompt: Tensor) -> Tensor:
        self.cache.reset()
        logits: Tensor = self.model(prompt, past_key_values=self.cache, **CALL).logits[0, 0]
        return logits

    def step(self, token: Tensor) -> Tensor:
        logits: Tensor = self.compiled(token, past_key_values=self.cache, **CALL).logits[0, 0]
        return logits
