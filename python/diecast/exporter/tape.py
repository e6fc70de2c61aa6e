"""Records the ATen ops that a function runs on tensors without data.

This is what `make_fx` does, for a function of one op, at a fraction of its cost.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from diecast.errors import ExportError
from diecast.exporter.sizes import plain
from diecast.exporter.tensor import Spec

_aten = torch.ops.aten
_READS_DATA = torch.Tag.data_dependent_output


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor on a tape. One that is changed in place gets a new slot."""

    sizes: tuple[Any, ...]
    """Integers and SymInts."""
    dtype: torch.dtype
    by_columns: bool = False
    """Whether it is a transposed matrix, which decides how PyTorch lays out its gradient."""

    @staticmethod
    def of(example: torch.Tensor) -> "Slot":
        return Slot(tuple(example.shape), example.dtype)

    @property
    def spec(self) -> Spec:
        return Spec(tuple(map(plain, self.sizes)), self.dtype)


def replaced(tree: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """Applies `function` to the leaves of one kind in nested lists, tuples and dicts."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {name: replaced(x, kind, function) for name, x in tree.items()}
    if isinstance(tree, list | tuple):
        items = [replaced(x, kind, function) for x in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


def leaves(tree: Any, kind: Any = Slot) -> list[Any]:
    found: list[Any] = []
    replaced(tree, kind, found.append)
    return found


@dataclass(frozen=True, eq=False)
class Step:
    """A call of an op, with a slot for each tensor."""

    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    @staticmethod
    def of(node: torch.fx.Node) -> "Step":
        given = torch.fx.node.map_arg((node.args, node.kwargs), lambda n: n.meta["val"])
        return Step(node.target, *replaced((*given, node.meta["val"]), torch.Tensor, Slot.of))

    @property
    def operands(self) -> list[Slot]:
        return leaves((self.args, self.kwargs))

    @property
    def arguments(self) -> list[Any]:
        """Every argument of the op in order, with defaults filled in."""
        rest = self.op._schema.arguments[len(self.args) :]
        return [*self.args, *(self.kwargs.get(a.name, a.default_value) for a in rest)]


@dataclass
class Tape:
    inputs: Sequence[Slot]
    sources: dict[Slot, Step | torch.Tensor] = field(default_factory=dict)
    """The step that computes each slot other than the inputs, or its constant value."""
    result: Any = None
    changed: set[Slot] = field(default_factory=set)
    """The slots that were written to in place."""


def _out_of_place(op: Any, args: Any) -> tuple[Any, Any]:
    if op is _aten._index_put_impl_.default:
        return _aten.index_put.default, args[:4]
    name, overload = op.__name__.split(".")
    twin = getattr(getattr(_aten, name[:-1], None), overload, None)
    if not name.endswith("_") or twin is None:
        raise ExportError(f"it needs {op}, which is not supported")
    return twin, args


class _Recorder(TorchDispatchMode):
    def __init__(self, tape: Tape, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tape = tape
        # Tensors hash by identity. One has no slot once it was changed through another view.
        self._slots: dict[torch.Tensor, Slot | None] = dict(zip(inputs, tape.inputs, strict=True))
        self._bases: dict[torch.Tensor, torch.Tensor] = {}

    def slot_of(self, x: torch.Tensor) -> Slot:
        if x not in self._slots:
            raise ExportError("it reads a tensor that is not among its arguments; pass it as one")
        if (slot := self._slots[x]) is None:
            raise ExportError("it changes a tensor through a view; compute a new tensor instead")
        return slot

    def _forget_aliases(self, x: torch.Tensor) -> None:
        base = self._bases.get(x, x)
        for other, slot in self._slots.items():
            if slot and self._bases.get(other, other) is base:
                self._tape.changed.add(slot)
                self._slots[other] = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op is _aten._assert_tensor_metadata.default:
            return op(*args, **kwargs)
        if _READS_DATA in op.tags or not op._schema.returns:
            raise ExportError(f"it needs {op}, which depends on tensor data")
        if op is _aten._native_batch_norm_legit.default and not args[5]:
            # Its schema says that it changes the running statistics, which it only does to train.
            op, args = _aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:])
        if op is _aten.lift_fresh.default:
            result = op(*args)
            self._slots[result] = constant = Slot.of(result)
            self._tape.sources[constant] = args[0]
            return result
        given, named = replaced((args, kwargs), torch.Tensor, self.slot_of)
        result = op(*args, **kwargs)
        if op._schema.is_mutable:
            if torch.Tag.inplace_view not in op.tags:
                self._forget_aliases(args[0])
            op, given = _out_of_place(op, given)
        step = Step(op, given, named, replaced(result, torch.Tensor, Slot.of))
        for x, slot in zip(leaves(result, torch.Tensor), leaves(step.result), strict=True):
            self._slots[x], self._tape.sources[slot] = slot, step
            if op.is_view:
                self._bases[x] = self._bases.get(args[0], args[0])
        return result


@contextlib.contextmanager
def _plain_modes() -> Iterator[None]:
    """Whatever modes the export was called in have shaped the traced graph already."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autograd.set_detect_anomaly(False),
        enable_python_dispatcher(),
    ):
        yield


def _fake(slot: Slot) -> torch.Tensor:
    if slot.by_columns:
        return torch.empty(slot.sizes[::-1], dtype=slot.dtype, device="cpu").t()
    return torch.empty(slot.sizes, dtype=slot.dtype, device="cpu")


def record(mode: FakeTensorMode, function: Callable[..., Any], inputs: Sequence[Slot]) -> Tape:
    """Calls `function` with a tensor for each of the inputs."""
    tape = Tape(inputs)
    with _plain_modes(), mode:
        tensors = [_fake(slot) for slot in inputs]
        with (recorder := _Recorder(tape, tensors)):
            result = function(*tensors)
        tape.result = replaced(result, torch.Tensor, recorder.slot_of)
    return tape
