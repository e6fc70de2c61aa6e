"""Records what a trace decides about dynamic sizes, and keeps apart what only concerns strides.

PyTorch's own list of guards serves neither way. It lacks every test that it can answer by
assuming a size of at least 2, and it has those that only chose a layout in memory, which tensors
here do not have.
"""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import sym_node, symbolic_shapes

from diecast.exporter.libraries import branches_agree
from diecast.exporter.origin import is_model_code

_MESSENGERS = {torch.__file__, sym_node.__file__, symbolic_shapes.__file__}
# What lies between a model's call of `min` or `max` and the sizes that it compares.
_PASSING_EXTREMES = {"_tensor_min_max", "handle_torch_function", "__torch_function__"}
_LAYOUT_FUNCTIONS = re.compile(
    r"contiguous|stride|dense|channels_last|storage|should_swap|cache_entry|broadcast_in_dim"
    r"|^(ge|__lt__|__new__|__torch_dispatch__|should_fold)$"
)
# In C++, these ask whether a result can share its operand's memory.
_LAYOUT_OPS = re.compile(
    r"view|reshape|flatten|ravel|contiguous|clone|strided|linear|matmul|einsum|tensordot|_like"
)
_SLICING = {"_compute_slice_index", "slice_forward"}
_BROADCASTING = {"infer_size", "_broadcast_shapes", "should_expand"}
_FOLDING: dict[str, Callable[..., Any]] = {
    **{name: getattr(sympy, name.title()) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "sym_min": sympy.Min,
    "sym_max": sympy.Max,
}


def _find_asker() -> tuple[FrameType, list[FrameType]]:
    """The frame that asks about a size, and those that passed its question on."""
    frame: Any = sys._getframe(2)
    between = []
    is_extreme = False
    while frame.f_code.co_filename in _MESSENGERS or (
        is_extreme and frame.f_code.co_name in _PASSING_EXTREMES
    ):
        is_extreme |= any(frame.f_code is f.__code__ for f in (torch.sym_min, torch.sym_max))
        between.append(frame)
        frame = frame.f_back
    return frame, between


def _is_native(between: list[FrameType]) -> bool:
    """C++ calls the methods of a SymNode, where Python code has a SymInt or a SymBool."""
    return not between or between[-1].f_code.co_filename == sym_node.__file__


def _is_check(between: list[FrameType]) -> bool:
    """Whether the other answer would be an error, as with `torch._check`."""
    return any(frame.f_code.co_name == "expect_true" for frame in between)


def _is_models(frame: FrameType, between: list[FrameType]) -> bool:
    # PyTorch generates a function named _ that checks a program's inputs.
    code = frame.f_code
    return is_model_code(code.co_filename) and code.co_name != "_" and not _is_native(between)


def _chooses_formula(frame: FrameType, between: list[FrameType], condition: sympy.Basic) -> bool:
    """Whether a rule picks its arithmetic, as interpolation does for a result of one pixel."""
    if frame.f_code.co_name in _SLICING:
        return True
    is_branch = bool(between) and between[-1].f_code.co_name == "__bool__"
    is_rule = frame.f_globals.get("__name__", "").endswith(".decompositions")
    return is_branch and is_rule and not isinstance(condition, sympy.Ne)


def _chooses_layout(frame: FrameType, between: list[FrameType]) -> bool:
    if _LAYOUT_FUNCTIONS.search(frame.f_code.co_name):
        return True
    if not _is_native(between):
        return False
    running = frame.f_locals.get("func") or frame.f_locals.get("self")
    name = getattr(running, "__name__", frame.f_code.co_name)
    return bool(_LAYOUT_OPS.search(name))


def _takes_general_path(condition: sympy.Basic) -> bool:
    """Whether an op found that a shortcut, as for a size of 1 or for equal sizes, is not open."""
    if isinstance(condition, sympy.StrictGreaterThan | sympy.StrictLessThan):
        return condition.lts in (0, 1)
    if isinstance(condition, sympy.GreaterThan | sympy.LessThan):
        return condition.lts in (1, 2)
    return isinstance(condition, sympy.Ne)


def _as_condition(expression: sympy.Basic, answer: Any) -> sympy.Basic:
    if isinstance(expression, sympy.Expr):
        return sympy.Eq(expression, answer)
    return expression if answer else sympy.Not(expression)


@dataclass
class Decisions:
    """The conditions on sizes that are not among the guards of the trace's ShapeEnv."""

    broadcasts_ones: bool = False
    """Whether a computed size that is 1 in the example is broadcast, and so has to stay 1."""
    met_one: bool = False
    """Whether there was such a size."""
    branches: dict[sympy.Basic, None] = field(default_factory=dict)
    """Under these the model's own code takes the path that was traced."""
    requirements: dict[sympy.Basic, None] = field(default_factory=dict)
    """Under these its ops are valid, and have the shapes that were traced."""
    nonzero: dict[sympy.Expr, None] = field(default_factory=dict)
    """The model would take another path if one of these were 0."""
    _in_layout: bool = False

    @contextlib.contextmanager
    def choosing_layout(self) -> Iterator[None]:
        """Answers every question, even a check, from the example alone."""
        with mock.patch.object(self, "_in_layout", True):
            yield

    def _evaluator(self, evaluate: Callable[..., Any]) -> Callable[..., Any]:
        def recording(environment: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
            if node.hint is None or not node.expr.free_symbols:
                return evaluate(environment, node, *args, **kwargs)
            answer = sympy.sympify(node.hint)
            if self._in_layout:
                return answer
            frame, between = _find_asker()
            condition, record = _as_condition(node.expr, answer), None
            if _is_models(frame, between):
                if not branches_agree(frame, condition):
                    record = self.branches
            elif _is_check(between) or _chooses_formula(frame, between, condition):
                record = self.requirements
            elif node.is_bool():
                if _takes_general_path(condition) or _chooses_layout(frame, between):
                    return answer
                is_one = isinstance(condition, sympy.Eq) and condition.rhs == 1
                if is_one and frame.f_code.co_name in _BROADCASTING and not self.broadcasts_ones:
                    self.met_one = True
                    return ~answer
            count = len(environment.guards)
            answer = evaluate(environment, node, *args, **kwargs)
            if record is not None and len(environment.guards) == count:
                record[condition] = None
            return answer

        return recording

    def _comparer(self, method: Callable[..., Any], build: Callable[..., Any]) -> Any:
        """To sympy every size is positive, so `n > 0` and `max(n, 1)` never become questions."""

        def recording(left: Any, right: Any) -> Any:
            result = method(left, right)
            if result.expr.is_Relational or not _is_models(*_find_asker()):
                return result
            symbols = left.expr.free_symbols | right.expr.free_symbols
            for group in [*({symbol} for symbol in symbols), symbols] if symbols else []:
                zeros = dict.fromkeys(group, sympy.S.Zero)
                with contextlib.suppress(ZeroDivisionError):
                    found = build(left.expr.xreplace(zeros), right.expr.xreplace(zeros))
                    if found != result.expr.xreplace(zeros):
                        self.nonzero[sympy.Add(*group)] = None
            return result

        return recording

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        environment, node = symbolic_shapes.ShapeEnv, sym_node.SymNode
        methods = {name: self._comparer(getattr(node, name), f) for name, f in _FOLDING.items()}
        evaluator = self._evaluator(environment.evaluate_sym_node)
        with (
            mock.patch.object(environment, "evaluate_sym_node", evaluator),
            mock.patch.multiple(node, **methods),
        ):
            yield
