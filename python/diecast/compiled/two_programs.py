"""A decoder with a cache that has a second program for its prompts, such as an encoder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from diecast._decoder import CompiledDecoder
from diecast._interface import Interface
from diecast._module import CompiledModule
from diecast._session import Session
from diecast.compiled.folder import describe_damage, identify_saved
from diecast.errors import RunError

_FOLDER = "encoder"


def find_encoder(folder: Path, interface: Interface) -> Path:
    """The folder of the encoder that was saved together with the module in `folder`."""
    if identify_saved(folder / _FOLDER) != interface.encoder:
        raise describe_damage(folder, f"{_FOLDER} is from another save")
    return folder / _FOLDER


class TwoPrograms(CompiledDecoder):
    """Its own session is the decoder's. New weights and saves go to the encoder too."""

    def __init__(self, session: Session, interface: Interface, encoder: CompiledModule) -> None:
        super().__init__(session, interface, interface.returns.states)
        # In a tuple it is no submodule, whose name `load_state_dict` would look for.
        self._encoder = (encoder,)
        self._torn: set[str] = set()
        """The weights of which the encoder has taken new values, and the decoder has not."""

    def _check_whole(self) -> None:
        if self._torn:
            raise RunError("only the encoder took the latest weights; load all of those again")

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


class CompiledMultimodalDecoder(TwoPrograms):
    """Its encoder is the whole model, for the calls that have images or sounds beside the text."""

    def forward(self, *args: Any, past_key_values: object = None, **kwargs: Any) -> Any:
        self._check_whole()
        text, (whole,) = self._diecast.interface, self._encoder
        given = dict(zip(text.signature.parameters, args, strict=False)) | kwargs
        media = {
            x.partition(".")[0] for x in whole._diecast.interface.example.keys() - text.example
        }
        run = whole if any(given.get(name) is not None for name in media) else super().forward
        return run(*args, past_key_values=past_key_values, **kwargs)
