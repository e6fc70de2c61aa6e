"""`diecast.export`: trace, translate and write."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from diecast.compiled.conditions import Answers, Conditions
from diecast.compiled.differentiable import Differentiable
from diecast.errors import ExportError
from diecast.exporter.arguments import Argument, add_defaults, collect_arguments
from diecast.exporter.backward import NO_GRADIENT
from diecast.exporter.cache import Wrapper, make_caching, wants_cache
from diecast.exporter.capture import (
    capture,
    computes_the_same,
    depends_on_identity,
    depends_on_order,
    sharing_as_given,
)
from diecast.exporter.configs import noting_settings
from diecast.exporter.libraries import without_cache
from diecast.exporter.meta import standing_in_for_meta
from diecast.exporter.names import name_leaves
from diecast.exporter.output import check_destination, write_export
from diecast.exporter.questions import asking
from diecast.exporter.result import Result
from diecast.exporter.starter import starter_policy
from diecast.exporter.switching import find_switching
from diecast.exporter.trace import Call, Dynamic, Trace
from diecast.exporter.translate import translate
from diecast.exporter.unsaved import add_unsaved

# Tracing replaces the model's tensors, and parts of PyTorch for the whole process, for a while.
TRACING = threading.RLock()


@dataclass(frozen=True)
class Variant:
    """Asks for a compiled module's model again, for a call that its own graph does not serve."""

    conditions: Conditions
    known: set[str]
    """Those of the conditions that the graph is for, whether or not this trace asks about them."""
    trainable: set[str]
    """The parameters that the module has masters for."""


def export(
    model: torch.nn.Module,
    args: Sequence[Any] | torch.Tensor,
    kwargs: Mapping[str, Any] | None = None,
    path: str | os.PathLike[str] = "out",
    train: bool = False,
    *,
    dynamic: Dynamic | None = None,
) -> None:
    """Writes `model` to `path`/model.mlir and `path`/weights.safetensors.

    A model on the meta device gives no weights. Beside them goes policy.yaml, with what the model
    asks to keep wide, unless an edited one is there.

    Args:
        model: The module to export. It is left as it was.
        args: Example positional arguments of `forward`. Tensors become inputs, named after the
            arguments; any other value is fixed in the graph.
        kwargs: Example keyword arguments. With `use_cache=True`, a transformers decoder gets a KV
            cache, and takes any number of new and cached positions.
        path: The folder to write to. Only the files of an earlier export are replaced.
        train: Whether to add the backward pass: the first output must be a scalar loss, and the
            gradient of each parameter that requires one follows the outputs. Each module then
            runs in the mode that it is in, and otherwise in eval mode.
        dynamic: For an input's name, a label for each axis whose size may differ from the
            example's, as in `{"input_ids": {0: "batch", 1: "length"}}`. Axes with one label have
            one size.

    Raises:
        ExportError: If the model can't be exported. Nothing is written.
    """
    export_model(model, args, kwargs, dynamic, Path(path), train, for_calls=False)


def export_model(
    model: torch.nn.Module,
    args: Sequence[Any] | torch.Tensor,
    kwargs: Mapping[str, Any] | None,
    dynamic: Dynamic | None,
    folder: Path,
    train: bool,
    for_calls: bool = True,
    weights: dict[str, torch.Tensor] | None = None,
    variant: Variant | None = None,
) -> Result:
    """`export`, which also tells how the outputs make up what `forward` returns.

    `for_calls` is for a graph that takes Python objects, whose order and identity a model can see.
    Given `weights`, it puts the model's own tensors there by name, and writes no file of them.
    """
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"expected a torch.nn.Module, found {type(model).__name__}")
    args = (args,) if isinstance(args, torch.Tensor) else args
    kwargs = without_cache(model, args, kwargs or {})
    if isinstance(model, Wrapper):
        return export_submodule(
            model, "model", args, kwargs, dynamic or {}, folder, weights=weights
        )
    if wants_cache(model, kwargs):
        if train:
            raise ExportError(
                "a training step has no KV cache; call the model with use_cache=False"
            )
        with TRACING:
            call = make_caching(model, args, kwargs, dynamic or {}, for_calls)
        return export_submodule(
            call.model, "model", (), call.keywords, call.dynamic, folder, weights=weights
        )
    return export_submodule(
        model, "", args, kwargs, dynamic or {}, folder, train, for_calls, weights, variant
    )


def _find_conditions(call: Call) -> Conditions:
    """Those that `trace` makes."""
    if not call.train:
        return Conditions(False, torch.is_inference_mode_enabled(), [], [])
    leaves = name_leaves(call.model, call.args, call.kwargs).items()
    wanting = sorted(name for name, x in leaves if torch.is_tensor(x) and x.requires_grad)
    return Conditions(True, False, wanting, [])


def _list_answers(
    call: Call, traced: Trace, conditions: Conditions, asked: set[str]
) -> list[Answers]:
    """Many a model asks whether gradients are enabled only to save memory, and computes alike."""
    found = [(conditions, asked)]
    if "grad_enabled" in asked and not call.train:
        other = conditions._replace(grad_enabled=not conditions.grad_enabled)
        with asking(call.model, other) as further:
            if computes_the_same(call, traced):
                found.append((other, further | {"grad_enabled"}))
    answers: list[Answers] = [{n: getattr(x, n) for n in sorted(names)} for x, names in found]
    return [{}] if len(answers) == 2 and all(len(x) == 1 for x in answers) else answers


def _keep_trainable(arguments: Sequence[Argument], trainable: set[str]) -> None:
    for argument in arguments:
        argument.trainable = argument.role == "param" and not trainable.isdisjoint(argument.names)
        if not argument.trainable:
            argument.differentiated = []


def export_submodule(
    model: torch.nn.Module,
    root: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic: Dynamic,
    folder: Path,
    train: bool = False,
    for_calls: bool = False,
    weights: dict[str, torch.Tensor] | None = None,
    variant: Variant | None = None,
) -> Result:
    """Exports `model` with names relative to `root`, so that a wrapper leaves no trace."""
    check_destination(folder)
    with TRACING:
        with standing_in_for_meta(model) as metas:
            is_meta = bool(metas)
            call = Call(model, args, kwargs, dynamic, root, train, has_weights=not is_meta)
            sees_identity = for_calls and depends_on_identity(call)
            call = sharing_as_given(call) if sees_identity else call
            conditions = variant.conditions if variant else _find_conditions(call)
            with asking(model, conditions) as asked, noting_settings() as settings:
                traced = capture(call)
                others = (False, True) if train and for_calls and not variant else ()
                switching = find_switching(call, traced, others)
            with asking(model, conditions):
                sees_order = for_calls and depends_on_order(call, traced)
            traced = switching.traced
            asked |= variant.known if variant else set()
            is_run = weights is not None
            answers = _list_answers(call, traced, conditions, asked) if is_run else [{}]
            arguments, literals = collect_arguments(model, traced.program, root)
            if variant:
                _keep_trainable(arguments, variant.trainable)
            given = name_leaves(model, args, kwargs)
            for argument in arguments:
                if argument.data is None:
                    argument.requires_grad = given[argument.names[0]].requires_grad
                    argument.other_types = traced.other_types[argument.names[0]]
            if not is_meta:
                add_defaults(model.get_submodule(root), arguments)
            elif weights is not None:
                add_unsaved(model.get_submodule(root), arguments, metas)
            ir, backward = translate(
                model, traced.program, arguments, literals, root, train, for_calls
            )
            differentiable = None
            if train and for_calls:
                if not variant and not any(backward.reach):
                    raise ExportError(NO_GRADIENT)
                differentiable = Differentiable(
                    backward.reach,
                    backward.inputs,
                    model.training,
                    switching.modes,
                    switching.switches,
                )
        policy = starter_policy(model.get_submodule(root))
    tensors = {a.names[0]: a.data for a in arguments if a.data is not None}
    if weights is not None:
        weights |= {name: metas.get(x, x) for name, x in tensors.items()}
    write_export(folder, ir, tensors if weights is None and not is_meta else None, policy)
    result = Result.of(traced.program, arguments)
    return replace(
        result,
        sees_order=sees_order,
        sees_identity=sees_identity,
        differentiable=differentiable,
        answers=answers,
        changed=[name.replace(f"self.{root}.", "self.", 1) for name in switching.changed],
        carried=switching.carried,
        settings=sorted(settings),
    )
