"""Rewrites a graph's complex tensors, as in some forms of RoPE, into real and imaginary parts."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.ops.registry import aten_ops
from diecast.exporter.origin import Origin
from diecast.exporter.splicing import replace_node, splice


class _Parts(NamedTuple):
    real: Any
    imag: Any


def _from_pairs(x: torch.Tensor) -> _Parts:
    return _Parts(*(part.squeeze(-1) for part in torch.split(x, 1, -1)))


def _promote(x: Any, dtype: torch.dtype) -> _Parts:
    """Any operand as a complex one whose parts have `dtype`."""
    if not isinstance(x, _Parts):
        x = _Parts(x.real, x.imag) if isinstance(x, complex) else _Parts(x, 0.0)
    return _Parts(*(part.to(dtype) if torch.is_tensor(part) else part for part in x))


def _multiply(x: _Parts, y: _Parts) -> _Parts:
    return _Parts(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def _add(sign: int, x: _Parts, y: _Parts, alpha: Any = 1) -> _Parts:
    y = y if alpha == 1 else _multiply(y, _Parts(alpha.real, alpha.imag))
    return _Parts(x.real + sign * y.real, x.imag + sign * y.imag)


def _polar(length: torch.Tensor, angle: torch.Tensor) -> _Parts:
    return _Parts(length * angle.cos(), length * angle.sin())


def _table(rules: dict[str, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    return {op: rule for names, rule in rules.items() for op in aten_ops(names)}


_CONVERSIONS = _table(
    {
        "view_as_complex": _from_pairs,
        "view_as_real": lambda x: torch.stack(x, -1),
        "complex": _Parts,
        "polar": _polar,
    }
)
# These get their operands promoted to the result's dtype.
_ARITHMETIC = _table(
    {
        "mul.Tensor mul.Scalar": _multiply,
        "add.Tensor add.Scalar": functools.partial(_add, 1),
        "sub.Tensor sub.Scalar": functools.partial(_add, -1),
        "neg": lambda x: _Parts(-x.real, -x.imag),
        "_conj _conj_physical": lambda x: _Parts(x.real, -x.imag),
    }
)
_CASTS = aten_ops("_to_copy to.dtype to.dtype_layout to.device type_as")
# These do to each part what they do to the whole.
_MOVES = aten_ops(
    "clone contiguous alias detach view reshape _unsafe_view flatten.using_ints unflatten.int "
    "squeeze squeeze.dim squeeze.dims unsqueeze expand permute transpose.int t repeat flip "
    "slice.Tensor select.int split.Tensor split_with_sizes chunk index.Tensor index_select "
    "gather"
)
# These move the elements of several tensors, which must all be complex.
_JOINS = aten_ops("cat select_scatter slice_scatter copy")
_SIZES = aten_ops("sym_size.int sym_numel")


def _is_parts(x: Any) -> bool:
    return isinstance(x, _Parts)


def _is_complex(node: Node) -> bool:
    examples = pytree.tree_leaves(node.meta.get("val"))
    return any(torch.is_tensor(x) and x.is_complex() for x in examples)


def _move(op: Any, args: Any, kwargs: Any) -> Any:
    def on_part(part: int) -> Any:
        given = pytree.tree_map_only(_Parts, lambda x: x[part], (args, kwargs), _is_parts)
        return op(*given[0], **given[1])

    return pytree.tree_map(_Parts, on_part(0), on_part(1))


def _compute(node: Node, args: Any, kwargs: Any) -> Any:
    if node.target in _MOVES or node.target in _JOINS:
        return _move(node.target, args, kwargs)
    result = node.meta["val"]
    if node.target in _CONVERSIONS:
        found = _CONVERSIONS[node.target](*args)
    elif node.target in _CASTS:
        found = _promote(args[0], result.dtype.to_real())
    else:
        operands = (_promote(x, result.dtype.to_real()) for x in args[:2])
        found = _ARITHMETIC[node.target](*operands, *args[2:], **kwargs)
    if not _is_parts(found):
        return found
    tensors = (x if torch.is_tensor(x) else torch.full_like(found.real, x) for x in found)
    return _Parts(*(x.expand(result.shape) for x in tensors))


def is_rewritable(node: Node) -> bool:
    """Whether `split_complex` takes this op, which has no lowering, as it is."""
    return _has_rule(node) and (_is_complex(node) or node.target in _CONVERSIONS)


def _has_rule(node: Node) -> bool:
    if node.target in _JOINS:
        return all(_is_complex(x) for x in node.all_input_nodes if torch.is_tensor(x.meta["val"]))
    if node.target in _CASTS:
        return _is_complex(node)
    return node.target in _CONVERSIONS or node.target in _ARITHMETIC or node.target in _MOVES


def split_complex(program: ExportedProgram, root: str) -> None:
    """A complex buffer or attribute becomes a real one with a last axis of 2."""
    graph, signature = program.graph, program.graph_signature
    held = {**signature.inputs_to_buffers, **signature.inputs_to_lifted_tensor_constants}
    buffers = {node for node, name in held.items() if "lifted_tensor_" not in name}
    # The imaginary part of a conjugate is traced as a view that negates.
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._neg_view.default):
        node.target = torch.ops.aten.neg.default
    parts: dict[Node, Any] = {}
    for node in [*graph.nodes]:
        if not _is_complex(node) and parts.keys().isdisjoint(node.all_input_nodes):
            continue
        if node.op == "output":
            source = next(x for x in node.all_input_nodes if x in parts)
            raise ExportError(
                f"{source.target} in {Origin.of(source, root).describe()} gives a complex "
                "tensor, which is not supported as a result; return torch.view_as_real of it"
            )
        if node.op == "placeholder":
            if node.name not in buffers:
                raise ExportError(
                    f"expected complex numbers only in buffers, found {node.meta['val'].dtype} in "
                    f"'{node.name}'; give torch.view_as_real of it, and call view_as_complex"
                )
            node.meta["val"] = torch.view_as_real(node.meta["val"].resolve_conj())
            start = next(other for other in graph.nodes if other.op != "placeholder")
            parts[node] = splice(start, _from_pairs, node)
            continue
        args, kwargs = pytree.tree_map(
            lambda x: parts.get(x, x) if isinstance(x, Node) else x,
            (tuple(node.args), dict(node.kwargs)),
        )
        if node.target is operator.getitem:
            parts[node] = args[0][args[1]]
        elif node.target is torch.ops.aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target in _SIZES:
            node.args = (args[0].real, *args[1:])
        elif not _has_rule(node):
            place = Origin.of(node, root).describe()
            raise ExportError(f"{node.target} in {place} is not supported for complex numbers")
        elif _is_complex(node):
            parts[node] = splice(node, functools.partial(_compute, node), args, kwargs)
        else:
            replace_node(node, splice(node, functools.partial(_compute, node), args, kwargs))
    for node in reversed(parts):
        if node.op != "placeholder":
            graph.erase_node(node)
