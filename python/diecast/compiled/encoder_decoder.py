"""The compiled form of a transformers encoder-decoder with a cache: two programs in one module."""

import types
from collections.abc import Sequence
from typing import Any

import torch

from diecast.compiled.kv_cache import KVCache
from diecast.compiled.two_programs import TwoPrograms
from diecast.errors import RunError


def _as_layers(tensors: Sequence[torch.Tensor]) -> types.SimpleNamespace:
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return types.SimpleNamespace(layers=[types.SimpleNamespace(keys=k, values=v) for k, v in pairs])


class EncodedCache(KVCache):
    """Also holds what the encoder made of the prompt."""

    _encoded: list[torch.Tensor]
    """Its result, and then each layer's keys and values for cross-attention."""

    def reorder_cache(self, rows: torch.Tensor) -> None:
        super().reorder_cache(rows)
        self._encoded = [x.index_select(0, rows.to(x.device)) for x in self._encoded]

    # Whisper's `generate` reads these two.
    @property
    def self_attention_cache(self) -> types.SimpleNamespace:
        self._take_turn()
        return _as_layers([x[: self._length].permute(1, 2, 0, 3) for x in self._buffers.values()])

    @property
    def cross_attention_cache(self) -> types.SimpleNamespace:
        return _as_layers(self._encoded[1:])


class CompiledEncoderDecoder(TwoPrograms):
    """The encoder runs in each call that is given no cache."""

    def forward(self, *args: Any, past_key_values: object = None, **kwargs: Any) -> Any:
        self._check_whole()
        inputs, (encoder,) = self._diecast.interface.inputs(args, kwargs), self._encoder
        tokens = inputs["decoder_input_ids"]
        if tokens.dim() != 2:
            raise RunError(
                f"expected a batch and a length in 'decoder_input_ids', found {[*tokens.shape]}"
            )
        cache: Any = past_key_values
        if cache is None:
            cache = EncodedCache(self._examples, len(tokens))
            names = encoder._diecast.interface.example
            cache._encoded = encoder(**{name: inputs[name] for name in names})
        elif not isinstance(self._check_cache(cache), EncodedCache):
            raise RunError("expected past_key_values from this model, found another's")
        inputs = {name: x for name, x in inputs.items() if name in self._diecast.session._dtypes}
        inputs |= {f"encoded.{index}": x for index, x in enumerate(cache._encoded)}
        hidden = cache._encoded[0]
        return self._step(inputs, cache, tokens.shape[1], encoder_last_hidden_state=hidden)
