"""What the forward and the backward walk both need from a traced node."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.origin import Origin


def schema_arguments(node: torch.fx.Node) -> list[Any]:
    """Every argument of the node's op in order, with defaults filled in."""
    op: Any = node.target
    rest = op._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(a.name, a.default_value) for a in rest)]


def looked_up(arguments: Any, values: Mapping[str, Any]) -> Any:
    """`arguments`, with each node replaced by its value."""
    return torch.fx.node.map_arg(arguments, lambda node: values.get(node.name))


@contextlib.contextmanager
def writing(b: Builder, node: torch.fx.Node, root: str, verb: str) -> Iterator[None]:
    """Tags the ops, and the errors, with where the node came from."""
    origin = Origin.of(node, root)
    b.set_origin(origin.module, origin.functions)
    try:
        yield
    except ExportError as error:
        raise ExportError(f"can't {verb} {node.target} in {origin.describe()}: {error}") from None
