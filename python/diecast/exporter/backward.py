"""Walks a lowered graph backwards, and writes the gradients of its arguments."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from diecast.errors import ExportError
from diecast.exporter.arguments import Argument
from diecast.exporter.builder import Builder
from diecast.exporter.derivatives import pull_back
from diecast.exporter.forward import lower_node, stream_keyword
from diecast.exporter.functions import MARKER
from diecast.exporter.hook_gradients import HookedGradients
from diecast.exporter.hook_nodes import find_hook_nodes
from diecast.exporter.nodes import looked_up, schema_arguments, writing
from diecast.exporter.ops.backward import FUSED_GRADIENTS
from diecast.exporter.ops.random import DISTRIBUTIONS
from diecast.exporter.ops.registry import aten_ops
from diecast.exporter.recompute import Recomputation
from diecast.exporter.replay import Replayer
from diecast.exporter.scalar import widened
from diecast.exporter.seeds import Seeds
from diecast.exporter.sums import Gradient, Part
from diecast.exporter.tape import Step, leaves
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.trace import computes_tensors
from diecast.exporter.views import dense

Cuts = set[tuple[Node, Node]]
"""Calls of a `torch.autograd.Function`, each with an operand to which it gives None."""

NO_GRADIENT = "expected the loss to depend on a parameter with requires_grad=True, found none"

_CONSTANTS = frozenset(
    aten_ops(
        "detach zeros_like new_zeros empty_like new_empty ones_like new_ones full_like new_full"
    )
).union(DISTRIBUTIONS)
"""The ops whose result never requires a gradient."""

_COPIES = frozenset(
    aten_ops("clone lift_fresh_copy dropout _to_copy type_as _unsafe_view flip tril triu")
)
"""The ops that only move or cast elements, as views do."""


def _has_floats(value: Any) -> bool:
    return any(isinstance(x, Tensor) and x.dtype.is_floating_point for x in tree_leaves(value))


def find_active(program: ExportedProgram, values: Mapping[str, Any], names: set[str]) -> set[str]:
    """The nodes that require a gradient, if the placeholders `names` do."""
    active = set(names)
    for node in program.graph.nodes:
        reached = any(source.name in active for source in node.all_input_nodes)
        if reached and node.target not in _CONSTANTS and _has_floats(values.get(node.name)):
            active.add(node.name)
    return active


def _find_views(program: ExportedProgram, names: set[str]) -> set[str]:
    """The placeholders `names`, and the nodes that only rearrange or cast one."""
    views = set(names)
    for node in program.graph.nodes:
        moves = node.target in (*_COPIES, operator.getitem) or getattr(
            node.target, "is_view", False
        )
        if moves and node.args[0].name in views:
            views.add(node.name)
    return views


def _wide_sum(spec: Spec) -> Gradient:
    """A parameter's gradient is not rounded to the graph's dtype: the policy's `reduce` decides."""
    return Gradient(Spec(spec.shape, widened(spec.dtype)))


class _Walk:
    def __init__(
        self,
        b: Builder,
        program: ExportedProgram,
        values: Mapping[str, Any],
        active: set[str],
        views: set[str],
        root: str,
    ) -> None:
        self._b, self._values, self._active, self._views = b, dict(values), active, views
        self._replayer, self._root = Replayer(b, program), root
        self._hooks = HookedGradients(b, program, self._values, self._lower)
        self._in_hooks = find_hook_nodes(program.graph)
        self.sums: dict[str, Gradient] = {}
        self.cuts: Cuts = set()
        self._results: dict[str, list[Tensor | None]] = {}

    def _fresh(self, node: Node) -> Gradient:
        return (_wide_sum if node.name in self._views else Gradient)(self._values[node.name])

    def add(self, node: Node, gradient: Tensor | Part) -> None:
        if node.name in self._active:
            self.sums.setdefault(node.name, self._fresh(node)).add(self._b, gradient)

    def _lower(self, node: Node) -> None:
        with writing(self._b, node, self._root, "export"):
            self._values[node.name] = lower_node(self._b, self._replayer, node, self._values)

    def run_hooks(self, node: Node, seeds: Seeds) -> None:
        """Replaces the gradients that are whole at `node` by what their hooks make of them."""
        for hook in self._hooks.take(node):
            if gradients := self._hooks.run(hook, self.sums):
                self._hooks.check_used(hook, gradients, seeds, self._active)
                for x, gradient in zip(hook.tensors, gradients, strict=True):
                    self.sums.pop(x.name, None)
                    self.add(x, gradient)

    def recompute(self, nodes: Iterable[Node]) -> None:
        """Lowers the nodes a second time, for the gradients that follow to read."""
        with self._b.block.afresh():
            for node in nodes:
                # A check has no result, and the forward pass has made it.
                if computes_tensors(node) and node.users and node not in self._in_hooks:
                    self._lower(node)

    def visit(self, node: Node) -> None:
        """Hands the node's gradient, which is now whole, on to its operands."""
        gradient: Any = self._results.get(node.name)
        if node.name in self.sums:
            gradient = self.sums[node.name].total(self._b)
        if gradient is None:
            return
        if node.target is operator.getitem:
            source: Any = node.args[0]
            position: Any = node.args[1]
            results = self._results.setdefault(source.name, [None] * len(self._values[source.name]))
            total = self._fresh(node)
            for term in filter(None, (results[position], gradient)):
                total.add(self._b, term)
            results[position] = total.total(self._b)
            return
        terms = [(x, term) for x, term in self._pull_back(node, gradient) if term is not None]
        for operand, term in terms:
            self.add(operand, term)
        if node.target is MARKER:
            self.cuts |= {(node, x) for x in {*node.all_input_nodes} - {x for x, _ in terms}}

    def _pull_back(self, node: Node, gradient: Any) -> Iterable[tuple[Node, Tensor | Part | None]]:
        result = self._values[node.name]
        if node.target in FUSED_GRADIENTS:
            arguments = schema_arguments(node)
            given = looked_up(arguments, self._values)
            fused = FUSED_GRADIENTS[node.target]
            terms = fused(self._b, gradient, result, *given, **stream_keyword(node))
            return [(x, t) for x, t in zip(arguments, terms, strict=False) if isinstance(x, Node)]
        nodes = leaves((node.args, node.kwargs), Node)
        nodes = [x for x in nodes if isinstance(self._values[x.name], Tensor)]
        terms = pull_back(
            self._replayer,
            Step.of(node),
            looked_up(nodes, self._values),
            leaves(result, Tensor),
            [g for g, x in zip(gradient, result, strict=True) if x]
            if isinstance(gradient, list)
            else [gradient],
            [x.name in self._active for x in nodes],
        )
        return zip((x for x in nodes if x.name in self._active), terms, strict=True)


def differentiate(
    b: Builder,
    program: ExportedProgram,
    arguments: Sequence[Argument],
    values: Mapping[str, Any],
    root: str,
    seeds: Seeds,
) -> tuple[dict[str, Tensor], Cuts]:
    """The gradient of each argument that wants one, by name: zeros, if no seed reaches it."""
    trainable = [argument for argument in arguments if argument.trainable]
    owners = {name: argument for argument in trainable for name in argument.differentiated}
    active = find_active(program, values, set(owners))
    if seeds and not any(output.name in active for output, _ in seeds):
        raise ExportError(NO_GRADIENT)
    walk = _Walk(b, program, values, active, _find_views(program, set(owners)), root)
    sums = {a.names[0]: _wide_sum(a.spec) for a in trainable}
    walk.sums.update({name: sums[owner.names[0]] for name, owner in owners.items()})
    for output, gradient in seeds:
        walk.add(output, gradient)

    # A parameter's gradient is finished at its first use, so that it can be reduced from there on.
    nodes = [node for node in program.graph.nodes if node.op == "call_function"]
    first_uses: dict[str, Node] = {}
    for node in (node for node in nodes if node.name in active):
        for source in node.all_input_nodes:
            if source.name in owners:
                first_uses.setdefault(owners[source.name].names[0], node)
    finished: dict[Node, list[str]] = {}
    for name, node in first_uses.items():
        finished.setdefault(node, []).append(name)

    gradients: dict[str, Tensor] = {}
    recomputation = Recomputation(program)
    for node in (node for node in reversed(nodes) if node.name in active):
        walk.recompute(recomputation.take(node))
        walk.run_hooks(node, seeds)
        with writing(b, node, root, "differentiate"):
            walk.visit(node)
            gradients.update({n: dense(b, sums[n].total(b)) for n in finished.get(node, ())})
    b.set_origin(".", ["forward"])
    found = {name: gradients.get(name) or dense(b, sums[name].total(b)) for name in sums}
    return found, walk.cuts
