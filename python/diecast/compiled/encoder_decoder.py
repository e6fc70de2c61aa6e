"""The compiled form of a transformers encoder-decoder with a cache: two programs in one module."""

import os
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from diecast._decoder import CompiledDecoder
from diecast._interface import Interface
from diecast._module import CompiledModule
from diecast._session import Session
from diecast.compiled.folder import describe_damage, identify_saved
from diecast.compiled.kv_cache import KVCache
from diecast.errors import RunError

_FOLDER = "encoder"


def find_encoder(folder: Path, interface: Interface) -> Path:
    """The folder of the encoder that was saved together with the module in `folder`."""
    if identify_saved(folder / _FOLDER) != interface.encoder:
        raise describe_damage(folder, f"{_FOLDER} is from another save")
    return folder / _FOLDER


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


class CompiledEncoderDecoder(CompiledDecoder):
    """Its own session is the decoder's. The encoder runs in each call that is given no cache."""

    def __init__(self, session: Session, interface: Interface, encoder: CompiledModule) -> None:
        super().__init__(session, interface, interface.returns.states)
        # In a tuple it is no submodule, whose name `load_state_dict` would look for.
        self._encoder = (encoder,)
        self._torn: set[str] = set()
        """The weights of which the encoder has taken new values, and the decoder has not."""

    def _check_whole(self) -> None:
        if self._torn:
            raise RunError("only the encoder took the latest weights; load all of those again")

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

    def synchronize(self) -> None:
        self._encoder[0].synchronize()
        super().synchronize()

    def _replace_weights(self, tensors: Mapping[str, torch.Tensor]) -> list[str]:
        (encoder,) = self._encoder
        with encoder._diecast.lock:
            messages = encoder._replace_weights(tensors)
        self._torn |= tensors.keys() & {key.name for key in self._diecast.session.keys.values()}
        messages += super()._replace_weights(tensors)
        self._torn -= tensors.keys()
        return [*dict.fromkeys(messages)]

    def save(self, folder: str | os.PathLike[str], *, weights: bool = True) -> None:
        self._check_whole()
        self._encoder[0].save(Path(folder) / _FOLDER, weights=weights)
        if self.stats()["rank"] == 0:
            self._diecast.interface.encoder = identify_saved(Path(folder) / _FOLDER)
        super().save(folder, weights=weights)
