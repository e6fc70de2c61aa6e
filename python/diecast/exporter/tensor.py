"""The exporter's tensor: an MLIR value, seen through a transpose and a broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from diecast.exporter.sizes import plain
from diecast.exporter.spelling import Shape, tensor_type


@dataclass(frozen=True)
class Spec:
    """The shape and dtype that PyTorch gives a result."""

    shape: Shape
    dtype: torch.dtype

    @staticmethod
    def of(example: torch.Tensor) -> Spec:
        return Spec(tuple(map(plain, example.shape)), example.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether it has no elements, whatever the dynamic sizes are."""
        return 0 in self.shape


@dataclass(frozen=True)
class Tensor(Spec):
    """Dimension `i` of the value `name` is dimension `axes[i]` of the tensor.

    The tensor repeats along its other dimensions. Transposes and broadcasts thus cost no op: they
    end up in the indexing maps of the op that reads them. `x.T[None].expand(5, 3, 2)` of a 2x3
    value has the shape (5, 3, 2) and the axes (2, 1).
    """

    name: str
    axes: tuple[int, ...]

    @staticmethod
    def dense(name: str, shape: Sequence[object], dtype: torch.dtype) -> Tensor:
        return Tensor(tuple(map(plain, shape)), dtype, name, tuple(range(len(shape))))

    @property
    def value(self) -> Tensor:
        """The MLIR value itself, without the transpose and the broadcast."""
        return Tensor.dense(self.name, [self.shape[axis] for axis in self.axes], self.dtype)

    @property
    def type(self) -> str:
        return tensor_type(self.value.shape, self.dtype)

    @property
    def is_dense(self) -> bool:
        return self.axes == tuple(range(self.rank))

    def permute(self, order: Sequence[int]) -> Tensor:
        order = [axis % self.rank for axis in order]
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, axes=tuple(order.index(axis) for axis in self.axes))

    def swap(self, first: int, second: int) -> Tensor:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def placed(self, shape: Shape, axes: Sequence[int]) -> Tensor:
        """This tensor along `axes` of one of `shape`, repeating along the rest."""
        return replace(self, shape=shape, axes=tuple(axes[axis] for axis in self.axes))

    def unsqueeze(self, axis: int) -> Tensor:
        axis %= self.rank + 1
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self.placed(shape, [old + (old >= axis) for old in range(self.rank)])
