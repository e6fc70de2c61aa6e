"""`diecast.load`: opens a saved module, with neither the exporter nor the compiler."""

import gc
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch

from diecast._decoder import CompiledDecoder
from diecast._module import CompiledModule
from diecast._session import Key, Session
from diecast.compiled.calls import restore_call
from diecast.compiled.encoder_decoder import CompiledEncoderDecoder
from diecast.compiled.folder import describe_damage, read_folder
from diecast.compiled.two_programs import CompiledMultimodalDecoder, find_encoder
from diecast.errors import DiecastWarning, RunError


def load(
    folder: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | Mapping[str, torch.Tensor] | None = None,
    simulate: bool = False,
    gather: Literal["auto", "direct", "collective", "staged"] = "auto",
    threads: int | None = None,
) -> CompiledModule:
    """Gives back the module that `save` wrote. It runs the folder's code, so trust it as a program.

    Under torchrun or mpirun each process is one rank. Another number of them may have saved it.

    Args:
        folder: What `CompiledModule.save` wrote.
        weights: A checkpoint, or tensors by name, to take in place of the folder's own weights.
        simulate: Run a GPU target's code on the simulator.
        gather: How ranks get at each other's rows.
        threads: How many threads this process uses; by default, its share of the cores.

    Raises:
        RunError: If the folder is damaged, the weights don't fit, or the target can't run here.
    """
    if not isinstance(weights, str | os.PathLike | Mapping | None):
        raise RunError(
            f"expected a checkpoint or a dict of tensors as weights, found {type(weights).__name__}"
        )
    saved = read_folder(Path(folder))
    try:
        interface = restore_call(saved.module["call"])
        interface.answers = saved.module.get("answers", interface.answers)
        keys = {key: Key(*fields) for key, fields in saved.module["keys"]}
    except (LookupError, TypeError, ValueError) as error:
        raise describe_damage(saved.folder, f"cannot read its call ({error!r})") from error
    encoder = None
    if interface.encoder:
        place = find_encoder(saved.folder, interface)
        encoder = load(place, weights=weights, simulate=simulate, gather=gather, threads=threads)
    weights = saved.find_weights() if weights is None else weights
    if weights is None:
        raise RunError(f"'{folder}' was saved without weights; pass them as weights=")
    if simulate:
        # The simulator serves one session, and a module that nobody uses may still hold it.
        gc.collect()
    session = Session(saved.find_artifact(), gather, threads or 0, simulate)
    session.keys = keys
    if isinstance(weights, Mapping):
        session.set_weights({name: x for name, x in weights.items() if torch.is_tensor(x)})
    else:
        session.load_weights(Path(weights))
    for message in session.stats()["warnings"]:
        warnings.warn(message, DiecastWarning, stacklevel=2)
    if isinstance(encoder, CompiledDecoder):
        return CompiledMultimodalDecoder(session, interface, encoder)
    if encoder:
        return CompiledEncoderDecoder(session, interface, encoder)
    if interface.has_cache:
        return CompiledDecoder(session, interface, interface.returns.states)
    module = CompiledModule(session, interface)
    module._restore_modes(saved.module.get("modes", {}))
    return module
