"""Splits a transformers encoder-decoder into two graphs, so that its decoder can have a cache.

The encoder's graph runs once for a prompt, and also gives each layer's keys and values for
cross-attention. The decoder's takes those as inputs, and updates states as in cache.py.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.cache import PARTS, CachingCall, list_layers, make_window, run_example, wrap
from diecast.exporter.libraries import comes_from
from diecast.exporter.trace import Dynamic

_TOKENS, _MASK = "decoder_input_ids", "decoder_attention_mask"


def wants_encoder_cache(model: Any, kwargs: Mapping[str, Any]) -> bool:
    if kwargs.get("use_cache") is not True or not comes_from("transformers", model):
        return False
    return bool(model.config.is_encoder_decoder and model.can_generate())


def _make_cross_cache(known: Sequence[torch.Tensor], layers: int) -> Any:
    """A transformers cache that holds the `known` keys and values, or keeps those it is given."""
    from transformers.cache_utils import Cache, DynamicLayer

    class Layer(DynamicLayer):  # type: ignore[no-untyped-call]
        def get_seq_length(self) -> int:
            return int(self.is_initialized)

        def update(self, key_states: Any, value_states: Any, *_: Any, **__: Any) -> Any:
            self.keys, self.values, self.is_initialized = key_states, value_states, True
            return self.keys, self.values

    made: list[Any] = [Layer() for _ in range(layers)]  # type: ignore[no-untyped-call]
    for layer, keys, values in zip(made, known[::2], known[1::2], strict=False):
        layer.update(keys, values)
    return Cache(layers=made)


def _encode(model: Any, layers: int, **keywords: Any) -> list[torch.Tensor]:
    """Only the decoder's code knows how to project the encoder's result. The rest of it is dead."""
    from transformers.cache_utils import DynamicCache, EncoderDecoderCache

    source = keywords[model.main_input_name]
    start = torch.zeros(source.shape[0], 1, dtype=torch.int64, device=source.device)
    cross = _make_cross_cache((), layers)
    cache = EncoderDecoderCache(DynamicCache(), cross)
    result = model(**keywords, decoder_input_ids=start, past_key_values=cache, use_cache=True)
    projected = [getattr(layer, part) for layer in cross.layers for part in PARTS]
    return [result.encoder_last_hidden_state, *projected]


def _decode(model: Any, cache: Any, encoded: Sequence[torch.Tensor], **keywords: Any) -> Any:
    from transformers.cache_utils import EncoderDecoderCache
    from transformers.modeling_outputs import BaseModelOutput

    batch, new = keywords[_TOKENS].shape
    length, device = cache[0]["keys"].shape[0], cache[0]["keys"].device
    torch._check(length >= new)  # type: ignore[no-untyped-call]
    keywords.setdefault(_MASK, torch.ones(batch, length, dtype=torch.bool, device=device))
    hidden: Any = encoded[0]
    both = make_window(cache, length - new), _make_cross_cache(encoded[1:], len(cache))
    result = model(
        **keywords,
        encoder_outputs=BaseModelOutput(hidden),
        past_key_values=EncoderDecoderCache(*both),
        use_cache=True,
    )
    return type(result)(logits=result.logits)


def _name_inputs(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = inspect.signature(model.forward).parameters
    given = {**dict(zip(names, args, strict=False)), **kwargs, "use_cache": None}
    keywords = {k: v for k, v in given.items() if v is not None and (k != "return_dict" or not v)}
    needed = (model.main_input_name, _TOKENS)
    if not {*needed} <= keywords.keys() <= {*needed, "attention_mask", _MASK}:
        raise ExportError(
            f"expected {' and '.join(needed)}, and at most their masks, in the example call of an "
            f"encoder-decoder with a cache; found {', '.join(keywords)}"
        )
    return keywords


def _zeros(like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    # A model on the meta device is traced as if it were on the CPU.
    device = "cpu" if like.device.type == "meta" else like.device
    return torch.zeros(shape, dtype=like.dtype, device=device)


def split_call(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: Dynamic
) -> tuple[CachingCall, CachingCall]:
    """What to trace for the encoder, and for the decoder."""
    keywords, main = _name_inputs(model, args, kwargs), model.main_input_name
    if unknown := min(dynamic.keys() - keywords.keys(), default=None):
        raise ExportError(f"dynamic names '{unknown}', but the inputs are {', '.join(keywords)}")
    result = run_example(model, {**keywords, "use_cache": True})
    own, cross = (
        list_layers(getattr(result.past_key_values, name, None))
        for name in ("self_attention_cache", "cross_attention_cache")
    )

    label = next((axes[0] for axes in dynamic.values() if 0 in axes), None)
    batched = {0: label} if label else {}
    axes = {name: {**dynamic.get(name, {}), **batched} for name in keywords}
    source = next((x for axis, x in axes[main].items() if axis), None)
    if source and main != "input_ids":
        # An encoder of sound or images has fewer positions than its input.
        source = "encoded"
    elif source and "attention_mask" in axes:
        axes["attention_mask"][1] = source

    inputs = {name: x for name, x in keywords.items() if name not in (_TOKENS, _MASK)}
    layers = len(own)
    wrapper = wrap(model, lambda model, **k: _encode(model, layers, **k))
    encoder = CachingCall(wrapper, inputs, {name: axes[name] for name in inputs if axes[name]})

    batch, new = keywords[_TOKENS].shape
    hidden = result.encoder_last_hidden_state
    # Sizes that happen to be equal would be traced as one.
    length = 2 * new + batch + hidden.shape[1]
    steps: dict[str, Any] = {_TOKENS: keywords[_TOKENS]}
    axes[_TOKENS][1] = "new"
    if "attention_mask" in keywords:
        steps["attention_mask"] = keywords["attention_mask"]
    if _MASK in keywords:
        steps[_MASK], axes[_MASK][1] = keywords[_MASK].new_ones(batch, length), "cached"
    axes = {name: axes[name] for name in steps}
    projected = [getattr(layer, part) for layer in cross for part in PARTS]
    steps["encoded"] = [_zeros(x, x.shape) for x in (hidden, *projected)]
    for index in range(len(steps["encoded"])):
        axes[f"encoded.{index}"] = {**batched, **({2 if index else 1: source} if source else {})}
    steps["cache"] = [{} for _ in own]
    for index, layer in enumerate(own):
        for part in PARTS:
            x = getattr(layer, part)
            steps["cache"][index][part] = _zeros(x, (length, batch, x.shape[1], x.shape[3]))
            axes[f"cache.{index}.{part}"] = {0: "cached", **({1: label} if label else {})}
    varying = {name: labels for name, labels in axes.items() if labels}
    return encoder, CachingCall(wrap(model, _decode), steps, varying)
