"""Decides which values the backward pass computes again, so that the forward pass keeps none."""

from collections.abc import Callable, Iterable

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from diecast.exporter.bounds import op_name
from diecast.exporter.checkpointed import find_checkpoints
from diecast.exporter.nodes import schema_arguments
from diecast.exporter.sizes import plain

_PRODUCTS = {"matmul", "bmm", "baddbmm"}
_LAYERS = {"linear", "mm", "addmm", "scaled_dot_product_attention"}


def _matrix_shape(node: Node) -> list[object]:
    value = node.meta.get("val")
    return [*map(plain, value.shape[-2:])] if isinstance(value, torch.Tensor) else []


def _spread(start: Node, neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The nodes with matrices like those of `start` that it reaches, as far as a product."""
    found, pending, shape = set[Node](), [start], _matrix_shape(start)
    while pending:
        node = pending.pop()
        if node in found or node.op != "call_function" or op_name(node) in _LAYERS:
            continue
        if op_name(node) in _PRODUCTS:
            found.add(node)
        elif len(shape) == 2 and _matrix_shape(node) == shape:
            found.add(node)
            pending += neighbours(node)
    return found


def _find_scores(node: Node) -> set[Node]:
    """If `node` is an attention or its softmax, its scores and masks, and the ops that use them."""
    if op_name(node) == "scaled_dot_product_attention":
        mask = schema_arguments(node)[3]
        return {node, *_spread(mask, lambda x: x.all_input_nodes)} if mask else set()
    if op_name(node) not in ("softmax", "_softmax"):
        return set()
    before, after = _spread(node, lambda x: x.all_input_nodes), _spread(node, lambda x: x.users)
    is_attention = all(_PRODUCTS.intersection(map(op_name, side)) for side in (before, after))
    return before | after if is_attention else set()


class Recomputation:
    """The checkpoints, and the scores and masks of attention."""

    def __init__(self, program: ExportedProgram) -> None:
        self._regions: dict[Node, set[Node]] = {}
        self._done: set[Node] = set()
        for region in (
            *map(set, find_checkpoints(program)),
            *map(_find_scores, program.graph.nodes),
        ):
            for node in region:
                self._regions.setdefault(node, region)
        # A mask that checkpointed layers share lies outside them.
        self._masks = {node: _find_scores(node) for node in self._regions}

    def take(self, node: Node) -> list[Node]:
        """What to compute again, in order, before the gradient of `node`. Each comes only once."""
        if node not in self._regions or node in self._done:
            return []
        region = self._regions[node]
        due = region.union(*map(self._masks.__getitem__, region)) - self._done
        self._done |= due
        return sorted(due)
