"""Tells whether two traced graphs compute the same, for all data and all weights.

They do if they are the same ops once those that do nothing are left out, such as a causal mask
for a single query. Graphs that agree for another reason count as different.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from diecast.exporter.bounds import CASTS, RESHAPES, Bounds, op_name
from diecast.exporter.draws import list_draws
from diecast.exporter.effects import EARLIER_CALL
from diecast.exporter.hook_nodes import find_hooks
from diecast.exporter.nodes import schema_arguments

Substitution = Mapping[sympy.Symbol, sympy.Expr]

# These change nothing if they leave the shape and the dtype as they are.
_SHAPING = {"slice", "narrow", "select", "expand", "expand_as", "repeat", *CASTS}
_TRANSPOSES = {"transpose", "permute", "t", "numpy_T"}


@dataclass(frozen=True)
class _Term:
    """Tensors with one number have the same elements in row-major order."""

    number: int
    shape: tuple[sympy.Expr, ...] = ()
    dtype: torch.dtype | None = None

    @property
    def long_axes(self) -> list[sympy.Expr]:
        return [size for size in self.shape if size != 1]


def _number_draws(draws: list[Node]) -> dict[Node, int]:
    """Two draws differ although their operands are equal, as do those of two calls."""
    own = [node for node in draws if not node.meta.get("custom", {}).get(EARLIER_CALL)]
    return dict.fromkeys(draws, -1) | {node: i for i, node in enumerate(own)}


class _Terms:
    def __init__(
        self,
        program: ExportedProgram,
        sizes: Substitution,
        numbers: dict[Hashable, int],
        off: Collection[Node] = (),
        sees_detach: bool = False,
    ) -> None:
        """The dropouts among `off` count as turned off."""
        self._off, self._sees_detach = off, sees_detach
        self._draws = _number_draws([x for x in list_draws(program) if x not in off])
        self._numbers, self._bounds = numbers, Bounds(program, sizes)
        self._terms: dict[Node, Any] = {}
        placeholders = program.graph.find_nodes(op="placeholder")
        inputs = 0
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            inputs += spec.kind == InputKind.USER_INPUT
            name: Hashable = spec.target or inputs
            if "lifted_tensor_" in str(name):
                name = repr(program.constants[str(name)].tolist())
            self._terms[node] = self._make(node, ("argument", name))
        for node in program.graph.nodes:
            if node.op == "call_function":
                self._terms[node] = self._describe(node)
        checks = [node.args[0] for node in program.graph.nodes if op_name(node) == "_assert_async"]
        self.checks = set(self._look_up(checks))
        hooks = [hook.results for hook in find_hooks(program.graph)]
        self.outputs = self._look_up([program.graph.output_node().args[0], hooks])

    def _make(self, node: Node, key: Hashable) -> Any:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return self._bounds.number(value)
        if not isinstance(value, torch.Tensor):
            return _Term(self._numbers.setdefault(key, len(self._numbers)))
        number = self._numbers.setdefault((key, value.dtype), len(self._numbers))
        return _Term(number, self._bounds.shape(node), value.dtype)

    def _look_up(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return tuple(map(self._look_up, argument))
        return self._terms[argument] if isinstance(argument, Node) else argument

    def _describe(self, node: Node) -> Any:
        name = op_name(node)
        if not name or not isinstance(node.meta.get("val"), torch.Tensor):
            given = self._look_up([node.args, [*node.kwargs.items()]])
            return self._make(node, (node.target, given))
        if (value := self._bounds.uniform(node)) is not None:
            return self._make(node, ("full", value))
        arguments = schema_arguments(node)
        if name == "scaled_dot_product_attention":
            self._drop_idle_masks(arguments)
            arguments[4] = 0 if node in self._off else arguments[4]
        operands = self._look_up(arguments)
        if name in _SHAPING - {"slice", "narrow", "select"}:
            name, operands = "cast" if name in CASTS else name.removesuffix("_as"), operands[:1]
        term = self._make(node, (name, operands, self._bounds.shape(node), self._draws.get(node)))
        source = self._look_up(self._find_unchanged(node, arguments, term))
        if not isinstance(source, _Term) or source.dtype != term.dtype:
            return term
        keeps_order = op_name(node) in RESHAPES or source.long_axes == term.long_axes
        return replace(source, shape=term.shape) if keeps_order else term

    def _find_unchanged(self, node: Node, arguments: list[Any], term: _Term) -> Any:
        """The operand that `node` passes on, unless it broadcasts, cuts or casts it."""
        name, uniform = op_name(node), self._bounds.uniform
        if name == "detach" and self._sees_detach:
            return None
        if name in RESHAPES or name in _SHAPING:
            return arguments[0]
        if name == "copy":
            return arguments[1]
        if name in _TRANSPOSES:
            distinct = len(set(term.long_axes)) == len(term.long_axes)
            return arguments[0] if distinct else None
        if name in ("add", "sub", "masked_fill") and uniform(arguments[1]) == 0:
            return arguments[0]
        if name in ("mul", "div") and uniform(arguments[1]) == 1 and len(arguments) == 2:
            return arguments[0]
        if name == "dropout" and node not in self._draws:
            return arguments[0]
        if name == "mul" and self._is_idle_factor(arguments[1]):
            return arguments[0]
        if name == "where" and (condition := uniform(arguments[0])) is not None:
            return arguments[1 if condition else 2]
        return None

    def _is_idle_factor(self, factor: Any) -> bool:
        """A dropout of channels multiplies by a dropout of ones."""
        return (
            factor in self._off
            and op_name(factor) == "dropout"
            and self._bounds.uniform(factor.args[0]) == 1
        )

    def _drop_idle_masks(self, arguments: list[Any]) -> None:
        _, key, _, mask, _, causal, *_ = arguments
        if mask is not None:
            shows_all = int(mask.meta["val"].dtype == torch.bool)
            arguments[3] = None if self._bounds.uniform(mask) == shows_all else mask
        arguments[5] = causal and self._terms[key].shape[-2] != 1


def compute_the_same(
    first: ExportedProgram,
    first_sizes: Substitution,
    second: ExportedProgram,
    second_sizes: Substitution,
    with_checks: bool = True,
) -> bool:
    """The substitutions bring the symbols of both programs to common terms."""
    if first.call_spec.out_spec != second.call_spec.out_spec:
        return False
    numbers: dict[Hashable, int] = {}
    try:
        one, other = _Terms(first, first_sizes, numbers), _Terms(second, second_sizes, numbers)
        return one.outputs == other.outputs and (one.checks == other.checks or not with_checks)
    except ZeroDivisionError:
        return False


def train_the_same(
    first: ExportedProgram, off: Collection[Node], second: ExportedProgram, sizes: Substitution
) -> bool:
    """Whether results and gradients agree, once the first program's dropouts in `off` are off.

    `sizes` spells the second's symbols in those of the first.
    """
    numbers: dict[Hashable, int] = {}
    one = _Terms(first, {}, numbers, off, sees_detach=True)
    other = _Terms(second, sizes, numbers, sees_detach=True)
    is_alike = first.call_spec.out_spec == second.call_spec.out_spec
    return is_alike and (one.outputs, one.checks) == (other.outputs, other.checks)
