"""Refuses to train a model with tensors that would learn in PyTorch, and be constants here."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from diecast.compiled.aliasing import find_overlapping
from diecast.compiled.keys import identify
from diecast.errors import ExportError
from diecast.exporter.arguments import Argument
from diecast.exporter.backward import find_active
from diecast.exporter.seeds import list_outputs
from diecast.exporter.state import Snapshot
from diecast.exporter.step import find_reach


def check_constants(
    model: torch.nn.Module,
    program: ExportedProgram,
    arguments: Sequence[Argument],
    literals: Mapping[str, torch.Tensor],
    values: Mapping[str, Any],
) -> None:
    """`literals` and `values` are by the names of the graph's nodes."""
    read = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    buffers = {name: a.data for a in arguments if a.role == "buffer" for name in a.placeholders}
    constants = {n: x for n, x in {**buffers, **literals}.items() if n in read and x is not None}
    if not constants:
        return
    # The tracer detaches a Parameter that no module has registered, so ask the model's own.
    held = [x for x in Snapshot(model).holders if isinstance(x.owner, torch.Tensor)]
    names = {identify(x.owner): f"'{x.spell(0)}'" for x in held if x.owner.layout == torch.strided}
    learning = {
        identify(x.owner) for x in held if x.owner.layout == torch.strided and x.owner.requires_grad
    }

    def describe(x: torch.Tensor) -> str:
        return names.get(identify(x), f"a tensor of shape {[*x.shape]}")

    wanting = {
        name: describe(x)
        for name, x in constants.items()
        if x.requires_grad or identify(x) in learning
    }
    active = find_active(program, values, set(wanting))
    for output in list_outputs(program, values):
        for name in find_reach(output, active, wanting, set()):
            raise ExportError(
                f"{name} requires a gradient, but is not among the model's parameters, so it would "
                "get none; register it as a parameter, pass it as an input, or detach it"
            )
    trainable = [a.data for a in arguments if a.trainable and a.data is not None]
    memories = {x.untyped_storage().data_ptr() for x in trainable}
    for x in constants.values():
        is_near = x.untyped_storage().data_ptr() in memories
        if is_near and any(other is x for other in find_overlapping([*trainable, x])):
            raise ExportError(
                f"{describe(x)} views the memory of a trainable parameter, and would not follow "
                "its updates; take that view in forward, or keep a clone()"
            )
