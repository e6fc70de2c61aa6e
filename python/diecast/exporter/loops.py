"""The three kinds of loop nest that most ops are made of: maps, reductions and gathers."""

from collections.abc import Callable, Sequence

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.scalar import Block, Scalar, is_float
from diecast.exporter.spelling import INDEX, Shape
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import broadcast, dense


def map_elements(
    b: Builder,
    shape: Shape,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    compute: Callable[..., Scalar],
) -> Tensor:
    """Applies `compute` to the body's block and an element of each input, broadcast to `shape`.

    Along an axis where every input repeats, the result repeats too, and is computed once.
    """
    operands = [broadcast(b, tensor, shape) for tensor in inputs]
    varying = sorted({axis for tensor in operands for axis in tensor.axes})
    result = b.generic(
        [(tensor, [varying.index(axis) for axis in tensor.axes]) for tensor in operands],
        b.empty(tuple(shape[axis] for axis in varying), dtype),
        range(len(varying)),
        len(varying),
        lambda *elements: compute(elements[-1].block, *elements[:-1]),
    )
    return result.placed(shape, varying)


def pointwise(
    b: Builder,
    shape: Shape,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    compute: Callable[..., Scalar],
) -> Tensor:
    """`map_elements`, for a `compute` that needs only the elements."""
    return map_elements(b, shape, dtype, inputs, lambda _, *elements: compute(*elements))


def convert(b: Builder, x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype == dtype:
        return x
    value = x.value
    converted = b.generate(value.shape, dtype, [value], lambda _, element: element)
    return converted.placed(x.shape, x.axes)


def reduce(
    b: Builder,
    inputs: Sequence[Tensor],
    axes: Sequence[int],
    dtype: torch.dtype,
    initial: float,
    combine: Callable[..., Scalar],
) -> Tensor:
    """Folds `axes` of the first input, which stay in the result with a size of 1.

    `combine` takes an element of each input, then the accumulator.
    """
    x = inputs[0]
    if not set(axes) <= set(x.axes):
        x = dense(b, x)
    operands = [x, *(broadcast(b, other, x.shape) for other in inputs[1:])]
    kept = [axis for axis in range(x.rank) if axis not in axes]
    init = b.fill(tuple(x.shape[axis] for axis in kept), dtype, initial)
    result = b.generic([(t, t.axes) for t in operands], init, kept, x.rank, combine)
    return result.placed(tuple(1 if i in axes else n for i, n in enumerate(x.shape)), kept)


def extreme(dtype: torch.dtype, *, largest: bool) -> float:
    """The largest or the smallest value of `dtype`."""
    if is_float(dtype):
        return torch.inf if largest else -torch.inf
    if dtype == torch.bool:
        return largest
    return torch.iinfo(dtype).max if largest else torch.iinfo(dtype).min


def element_at(body: Block, x: Tensor, position: Sequence[Scalar]) -> Scalar:
    names = ", ".join(position[axis].name for axis in x.axes)
    return body.scalar(f"tensor.extract {x.name}[{names}] : {x.type}", x.dtype)


def lookup(
    b: Builder,
    table: Tensor,
    shape: Shape,
    indices: Sequence[Tensor],
    locate: Callable[[list[Scalar], list[Scalar]], Sequence[Scalar]],
) -> Tensor:
    """Reads each element from `table`.

    `locate` takes the position in the result and an element of each of `indices` (which have the
    result's shape), and gives the position in `table`.
    """
    table = table if len(table.axes) == table.rank else dense(b, table)

    def read(body: Block, *elements: Scalar) -> Scalar:
        here = [body.loop_index(loop) for loop in range(len(shape))]
        return element_at(body, table, locate(here, [element.to(INDEX) for element in elements]))

    return b.generate(shape, table.dtype, indices, read)
