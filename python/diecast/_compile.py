"""`diecast.compile`: export, run the compiler, and load the result."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch

from diecast._compiler import Compiler, Policy
from diecast._decoder import CompiledDecoder
from diecast._module import CompiledModule
from diecast._pair import compile_multimodal, compile_pair
from diecast._temporary import temporary_folder
from diecast._variants import VariantMaker
from diecast.compiled.keys import list_keys
from diecast.compiled.optimisers import guard_optimisers
from diecast.compiled.training import copy_hooks
from diecast.compiled.variants import Variants
from diecast.errors import DiecastWarning, ExportError
from diecast.exporter.api import TRACING, export_model
from diecast.exporter.cache import Wrapper
from diecast.exporter.given import Given, Weights
from diecast.exporter.interface import find_interface
from diecast.exporter.media import find_media
from diecast.exporter.seq2seq import wants_encoder_cache
from diecast.exporter.trace import Dynamic
from diecast.exporter.twin import Twin


def compile(
    model: torch.nn.Module,
    args: Sequence[Any] | torch.Tensor,
    kwargs: Mapping[str, Any] | None = None,
    policy: Policy | None = None,
    target: str = "cpu",
    train: bool = False,
    *,
    weights: Weights | None = None,
    dynamic: Dynamic | None = None,
    simulate: bool = False,
    gather: Literal["auto", "direct", "collective", "staged"] = "auto",
    threads: int | None = None,
) -> CompiledModule:
    """Compiles `model` under a policy, and returns a module that is called like it.

    Under torchrun or mpirun each process is one rank, and all must make the same calls.

    Args:
        model: The module to compile. It is left as it was, and its weights are copied:
            on the GPU, if they are on the one that the module will use.
        args: Example positional arguments of `forward`. Tensors become inputs; any other value is
            fixed.
        kwargs: Example keyword arguments. With `use_cache=True`, a transformers decoder takes and
            returns `past_key_values`.
        policy: A policy's file, a preset's name, or a policy as a dict. Without one, every dtype
            stays as in the model.
        target: `cpu`, `sm_80`, `sm_86`, `sm_89`, `sm_90a`, `sm_100` or `sm_120`.
        train: Also compile the backward pass, for the parameters and the example inputs that
            require gradients.
        weights: A checkpoint, a name on the hub, or tensors by name, to take in place of the
            model's own. The model may then be on the meta device.
        dynamic: The axes whose sizes may differ from the example's, as for `diecast.export`.
        simulate: Run a GPU target's code on the simulator.
        gather: How ranks get at each other's rows.
        threads: How many threads this process uses; by default, its share of the cores.

    Raises:
        ExportError: If the model can't be exported.
        CompileError: With the compiler's message, if it refuses the model, policy or target.
        RunError: If the weights can't be encoded, or the target can't run here.
    """
    args = (args,) if isinstance(args, torch.Tensor) else args
    call = model, args, kwargs or {}, dynamic or {}
    compiler = Compiler(policy, target, simulate, gather, threads)
    compile_one = functools.partial(_compile_one, compiler, weights, train)
    if wants_encoder_cache(model, kwargs or {}):
        return compile_pair(compile_one, *call, train, simulate)
    # The simulator serves one program, which then takes only calls like the example.
    if find_media(model, args, kwargs or {}) and not simulate:
        return compile_multimodal(compile_one, *call)
    return compile_one(*call)


def _compile_one(
    compiler: Compiler,
    weights: Weights | None,
    train: bool,
    model: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic: Dynamic,
) -> CompiledModule:
    with temporary_folder() as folder:
        with TRACING:
            given = Given.find(model, weights, folder)
        model = given.model
        tensors: dict[str, torch.Tensor] = {}
        result = export_model(model, args, kwargs, dynamic, folder, train, weights=tensors)
        result.check()
        session, messages = compiler.open(folder, given.options)
        given.load(session, tensors)
    with TRACING:
        # While another thread traces this model, its tensors are stand-ins.
        session.keys = list_keys(model, tensors)
        interface = find_interface(model, args, kwargs, result)
    for message in (*messages, *session.stats()["warnings"]):
        warnings.warn(message, DiecastWarning, stacklevel=3)
    if interface.has_cache:
        return CompiledDecoder(session, interface, result.states)
    compiled = CompiledModule(session, interface)
    copy_hooks(model, compiled, compiled._diecast.layout)
    if train:
        guard_optimisers(model, compiled)
    if result.carried:
        obstacle = f"one mode reads '{result.carried}', which a call in another changes"
        compiled._take_variants(Variants(obstacle=obstacle))
    elif not isinstance(model, Wrapper):
        try:
            with TRACING:
                twin = Twin(model, args, kwargs, result.sees_identity)
            if not train:
                twin.train("", False)
        except ExportError as error:
            compiled._take_variants(Variants(obstacle=str(error)))
        else:
            maker = VariantMaker(twin, dynamic, compiler, bool(given.options))
            if result.depends_on_call:
                maker.keep_unread(compiled._diecast, given.find_tensors(tensors))
            compiled._take_variants(Variants(maker))
    return compiled
