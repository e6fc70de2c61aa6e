"""Finds the range of a traced tensor that is made from sizes and constants, as masks are."""

import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from diecast.exporter.nodes import schema_arguments
from diecast.exporter.sizes import plain

_Range = tuple[Any, Any]

RESHAPES = {
    *("clone", "contiguous", "alias", "detach", "lift_fresh_copy", "view", "view_as", "reshape"),
    *("reshape_as", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze"),
}
CASTS = {"to", "_to_copy", "type_as"}
_MOVES = {*RESHAPES, "expand", "expand_as", "slice", "select", "transpose", "permute", "repeat"}
_MASKING = {*_MOVES, *CASTS, "eq", "ne", "logical_not", "bitwise_not"}
# For each comparison, whether it is strict and whether its operands are the other way round.
_ORDERS = {"lt": (1, False), "le": (0, False), "gt": (1, True), "ge": (0, True)}
_LOGIC = {
    "eq": operator.eq,
    "ne": operator.ne,
    **dict.fromkeys(("__and__", "logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("__or__", "logical_or", "bitwise_or"), operator.or_),
}
_TRUE, _FALSE = (sympy.S.One, sympy.S.One), (sympy.S.Zero, sympy.S.Zero)


def op_name(node: Node) -> str:
    """Such as "add" for aten.add.Tensor, and empty for what is not an op."""
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


def _at_least(a: Any, b: Any) -> bool:
    return bool(sympy.expand(a - b).is_nonnegative)


class Bounds:
    """Booleans count as 0 and 1. Sizes are seen through a substitution."""

    def __init__(self, program: ExportedProgram, sizes: Mapping[sympy.Symbol, sympy.Expr]) -> None:
        self._sizes = sizes
        self._ranges: dict[Node, _Range | None] = {}
        tensors = {**program.state_dict, **program.constants}
        signature = program.graph_signature
        names = {**signature.inputs_to_buffers, **signature.inputs_to_lifted_tensor_constants}
        self._buffers: dict[str, Any] = {node: tensors[name] for node, name in names.items()}
        self._values: dict[Node, Any] = {}
        for node in program.graph.nodes:
            if op_name(node) and isinstance(node.meta.get("val"), torch.Tensor):
                self._ranges[node] = self._derive(node, op_name(node), *schema_arguments(node))

    def number(self, value: Any) -> Any:
        value = sympy.sympify(plain(value)).xreplace(self._sizes)
        return plain(sympy.expand(value))

    def shape(self, node: Node) -> tuple[Any, ...]:
        return tuple(n if isinstance(n, int) else self.number(n) for n in node.meta["val"].shape)

    def uniform(self, x: Any) -> Any:
        """The value of every element of a node or a number, or None."""
        found = self._range(x)
        return plain(found[0]) if found and found[0] == found[1] else None

    def _range(self, x: Any) -> _Range | None:
        if x in self._ranges:
            return self._ranges[x]
        value = x.meta.get("val") if isinstance(x, Node) else x
        if not isinstance(value, int | float | torch.SymInt) or value != value:
            return None
        value = sympy.sympify(self.number(int(value) if isinstance(value, bool) else value))
        value = sympy.Integer(int(value)) if value.is_zero or value == 1.0 else value
        return value, value

    def _derive(self, node: Node, name: str, *arguments: Any) -> _Range | None:
        dtype = node.meta["val"].dtype
        kind = name.removeprefix("new_").removesuffix("_like")
        if kind in ("ones", "zeros"):
            return _TRUE if kind == "ones" else _FALSE
        if kind == "full" or name == "scalar_tensor":
            found = self._range(arguments[{"new_full": 2, "scalar_tensor": 0}.get(name, 1)])
            return found if dtype != torch.bool or found in (_TRUE, _FALSE) else None
        if name == "arange" and node.target is not torch.ops.aten.arange.start_step:
            has_start = node.target is torch.ops.aten.arange.start
            start = self.uniform(arguments[0]) if has_start else 0
            if start is None or dtype != torch.int64:
                return None
            return sympy.sympify(start), sympy.sympify(start + self.shape(node)[0] - 1)
        if name == "cat":
            parts = {self._range(x) for x in arguments[0] if 0 not in self.shape(x)}
            return parts.pop() if len(parts) == 1 and parts <= {_TRUE, _FALSE} else None
        if name in ("triu", "tril"):
            return self._triangle(node, name, *arguments)
        found = self._compute(name, dtype, *(self._range(x) for x in arguments[:3] if _is_flat(x)))
        return found or (self._evaluate_mask(node) if dtype == torch.bool else None)

    def _triangle(self, node: Node, name: str, x: Node, diagonal: Any) -> _Range | None:
        rows, columns = self.shape(node)[-2:]
        low, high, diagonal = 1 - rows, columns - 1, self.uniform(diagonal)
        if name == "tril":
            low, high, diagonal = -high, -low, -diagonal
        if _at_least(diagonal, high + 1):
            return _FALSE
        return self._range(x) if _at_least(low, diagonal) else None

    @staticmethod
    def _compute(name: str, dtype: torch.dtype, *operands: _Range | None) -> _Range | None:
        a, b, c = (*operands, None, None, None)[:3]
        if name == "where" and a in (_TRUE, _FALSE):
            a, name = b if a == _TRUE else c, "to"
        if name == "masked_fill" and b in (_TRUE, _FALSE):
            a, name = c if b == _TRUE else a, "to"
        if not a:
            return None
        if name in _MOVES or (name in CASTS and a in (_TRUE, _FALSE)):
            return a
        if dtype == torch.bool and name in ("logical_not", "bitwise_not"):
            return {_TRUE: _FALSE, _FALSE: _TRUE}.get(a)
        if not b or not all(bound.is_integer for bound in (*a, *b)):
            return None
        if name in ("add", "sub") and c == _TRUE and dtype == torch.int64:
            return (a[0] + b[0], a[1] + b[1]) if name == "add" else (a[0] - b[1], a[1] - b[0])
        if name in _ORDERS:
            gap, is_reversed = _ORDERS[name]
            a, b = (b, a) if is_reversed else (a, b)
            if _at_least(b[0], a[1] + gap):
                return _TRUE
            return _FALSE if _at_least(a[0], b[1] + 1 - gap) else None
        if name in _LOGIC and {a, b} <= {_TRUE, _FALSE}:
            return _TRUE if _LOGIC[name](a == _TRUE, b == _TRUE) else _FALSE
        return None

    def _evaluate_mask(self, node: Node) -> _Range | None:
        """Reads a mask that is cut from a buffer, as in `self.tril[:n, :n] == 0`."""
        mask = self._evaluate(node)
        if mask is None or mask.any() != mask.all():
            return None
        return _TRUE if mask.all() else _FALSE

    def _evaluate(self, node: Node) -> Any:
        """The value of a node that has a static shape and comes from buffers alone, or None."""
        if node in self._values:
            return self._values[node]
        value, name = None, op_name(node)
        if isinstance(node.meta.get("val"), torch.SymInt):
            value = self.number(node.meta["val"])
            value = value if isinstance(value, int) else None
        elif node.name in self._buffers:
            # The stand-in for a meta tensor has one element, and no values.
            buffer = self._buffers[node.name]
            value = buffer if buffer.dim() and all(buffer.stride()) else None
        elif name in _MASKING and all(self._evaluate(x) is not None for x in node.all_input_nodes):
            op: Any = node.target
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._evaluate)
            value = op(*args, **kwargs)
        self._values[node] = value
        return value


def _is_flat(argument: Any) -> bool:
    return not isinstance(argument, list | tuple)
