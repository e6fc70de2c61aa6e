"""Compiles a model with a cache as two programs: one for its prompts, and one for its steps."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from diecast._module import CompiledModule
from diecast.compiled.encoder_decoder import CompiledEncoderDecoder
from diecast.compiled.two_programs import CompiledMultimodalDecoder
from diecast.errors import CompileError, ExportError
from diecast.exporter.api import TRACING
from diecast.exporter.interface import find_interface
from diecast.exporter.media import leave_media_out
from diecast.exporter.seq2seq import split_call
from diecast.exporter.trace import Dynamic


@contextlib.contextmanager
def _one_by_one(parts: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        error.add_note(
            f"diecast: {parts} are compiled one by one, so a rule for only one of them needs "
            "'optional: true'"
        )
        raise


def compile_multimodal(
    compile_part: Callable[..., CompiledModule],
    model: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic: Dynamic,
) -> CompiledModule:
    with TRACING:
        text = leave_media_out(model, args, kwargs, dynamic)
    with _one_by_one("calls with and without images or sounds"):
        whole = compile_part(model, args, kwargs, dynamic)
        decoder = compile_part(model, (), text.keywords, text.dynamic)._diecast
    return CompiledMultimodalDecoder(decoder.session, decoder.interface, whole)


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
    with _one_by_one("the encoder and the decoder"):
        encoder, decoder = (compile_part(x.model, (), x.keywords, x.dynamic) for x in calls)
    session = decoder._diecast.session
    # Each part holds the model under the name `model`.
    session.keys = {key.removeprefix("model."): x for key, x in session.keys.items()}
    result: Any = decoder._diecast.interface.returns
    with TRACING:
        interface = find_interface(model, args, kwargs, result)
    return CompiledEncoderDecoder(session, dataclasses.replace(interface, has_cache=True), encoder)
