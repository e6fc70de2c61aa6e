"""Refuses to train a model that keeps what its first call computed from a trainable parameter.

In PyTorch such a value stays behind as the parameter learns, as the anchor of an L2 penalty does.
The graph would compute it again in each call.
"""

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from diecast.errors import ExportError
from diecast.exporter.effects import EARLIER_CALL, describe_dependence
from diecast.exporter.trace import Call


def _find_kept(program: ExportedProgram, trainable: set[str]) -> set[Node]:
    """The nodes that depend on a copy, which an earlier call made, of one of those parameters."""
    names = program.graph_signature.inputs_to_parameters
    placeholders = program.graph.find_nodes(op="placeholder")
    views = {node for node in placeholders if names.get(node.name) in trainable}
    kept: set[Node] = set()
    for node in program.graph.nodes:
        if node.target is torch.ops.aten.sym_size.int:
            continue
        if not kept.isdisjoint(node.all_input_nodes):
            kept.add(node)
        elif getattr(node.target, "is_view", False) and node.args[0] in views:
            views.add(node)
        elif node.meta.get("custom", {}).get(EARLIER_CALL) and views & {*node.all_input_nodes}:
            kept.add(node)
    return kept


def check_no_anchor(call: Call, later: ExportedProgram, changed: list[str]) -> None:
    """`later` is the trace of a call that had others before it."""
    # A cache for eval mode is emptied by its module's own `train`, as LeViT's attention biases are.
    if not call.train or any(
        not module.training
        and type(module).train is not torch.nn.Module.train
        and any(name.startswith(f"self.{path}.".replace("..", ".")) for name in changed)
        for path, module in call.model.named_modules()
    ):
        return
    every = call.model.named_parameters(remove_duplicate=False)
    kept = _find_kept(later, {name for name, x in every if x.requires_grad})
    if later.graph.output_node() in kept:
        raise ExportError(f"can't train the model: {describe_dependence(changed)}")
