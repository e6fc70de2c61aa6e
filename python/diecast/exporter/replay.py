"""Traces functions of PyTorch, and lowers the ops that they run."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental import _config as shape_config

from diecast.errors import ExportError
from diecast.exporter.assumptions import Assumptions, find_conditions, find_environment
from diecast.exporter.builder import Builder
from diecast.exporter.decisions import Decisions
from diecast.exporter.loops import convert
from diecast.exporter.nodes import looked_up
from diecast.exporter.ops import LOWERINGS
from diecast.exporter.ops.backward import BACKWARD_LOWERINGS
from diecast.exporter.ops.creation import constant
from diecast.exporter.ops.registry import aten_ops
from diecast.exporter.rules import all_rules
from diecast.exporter.shapes import general_shapes
from diecast.exporter.sizes import plain
from diecast.exporter.sums import Part
from diecast.exporter.tape import Slot, Step, Tape, leaves, record, replaced
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import reshape

Value = Tensor | Part
"""A tensor may be narrower than its slot, since gradients are traced in fp32."""

_LIKE_THE_EXAMPLE = (
    "sizes for which PyTorch takes the example's formula (export a larger example, or this size)"
)
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PRODUCTS = frozenset(aten_ops("mm bmm mv dot addmm baddbmm"))
_READS_NARROW = frozenset(aten_ops("_unsafe_view sum sum.dim_IntList mean mean.dim var.correction"))


def bound(step: Step, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with the step's arguments, as a function of the tensors among them."""

    def call(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        args, kwargs = replaced((step.args, step.kwargs), Slot, lambda _: next(given))
        args, kwargs = replaced((args, kwargs), torch.device, lambda _: torch.device("cpu"))
        return function(*args, **kwargs)

    return call


def _identity(tree: Any) -> Hashable:
    """Equal for arguments that give one trace. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(tree, list | tuple):
        return tuple(map(_identity, tree))
    if isinstance(tree, dict):
        return _identity([*tree.items()])
    if isinstance(tree, Slot):
        return tree.spec, tree.by_columns
    return plain(tree) if isinstance(tree, _NUMBERS) else repr(tree)


class Replayer:
    """Writes into one function, for the ops of one program."""

    def __init__(self, b: Builder, program: ExportedProgram) -> None:
        self._b, self._environment = b, find_environment(program)
        self._mode = FakeTensorMode(shape_env=self._environment, allow_non_fake_inputs=True)
        # Whole tapes are kept here. PyTorch's cache of single ops would only double their cost.
        self._mode.cache_enabled = False
        self._checked = set(Assumptions.of(program).conditions)
        self._tapes: dict[Hashable, Tape] = {}

    @contextlib.contextmanager
    def _checking_sizes(self) -> Iterator[None]:
        """Has a run check whatever a trace assumes about dynamic sizes."""
        if self._environment is None:
            yield
            return
        decisions = Decisions(broadcasts_ones=True)
        try:
            # This keeps PyTorch from taking a shortcut that only the example's sizes allow.
            oblivious = shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
            with oblivious, decisions.recording(), general_shapes(decisions):
                yield
        finally:
            for condition in find_conditions(self._environment, decisions):
                if condition not in self._checked and self._b.sizes.knows(condition):
                    self._checked.add(condition)
                    holds = self._b.sizes.value(condition)
                    self._b.require(holds, _LIKE_THE_EXAMPLE)

    def trace(
        self, purpose: Hashable, step: Step, function: Callable[..., Any], inputs: Sequence[Slot]
    ) -> Tape:
        """The tape of a function that depends only on `purpose` and the step's arguments."""
        key = purpose, step.op, _identity((step.args, step.kwargs, inputs))
        if key not in self._tapes:
            fresh = [Slot(x.sizes, x.dtype, x.by_columns) for x in inputs]
            try:
                with self._checking_sizes():
                    self._tapes[key] = record(self._mode, function, fresh)
            except ExportError:
                raise
            except Exception as error:
                cause = str(error).strip().split("\n")[0]
                raise ExportError(f"PyTorch can't trace it: {cause}") from error
        return self._tapes[key]

    def replay(self, tape: Tape, wanted: Any, known: Mapping[Slot, Value]) -> Any:
        """The values of the slots in `wanted`. Only the steps that they need are lowered."""
        values = dict(known)

        def value_of(slot: Slot) -> Value:
            if slot not in values:
                source = tape.sources[slot]
                if isinstance(source, Step):
                    operands = [dense_value_of(x) for x in source.operands]
                    values[slot] = self._lower(source, operands, slot)
                else:
                    values[slot] = constant(self._b, source)
            return values[slot]

        def dense_value_of(slot: Slot) -> Tensor:
            return self._written_out(value_of(slot), slot)

        return replaced(wanted, Slot, value_of)

    def _written_out(self, value: Value, slot: Slot) -> Tensor:
        return value.added_to(self._b, None, slot.spec) if isinstance(value, Part) else value

    def _lower(self, step: Step, operands: Sequence[Tensor], wanted: Slot) -> Value:
        b, spec, position = self._b, wanted.spec, leaves(step.result).index(wanted)
        if not all(isinstance(n, int) or b.sizes.knows(n) for n in spec.shape):
            raise ExportError(f"it needs {step.op}, whose shape depends on tensor data")
        if spec.is_empty:
            return b.empty(spec.shape, spec.dtype)
        out = replaced(step.result, Slot, lambda slot: slot.spec)
        for table in (BACKWARD_LOWERINGS, LOWERINGS):
            if step.op in table:
                given = self._as_read(step, operands) if table is LOWERINGS else operands
                values = dict(zip(step.operands, given, strict=True))
                arguments = replaced(replaced(step.arguments, _NUMBERS, plain), Slot, values.get)
                found: list[Value] = leaves(table[step.op](b, out, *arguments), Value)
                # A lowering may decline, or leave out the results that only autograd reads.
                if position < len(found):
                    return found[position]
        return self._decomposed(step, operands, wanted)

    def _as_read(self, step: Step, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """Widens the operands to their slots, unless the op's lowering does that as it reads."""
        op = step.op
        if op.is_view or torch.Tag.pointwise in op.tags or op in _READS_NARROW:
            return operands
        if op in _PRODUCTS and operands[-1].dtype == operands[-2].dtype:
            return operands
        pairs = zip(operands, step.operands, strict=True)
        return [convert(self._b, x, slot.dtype) for x, slot in pairs]

    def _decomposed(self, step: Step, operands: Sequence[Tensor], wanted: Slot) -> Value:
        if (rule := all_rules().get(step.op)) is None:
            raise ExportError(f"it needs {step.op}, which is not supported")
        tape = self.trace("decomposition", step, bound(step, rule), step.operands)
        again = (x for x in tape.sources.values() if isinstance(x, Step) and x.op is step.op)
        repeats = (_identity((x.args, x.kwargs)) for x in again)
        if tape.result is NotImplemented or _identity((step.args, step.kwargs)) in repeats:
            raise ExportError(f"it needs {step.op}, which is not supported")
        found = tape.result
        if isinstance(found, list | tuple):
            found = found[step.result.index(wanted)]
        value: Value = self.replay(tape, found, dict(zip(tape.inputs, operands, strict=True)))
        return value

    def decompose(self, node: torch.fx.Node, values: Mapping[str, Any]) -> Any:
        """Lowers a node through PyTorch's rule for its op."""
        step = Step.of(node)
        operands = leaves(looked_up((node.args, node.kwargs), values), Tensor)

        def lower(slot: Slot) -> Tensor:
            value = self._written_out(self._decomposed(step, operands, slot), slot)
            return reshape(self._b, convert(self._b, value, slot.dtype), slot.spec.shape)

        return replaced(step.result, Slot, lower)
