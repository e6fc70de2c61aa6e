"""Finds the sizes at which a change in place would reach other tensors than in the example.

`reshape` and `contiguous` copy their operand only if its strides leave no choice, and an axis of
size 1 has any stride. A graph fixes the example's choice, which shows if one of the two tensors is
then changed and the other is read.
"""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from diecast.exporter.bounds import op_name
from diecast.exporter.nodes import schema_arguments
from diecast.exporter.sizes import plain

_MAY_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)


def _source(node: Node) -> Node | None:
    """The operand whose memory the result of `node` may share."""
    source = node.args[0] if node.args else None
    if not isinstance(source, Node):
        return None
    if node.target is operator.getitem:
        return source if _source(source) else None
    target: Any = node.target
    if not (op_name(node) and target._schema.returns and target._schema.returns[0].alias_info):
        return None
    before, after = source.meta.get("val"), node.meta.get("val")
    are_tensors = isinstance(before, torch.Tensor) and isinstance(after, torch.Tensor)
    return None if are_tensors and before.dtype != after.dtype else source  # type: ignore[union-attr]


def _written(node: Node) -> Iterator[Node]:
    target: Any = node.target
    for position, argument in enumerate(target._schema.arguments if op_name(node) else ()):
        is_written = argument.alias_info and argument.alias_info.is_write
        if is_written and isinstance(given := schema_arguments(node)[position], Node):
            yield given


def _views(base: Node) -> set[Node]:
    found = [base]
    for node in found:
        found += [user for user in node.users if _source(user) is node]
    return set(found)


def _shows(node: Node, writes: list[tuple[Node, Node]]) -> bool:
    """Whether the result of `node` is changed and its operand then read, or vice versa."""
    if not (later := [(write, x) for write, x in writes if write > node]):
        return False
    base = node
    while source := _source(base):
        base = source
    results = _views(node)
    operands = _views(base) - results
    return any(
        x in changed and (other.op == "placeholder" or any(user >= write for user in other.users))
        for changed, others in ((results, operands), (operands, results))
        for write, x in later
        for other in others
    )


def _expressions(sizes: Any) -> list[sympy.Expr]:
    return [sympy.sympify(plain(size)) for size in sizes]


def _is_view(node: Node) -> sympy.Basic:
    """The condition under which `node` does not copy."""
    x = node.all_input_nodes[0].meta["val"]
    sizes, strides = _expressions(x.shape), _expressions(x.stride())
    if op_name(node) == "contiguous":
        axes = [*zip(sizes, strides, strict=True)]
        if node.kwargs.get("memory_format") in _CHANNELS_LAST:
            axes.append(axes.pop(1))
        dense = [sympy.Mul(*(size for size, _ in axes[i + 1 :])) for i in range(len(axes))]
        pairs = zip(axes, dense, strict=True)
        return sympy.And(*(sympy.Eq(n, 1) | sympy.Eq(stride, step) for (n, stride), step in pairs))
    shape = _expressions(node.meta["val"].shape)
    # Two axes with only ones between them must either stay apart or be dense in each other.
    return sympy.And(
        *(
            sympy.Or(
                *(sympy.Eq(sizes[k], 1) for k in (i, j)),
                *(sympy.Ne(size, 1) for size in sizes[i + 1 : j]),
                *(
                    sympy.Eq(sympy.Mul(*sizes[j:]), sympy.Mul(*shape[k:]))
                    for k in range(len(shape))
                ),
                sympy.Eq(strides[i], strides[j] * sizes[j]),
            )
            for i, j in itertools.combinations(range(len(sizes)), 2)
        )
    )


def find_sharing(graph: Graph, example: Any) -> Iterator[tuple[sympy.Basic, Node]]:
    """For each op whose choice shows, the condition under which it is as at the `example` sizes."""
    writes = [(node, x) for node in graph.nodes for x in _written(node)]
    for node in graph.nodes:
        if op_name(node) in _MAY_COPY and _shows(node, writes):
            condition = _is_view(node)
            yield (condition if condition.xreplace(example) == sympy.true else ~condition), node
