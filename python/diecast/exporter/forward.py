"""Lowers one node of a traced graph."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from diecast.errors import ExportError
from diecast.exporter.builder import Builder
from diecast.exporter.draws import list_draws
from diecast.exporter.nodes import looked_up, schema_arguments
from diecast.exporter.ops import LOWERINGS
from diecast.exporter.ops.random import Stream
from diecast.exporter.replay import Replayer
from diecast.exporter.rules import forward_rules
from diecast.exporter.tensor import Spec, Tensor

_STREAM = "diecast.stream"


def assign_streams(program: ExportedProgram) -> Tensor | None:
    """Gives each op that draws random numbers a row of the input that this returns."""
    draws = list_draws(program)
    table = Tensor.dense("%random", (len(draws), 2), torch.int64)
    for row, node in enumerate(draws):
        node.meta[_STREAM] = Stream(table, row)
    return table if draws else None


def stream_keyword(node: Node) -> dict[str, Stream]:
    """What the lowering of a node and of its gradient take beside the op's arguments."""
    return {"stream": node.meta[_STREAM]} if _STREAM in node.meta else {}


def lower_node(b: Builder, replayer: Replayer, node: Node, values: Mapping[str, Any]) -> Any:
    if node.target is operator.getitem:
        source: Any = node.args[0]
        results, position = looked_up(node.args, values)
        if position >= len(results):
            raise ExportError(f"result {position} of {source.target} is not supported")
        return results[position]
    example = node.meta.get("val")
    examples = example if isinstance(example, list | tuple) else [example]
    specs = [Spec.of(x) for x in examples if isinstance(x, torch.Tensor)]
    if not all(isinstance(n, int) or b.sizes.knows(n) for spec in specs for n in spec.shape):
        raise ExportError("the shape of its result depends on tensor data")
    if node.target not in LOWERINGS:
        if node.target not in forward_rules():
            raise ExportError("the op is not supported")
        return replayer.decompose(node, values)
    if specs and all(spec.is_empty for spec in specs):
        nothing = [b.empty(spec.shape, spec.dtype) for spec in specs]
        return nothing[0] if isinstance(example, torch.Tensor) else nothing
    out = specs[0] if isinstance(example, torch.Tensor) else specs
    arguments = looked_up(schema_arguments(node), values)
    return LOWERINGS[node.target](b, out, *arguments, **stream_keyword(node))
