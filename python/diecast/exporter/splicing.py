"""Puts a few PyTorch ops in the place of a traced node, without tracing the whole graph again."""

from collections.abc import Callable
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from diecast.exporter.decompositions import decomposition_table

_ORIGIN = ("nn_module_stack", "stack_trace")


def splice(place: Node, function: Callable[..., Any], *arguments: Any) -> Any:
    """Traces `function` into the graph before `place`, and returns the nodes of its result.

    It gets a fake tensor or a size for each node in `arguments`. Its ops get the origin of `place`.
    """
    leaves, structure = pytree.tree_flatten(arguments)
    operands = [*dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Node))]
    examples = [node.meta["val"] for node in operands]
    shapes: list[pytree.TreeSpec] = []

    def flat(*values: Any) -> list[Any]:
        given = dict(zip(operands, values, strict=True))
        filled = [given[leaf] if isinstance(leaf, Node) else leaf for leaf in leaves]
        results, shape = pytree.tree_flatten(function(*pytree.tree_unflatten(filled, structure)))
        shapes.append(shape)
        return results

    mode: Any = detect_fake_mode(examples)
    with mode, torch.no_grad(), torch.autocast("cpu", enabled=False):
        piece = make_fx(flat, decomposition_table())(*examples).graph
    copies = dict(zip(piece.find_nodes(op="placeholder"), operands, strict=True))
    origin = {key: place.meta[key] for key in _ORIGIN if key in place.meta}
    with place.graph.inserting_before(place):
        for node in piece.nodes:
            if node.op == "call_function":
                copies[node] = place.graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {"val": node.meta.get("val"), **origin}
    returned = pytree.tree_leaves(piece.output_node().args[0])
    return pytree.tree_unflatten([copies.get(x, x) for x in returned], shapes[0])


def replace_node(node: Node, other: Node) -> None:
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)
