"""Reads the inputs' dynamic sizes, and asserts what tracing assumed about them."""

import traceback
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from diecast.exporter.builder import Builder
from diecast.exporter.origin import is_model_code
from diecast.exporter.scalar import Scalar
from diecast.exporter.spelling import INDEX
from diecast.exporter.tensor import Tensor


def _concerns_layout(guard: Any) -> bool:
    """Whether PyTorch needed the condition only to choose strides, which tensors here lack."""
    frame = guard.sloc.framework_loc
    if not isinstance(frame, traceback.FrameSummary) or is_model_code(frame.filename):
        return False
    return isinstance(guard.expr, sympy.Ne) or any(
        word in frame.name for word in ("contiguous", "strides", "dense")
    )


def _traced_conditions(program: ExportedProgram) -> list[sympy.Basic]:
    """The conditions on sizes under which the model takes the branches that were traced."""
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = (size for x in examples if isinstance(x, torch.Tensor) for size in x.shape)
    symbolic: Any = next((size for size in sizes if isinstance(size, torch.SymInt)), None)
    if symbolic is None:
        return []
    environment = symbolic.node.shape_env
    return [environment.replace(g.expr) for g in environment.guards if not _concerns_layout(g)]


def _spell(condition: sympy.Basic) -> str:
    if condition.is_Relational:
        return f"{condition.lhs} {condition.rel_op} {condition.rhs}"
    return str(condition)


def bind_sizes(b: Builder, program: ExportedProgram, inputs: Sequence[tuple[str, Tensor]]) -> None:
    labels: dict[sympy.Symbol, sympy.Symbol] = {}
    derived: list[tuple[str, sympy.Expr, Scalar]] = []
    for name, tensor in inputs:
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, int):
                continue
            text = f"tensor.dim {tensor.name}, {b.sizes.value(axis).name} : {tensor.type}"
            value, label = b.block.scalar(text, INDEX), f"{name}.shape[{axis}]"
            if size.is_Symbol and size not in labels:
                labels[size] = sympy.Symbol(label)
                b.sizes.bind(size, value)
            else:
                derived.append((label, size, value))

    for label, size, value in derived:
        b.check(value.eq(b.sizes.value(size)), f"expected {label} == {size.xreplace(labels)}")
    for condition in dict.fromkeys(_traced_conditions(program)):
        if condition.free_symbols and b.sizes.knows(condition):
            message = f"the model was exported for {_spell(condition.xreplace(labels))}"
            b.check(b.sizes.value(condition), message)
