"""Finds the outputs at which a backward pass starts."""

from collections.abc import Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.sizes import product
from diecast.exporter.spelling import tensor_type
from diecast.exporter.tensor import Tensor

Seeds = list[tuple[Node, Tensor]]
"""Outputs, each with its gradient."""


def list_outputs(program: ExportedProgram, values: Mapping[str, Any]) -> list[Node]:
    returned = tree_leaves(program.graph.output_node().args[0])
    return [n for n in returned if isinstance(n, Node) and isinstance(values[n.name], Tensor)]


def is_loss(value: Tensor) -> bool:
    return product(value.shape) == 1 and value.dtype.is_floating_point


def seed_loss(b: Builder, program: ExportedProgram, values: Mapping[str, Any]) -> Seeds:
    """The first output, with a gradient of 1."""
    loss = list_outputs(program, values)[0]
    value = values[loss.name]
    if not is_loss(value):
        raise ExportError(
            f"expected the first output to be a scalar loss, found "
            f"{tensor_type(value.shape, value.dtype)}; give a transformers model `labels`, or wrap "
            "the model in a module that returns the loss first"
        )
    return [(loss, b.fill(value.shape, value.dtype, 1))]
