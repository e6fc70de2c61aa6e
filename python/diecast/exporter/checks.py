"""Turns a model's checks on tensor data, such as `torch._check`, into assertions on tensors.

The conditions come from the trace's ShapeEnv. PyTorch's own assertions in the graph won't do: it
simplifies them by what they assert, so that `count == x.numel()` becomes `count == count`.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.origin import Origin
from diecast.exporter.sizes import plain
from diecast.exporter.splicing import splice

_aten = torch.ops.aten
# By sympy's class names. The operands are tensors of bool, int64 or float64.
_UNARY: dict[str, Callable[..., Any]] = {
    "Not": torch.logical_not,
    "Abs": torch.abs,
    "ToFloat": lambda x: x.double(),
}
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda x, y: x.double() / y.double()),
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}


def _evaluate(expression: Any, values: Mapping[Any, torch.Tensor]) -> Any:
    if expression.is_Symbol:
        return values[expression]
    if expression.is_Number:
        number = int(expression) if expression.is_Integer else float(expression)
        dtype = torch.int64 if expression.is_Integer else torch.float64
        return torch.scalar_tensor(number, dtype=dtype, device=next(iter(values.values())).device)
    kind = type(expression).__name__
    if kind not in _UNARY and kind not in _FOLDS:
        raise ExportError(f"a check on tensor data uses {kind}, which is not supported")
    operands = [_evaluate(operand, values) for operand in expression.args]
    return _UNARY[kind](*operands) if kind in _UNARY else functools.reduce(_FOLDS[kind], operands)


def _as_number(x: torch.Tensor) -> torch.Tensor:
    """A copy with the value that `x.item()` has in Python."""
    return x.reshape(()).to(torch.float64 if x.is_floating_point() else torch.int64, copy=True)


def _find_reads(graph: Graph) -> Iterator[tuple[sympy.Symbol, Node, Callable[..., Any], Node]]:
    """Each symbol for data, the node that made it, and the function of a tensor that gives it."""
    for node in graph.find_nodes(op="call_function", target=_aten.item.default):
        # `expr` would be what a check has since said that the number equals.
        if isinstance(number := node.meta["val"], torch.SymInt | torch.SymFloat | torch.SymBool):
            for symbol in number.node._expr.free_symbols:
                yield symbol, node, _as_number, node.all_input_nodes[0]
    for node in graph.find_nodes(op="call_function", target=_aten.index.Tensor):
        indices: Any = node.args[1]
        if len(indices) == 1 and indices[0].meta["val"].dtype == torch.bool:
            count = node.meta["val"].shape[0]
            if isinstance(count, torch.SymInt) and count.node._expr.is_Symbol:
                yield count.node._expr, node, torch.sum, indices[0]


def _find_size(symbol: sympy.Symbol, place: Node) -> Node:
    """A tensor with the value of a dynamic size."""

    def measure(x: torch.Tensor, axis: int) -> torch.Tensor:
        return torch.scalar_tensor(x.shape[axis], dtype=torch.int64, device=x.device)

    for node in place.graph.find_nodes(op="placeholder"):
        shape = [*map(plain, getattr(node.meta.get("val"), "shape", ()))]
        if symbol in shape:
            found: Node = splice(place, measure, node, shape.index(symbol))
            return found
    raise ExportError("a check on tensor data uses a size that no input of its region has")


def _keep_in(graph: Graph, conditions: list[sympy.Basic], root: str) -> list[sympy.Basic]:
    """Asserts the conditions whose data `graph` reads, and returns the others."""
    reads: dict[sympy.Symbol, tuple[Any, ...]] = {}
    for symbol, *read in _find_reads(graph):
        reads.setdefault(symbol, tuple(read))
    others = []
    for condition in conditions:
        data = sorted(free_unbacked_symbols(condition), key=str)
        if not all(symbol in reads for symbol in data):
            others.append(condition)
            continue
        place = max(reads[symbol][0] for symbol in data)
        values = {symbol: splice(*reads[symbol]) for symbol in data}
        for symbol in sorted(condition.free_symbols - values.keys(), key=str):
            values[symbol] = _find_size(symbol, place)
        holds = splice(place, functools.partial(_evaluate, condition), values)
        origin = Origin.of(place, root)
        where = replace(origin, line=" > ".join(origin.functions)).describe()
        with graph.inserting_before(place):
            arguments = holds, f"the model's check fails in {where}"
            graph.call_function(_aten._assert_async.msg, arguments).meta = {
                **holds.meta,
                "val": None,
            }
    return others


def _explain(program: ExportedProgram, condition: sympy.Basic, root: str) -> str:
    """Why no graph could assert `condition`."""
    data = set(free_unbacked_symbols(condition))
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, GraphModule))
    for node in (node for graph in graphs for node in graph.nodes):
        examples = filter(torch.is_tensor, pytree.tree_leaves(node.meta.get("val")))
        sizes = (size for x in examples for size in x.shape if isinstance(size, torch.SymInt))
        if any(data & size.node._expr.free_symbols for size in sizes):
            place = Origin.of(node, root).describe()
            return f"the shape of the result of {node.target} in {place} depends on tensor data"
    return (
        "a check depends on tensor data both inside and outside a region of autocast or no_grad, "
        "or on data that an op reads by itself"
    )


def keep_checks(program: ExportedProgram, root: str) -> None:
    """`program` is as traced. Its checks on sizes alone are left to the function's own guards."""
    mode: Any = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    if mode is None:
        return
    environment = mode.shape_env
    conditions = []
    for checks in environment.deferred_runtime_asserts.values():
        for check in checks:
            if data := free_unbacked_symbols(check.expr):
                sizes = {s: environment.replace(s) for s in check.expr.free_symbols - set(data)}
                conditions.append(check.expr.xreplace(sizes))
    conditions = [condition for condition in conditions if condition != sympy.true]
    for module in program.graph_module.modules():
        if conditions and isinstance(module, GraphModule):
            conditions = _keep_in(module.graph, conditions, root)
            module.recompile()
    if conditions:
        raise ExportError(_explain(program, conditions[0], root))


def drop_number_checks(graph: Graph) -> None:
    """Removes PyTorch's own assertions, which would keep alive what only they read."""
    for node in graph.find_nodes(op="call_function", target=_aten._assert_scalar.default):
        graph.erase_node(node)
