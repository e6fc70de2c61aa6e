"""Gathers the conditions on sizes under which a traced graph stands for its model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from diecast.exporter.bounds import op_name
from diecast.exporter.decisions import Decisions
from diecast.exporter.nodes import schema_arguments
from diecast.exporter.origin import Origin
from diecast.exporter.sharing import find_sharing
from diecast.exporter.sizes import plain

_KEY = "diecast.assumptions"


def find_environment(program: ExportedProgram) -> Any:
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = (size for x in examples if isinstance(x, torch.Tensor) for size in x.shape)
    symbolic: Any = next((size for size in sizes if isinstance(size, torch.SymInt)), None)
    return None if symbolic is None else symbolic.node.shape_env


def _graphs(program: ExportedProgram) -> list[Any]:
    return [m.graph for m in program.graph_module.modules() if hasattr(m, "graph")]


def _kept_axes(program: ExportedProgram) -> Iterator[sympy.Basic]:
    """A squeeze keeps a dynamic axis only while its size is not 1."""
    for node in (node for graph in _graphs(program) for node in graph.nodes):
        if op_name(node) in ("squeeze", "squeeze_"):
            x, *rest = schema_arguments(node)
            shape, axes = x.meta["val"].shape, pytree.tree_leaves(rest)
            for size in [shape[axis] for axis in axes] if axes and shape else shape:
                if isinstance(size, torch.SymInt) and size.node.hint != 1:
                    yield sympy.Ne(plain(size), 1)


def _can_fail(condition: sympy.Basic, least: int) -> bool:
    """Whether sizes from `least` on can break it, where PyTorch only considered those from 2 on."""
    ranges = dict.fromkeys(condition.free_symbols, ValueRanges(least, int_oo))
    return bool(condition.free_symbols) and bound_sympy(condition, ranges).lower != sympy.true


def _in_integers(condition: sympy.Basic) -> sympy.Basic:
    """A run computes with sizes as integers only. Otherwise it asks for what PyTorch assumed."""
    parts = (part for part in sympy.preorder_traversal(condition) if isinstance(part, sympy.Expr))
    if all(part.is_integer for part in parts):
        return condition
    return sympy.And(*(symbol > 1 for symbol in condition.free_symbols))


def find_conditions(environment: Any, decisions: Decisions) -> list[sympy.Basic]:
    """Every guard so far, and what `decisions` took for granted in tracing PyTorch's own code."""
    decided = map(environment.replace, [*decisions.requirements, *decisions.branches])
    guards = [guard.expr for guard in environment.guards]
    return [*guards, *(_in_integers(x) for x in decided if _can_fail(x, 1))]


@dataclass
class Assumptions:
    conditions: list[sympy.Basic] = field(default_factory=list)
    branches: list[sympy.Basic] = field(default_factory=list)
    """Those of the model's own tests whose answer PyTorch took for granted, such as `n > 1`."""
    exceptions: list[sympy.Basic] = field(default_factory=list)
    """Where one of these holds the model's other path computes the same, so `branches` may fail."""
    nonzero: list[sympy.Expr] = field(default_factory=list)
    sharing: dict[sympy.Basic, str] = field(default_factory=dict)
    """Under each of these, the op that it names copies its operand only if it did when traced."""

    @staticmethod
    def gather(original: ExportedProgram, decisions: Decisions, root: str) -> "Assumptions":
        """`original` is the program as traced, before decompositions took its squeezes apart."""
        if (environment := find_environment(original)) is None:
            return Assumptions()

        def current(expressions: Any) -> list[Any]:
            found = dict.fromkeys(map(environment.replace, expressions))
            return [x for x in found if x.free_symbols]

        guards = current(guard.expr for guard in environment.guards)
        required, branches = (
            [x for x in current(decided) if x not in guards]
            for decided in (decisions.requirements, [*decisions.branches, *_kept_axes(original)])
        )
        required = [_in_integers(x) for x in required if _can_fail(x, 1)]
        branches = [_in_integers(x) for x in branches if _can_fail(x, 0)]
        sharing = {
            condition: f"{op_name(node)} in {Origin.of(node, root).describe()}"
            for graph in _graphs(original)
            for condition, node in find_sharing(graph, environment.backed_var_to_val)
            if condition.free_symbols
        }
        return Assumptions([*guards, *required], branches, [], current(decisions.nonzero), sharing)

    def as_condition(self) -> sympy.Basic:
        """All but `nonzero`, which sympy would take for granted."""
        paths = sympy.Or(sympy.And(*self.branches), *self.exceptions)
        return sympy.And(*self.conditions, *self.sharing, paths)

    def attach(self, program: ExportedProgram) -> None:
        program.graph_module.meta[_KEY] = self

    @staticmethod
    def of(program: ExportedProgram) -> "Assumptions":
        found: Assumptions = program.graph_module.meta[_KEY]
        return found
