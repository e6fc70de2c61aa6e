"""Gets the gradients of one op's operands from PyTorch's autograd."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.functions import MARKER, repeat_call
from diecast.exporter.ops.registry import aten_ops
from diecast.exporter.replay import Replayer, Value, bound
from diecast.exporter.scalar import widened
from diecast.exporter.tape import Slot, Step, leaves, replaced
from diecast.exporter.tensor import Tensor

_aten = torch.ops.aten
_TAKEN_APART = frozenset(
    aten_ops(
        "diag_embed take masked_scatter replication_pad1d replication_pad2d replication_pad3d "
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d "
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d _weight_norm_interface"
    )
)
"""Their backward kernels have no lowering. Their parts have their gradient."""


def is_differentiated_whole(op: Any) -> bool:
    """Whether a training graph keeps an op that has no lowering, to decompose it only later.

    The gradient of an op's parts can be NaN where its own is not, as for softplus(90).
    """
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten" or op in _TAKEN_APART:
        return False
    is_composite = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return not (is_composite or op._schema.is_mutable)


def _index_put(x: torch.Tensor, indices: Any, value: torch.Tensor, adds: bool = False) -> Any:
    """Autograd would gather the masked elements, whose number depends on data."""
    axis, ids = next((axis, ids) for axis, ids in enumerate(indices) if ids is not None)
    if ids.dtype != torch.bool:
        return _aten.index_put.default(x, indices, value, adds)
    return torch.where(ids[(..., *[None] * (x.dim() - axis - ids.dim()))], value, x)


def _index_fill(x: torch.Tensor, axis: int, ids: torch.Tensor, value: torch.Tensor) -> Any:
    """Autograd would list the distinct ids, whose number depends on data."""
    shape = [n if a == axis % x.dim() else 1 for a, n in enumerate(x.shape)]
    return torch.where(x.new_zeros(shape).index_fill(axis, ids, 1).detach() > 0, value, x)


# Calls that compute the same as these ops, and have a gradient that is a plain tensor.
_SPELLINGS: dict[Any, Callable[..., Any]] = {
    MARKER: repeat_call,
    _aten.copy.default: lambda x, source, *_, **__: source.to(x.dtype).expand_as(x),
    _aten.index_put.default: _index_put,
    _aten.index_fill.int_Tensor: _index_fill,
    _aten.embedding.default: lambda *args: _aten.embedding.default(*args[:4]),
    _aten.gather.default: lambda *args, **_: _aten.gather.default(*args),
}


def _pulling_back(
    forward: Callable[..., Any], wanted: Sequence[bool], reached: Sequence[bool]
) -> Callable[..., Any]:
    """From the operands, and the gradients of the `reached` results, to results and gradients."""

    def call(*tensors: torch.Tensor) -> Any:
        operands, given = tensors[: len(wanted)], tensors[len(wanted) :]
        sources = [x.requires_grad_() for x, w in zip(operands, wanted, strict=True) if w]
        results = leaves(forward(*operands), torch.Tensor)
        seeds = zip((y for y, r in zip(results, reached, strict=True) if r), given, strict=True)
        live = [(y, g) for y, g in seeds if y.requires_grad]
        if not live:
            return results, [None] * len(sources)
        outputs, gradients = zip(*live, strict=True)
        return results, torch.autograd.grad(outputs, sources, gradients, allow_unused=True)

    return call


def pull_back(
    replayer: Replayer,
    step: Step,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Value | None]:
    """The gradient of each operand that is `wanted`, from the `gradients` of the first results.

    The op is traced in fp32 or wider, so that nothing is rounded before the caller does it. A
    custom Function may look at dtypes, so it gets its own.
    """
    step = replace(step, args=replaced(step.args, torch.dtype, widened))
    step = replace(step, kwargs=replaced(step.kwargs, torch.dtype, widened))

    def wide(slot: Slot) -> Slot:
        return slot if step.op is MARKER else replace(slot, dtype=widened(slot.dtype))

    made = leaves(step.result)
    reached = [i < len(gradients) and gradients[i] is not None for i in range(len(made))]
    # The model may have made a transposed matrix contiguous for these, which we did not.
    needs_rows = step.op in (_aten.view.default, _aten._unsafe_view.default)
    inputs = [
        replace(wide(slot), by_columns=x.axes == (1, 0) and x.rank == 2 and not needs_rows)
        for slot, x in zip(step.operands, operands, strict=True)
    ]
    inputs += [wide(slot) for slot, is_reached in zip(made, reached, strict=True) if is_reached]

    function = _pulling_back(bound(step, _SPELLINGS.get(step.op, step.op)), wanted, reached)
    tape = replayer.trace((*wanted, *reached), step, function, inputs)
    if tape.changed.intersection(tape.inputs[: len(operands)]):
        raise ExportError("it changes an operand in place; compute a new tensor instead")
    traced, found = tape.result
    known: dict[Slot, Value] = dict(zip(traced, results, strict=False))
    known.update(zip(tape.inputs, [*operands, *filter(None, gradients)], strict=True))
    return list(replayer.replay(tape, found, known))
