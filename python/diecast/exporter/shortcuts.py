"""Rewrites in place the few ops for which a decoder's whole graph would be traced a second time."""

from collections.abc import Sequence

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.fx import Node

from diecast.exporter.splicing import replace_node, splice
from diecast.exporter.tensor import Spec

_aten = torch.ops.aten


def _replaces_input(program: ExportedProgram, node: Node) -> bool:
    """Whether `node` overwrites an input that nothing reads afterwards, not even through a view."""
    if node.target is not _aten.copy_.default or node.users or len(node.all_input_nodes) != 2:
        return False
    state, value = node.all_input_nodes
    return (
        state.name in program.graph_signature.user_inputs
        and value.target is _aten.slice_scatter.default
        and Spec.of(state.meta["val"]) == Spec.of(value.meta["val"])
        and all(user in (node, value) or user.target is _aten.sym_size.int for user in state.users)
    )


def _return_states(program: ExportedProgram, copies: Sequence[Node]) -> None:
    """Gives the inputs' new values as outputs, as PyTorch's functionalisation does."""
    changes = sorted(copy.all_input_nodes for copy in copies)
    for copy in copies:
        program.graph.erase_node(copy)
    output = program.graph.output_node()
    output.args = ((*(value for _, value in changes), *output.args[0]),)
    program.graph_signature.output_specs[:0] = [
        OutputSpec(OutputKind.USER_INPUT_MUTATION, TensorArgument(value.name), state.name)
        for state, value in changes
    ]


def rewrite_in_place(program: ExportedProgram, nodes: Sequence[Node]) -> bool:
    """Rewrites all of `nodes`, which have no lowering. If it can't, it changes nothing."""
    differences = [node for node in nodes if node.target is _aten.diff.default]
    copies = [node for node in nodes if _replaces_input(program, node)]
    if len(differences) + len(copies) < len(nodes):
        return False
    for node in differences:
        replace_node(node, splice(node, lambda a, k: torch.diff(*a, **k), node.args, node.kwargs))
    _return_states(program, copies)
    return True
