"""How a traced graph holds the hooks on its gradients.

`GRADIENTS_OF` stands for the gradients that some tensors will get. A hook's own ops compute from
those, and `REPLACE` says what the backward pass goes on with. The forward pass runs none of them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

_READ, _WRITE = "diecast::gradients_of", "diecast::replace_gradients"
torch.library.define(_READ, "(Tensor[] tensors) -> Tensor[]")
torch.library.impl(_READ, "default", lambda tensors: [*map(torch.zeros_like, tensors)])
torch.library.define(_WRITE, "(Tensor[] old, Tensor[] new) -> ()")
torch.library.impl(_WRITE, "default", lambda *_: None)
GRADIENTS_OF = torch.ops.diecast.gradients_of.default
REPLACE = torch.ops.diecast.replace_gradients.default
torch.fx.node.has_side_effect(REPLACE)


@dataclass(frozen=True)
class Hook:
    source: Node
    """Its call of `GRADIENTS_OF`."""
    tensors: list[Node]
    results: list[Node]


def find_ancestors(
    nodes: Iterable[Node], counts: Callable[[Node], bool] = lambda _: True
) -> set[Node]:
    """The nodes and all that they are computed from, as far as each of those `counts`."""
    found: set[Node] = set()
    pending = [*nodes]
    while pending:
        if (node := pending.pop()) not in found and counts(node):
            found.add(node)
            pending += node.all_input_nodes
    return found


def find_hooks(graph: Graph) -> list[Hook]:
    """Those on tensors that the outputs depend on, in the order in which they were registered."""
    hooks = []
    for node in graph.find_nodes(op="call_function", target=REPLACE):
        source = node.args[0][0]
        while source.target is not GRADIENTS_OF:
            source = source.args[0]
        hooks.append(Hook(source, source.args[0], node.args[1]))
    used = find_ancestors([graph.output_node()]) if hooks else set()
    return sorted((x for x in hooks if used.intersection(x.tensors)), key=lambda x: x.source)


def find_hook_nodes(graph: Graph) -> set[Node]:
    """The nodes that have to wait for a gradient. Its sizes are known before."""
    found = set(graph.find_nodes(op="call_function", target=GRADIENTS_OF))
    for node in graph.nodes if found else ():
        is_size = isinstance(node.meta.get("val"), torch.SymInt)
        if not is_size and found.intersection(node.all_input_nodes):
            found.add(node)
    return found


def _returns_its_operand(node: Node) -> bool:
    op: Any = node.target
    if node.op != "call_function" or not hasattr(op, "_schema"):
        return False
    is_composite = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    if not is_composite or op._schema.is_mutable:
        return False
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    with node.meta["val"].fake_mode:
        return op(*args, **kwargs) is args[0]


def move_hooks_to_first_nodes(program: ExportedProgram) -> None:
    """One tensor gets a new node from each op that returns it as it is, as `x.float()` may.

    A hook sees the gradient from every use of the tensor, which only the first node has.
    """

    def first(node: Node) -> Node:
        return first(node.all_input_nodes[0]) if _returns_its_operand(node) else node

    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.find_nodes(op="call_function", target=GRADIENTS_OF):
                node.args = torch.fx.node.map_arg(node.args, first)
