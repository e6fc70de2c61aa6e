"""Compiles an encoder-decoder with a cache, as an encoder and a decoder."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from diecast._module import CompiledModule
from diecast.compiled.encoder_decoder import CompiledEncoderDecoder
from diecast.errors import CompileError, ExportError
from diecast.exporter.api import TRACING
from diecast.exporter.interface import find_interface
from diecast.exporter.seq2seq import split_call
from diecast.exporter.trace import Dynamic


def compile_pair(
    compile_part: Callable[..., CompiledModule],
    model: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic: Dynamic,
    train: bool,
    simulate: bool,
) -> CompiledModule:
    if train or simulate:
        cause = "a training step has no KV cache" if train else "the simulator serves one program"
        raise ExportError(f"{cause}; call the encoder-decoder with use_cache=False")
    with TRACING:
        calls = split_call(model, args, kwargs, dynamic)
    try:
        encoder, decoder = (compile_part(x.model, (), x.keywords, dynamic=x.dynamic) for x in calls)
    except CompileError as error:
        error.add_note(
            "diecast: the encoder and the decoder are compiled one by one, so a rule for only one "
            "of them needs 'optional: true'"
        )
        raise
    session = decoder._diecast.session
    # Each part holds the model under the name `model`.
    session.keys = {key.removeprefix("model."): x for key, x in session.keys.items()}
    result: Any = decoder._diecast.interface.returns
    with TRACING:
        interface = find_interface(model, args, kwargs, result)
    return CompiledEncoderDecoder(session, dataclasses.replace(interface, has_cache=True), encoder)
