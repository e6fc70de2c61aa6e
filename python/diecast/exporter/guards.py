"""Reads the inputs' dynamic sizes, and asserts what tracing assumed about them."""

from collections.abc import Sequence

import sympy
from torch.export import ExportedProgram

from diecast.exporter.assumptions import Assumptions
from diecast.exporter.builder import Builder
from diecast.exporter.scalar import Scalar
from diecast.exporter.spelling import INDEX
from diecast.exporter.tensor import Tensor

_OTHER_PATH = "takes another path otherwise; export it again with that size, as a fixed one"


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

    def require(holds: Scalar, text: str) -> None:
        b.check(holds, f"the model was exported for {text}")

    assumptions = Assumptions.of(program)
    for condition in filter(b.sizes.knows, dict.fromkeys(assumptions.conditions)):
        require(b.sizes.value(condition), _spell(condition.xreplace(labels)))
    for branch in filter(b.sizes.knows, assumptions.branches):
        either = sympy.Or(branch, *filter(b.sizes.knows, assumptions.exceptions))
        if either != sympy.true:
            require(b.sizes.value(either), f"{_spell(branch.xreplace(labels))}, and {_OTHER_PATH}")
    for condition in filter(b.sizes.knows, assumptions.sharing):
        require(
            b.sizes.value(condition),
            f"other sizes: whether {assumptions.sharing[condition]} copies depends on them, and "
            "its operand or its result is then changed in place; change a clone instead",
        )
    for size in filter(b.sizes.knows, dict.fromkeys(assumptions.nonzero)):
        holds = b.sizes.value(size).ne(b.sizes.value(0))
        require(holds, f"{size.xreplace(labels)} > 0, and {_OTHER_PATH}")
