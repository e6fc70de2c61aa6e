"""`stack[numbers]`, put off so that a batched product can read the stack where it lies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from diecast.errors import RunError
from diecast.inplace import ops, products, stored
from diecast.inplace.dynamo import untraced

_BATCHED = (torch.bmm, Tensor.bmm, torch.matmul, Tensor.matmul, Tensor.__matmul__)


class Picked(Tensor):
    """Any op but that product decodes the picked matrices, and from then on they are its value."""

    stack: stored.Stored
    numbers: Tensor

    @staticmethod
    def __new__(cls: type[Picked], stack: stored.Stored, numbers: Tensor) -> Picked:
        shape = (numbers.shape[0], *stack.window.shape[1:])
        return Tensor._make_wrapper_subclass(cls, shape, dtype=stack.dtype, device=stack.device)

    def __init__(self, stack: stored.Stored, numbers: Tensor) -> None:
        self.stack, self.numbers = stack, numbers
        self.held, self.writes = stack.held, stack.held.writes
        self.decoded: Tensor | None = None
        self.source: stored.Stored | None = None
        """The stack as autograd knows it, while a product may read that instead."""

    def check_unchanged(self) -> None:
        if self.held.writes != self.writes:
            raise RunError(
                f"'{self.held.decision.name}' has changed since matrices were picked from it; "
                "clone() them before the change"
            )

    def read(self) -> Tensor:
        if self.decoded is None:
            self.check_unchanged()
            found = products.find_planes(self.stack)
            assert found is not None
            values = ops.lookup(self.numbers, found[0], found[1], self.held.dtype)
            self.decoded, self.source = values.mT.contiguous() if found[2] else values, None
        return self.decoded

    @classmethod
    @untraced
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            is_product = func in _BATCHED and len(args) == 2 and not kwargs
            if is_product and (result := _multiply(*args)) is not None:
                return result
            if func in (Tensor.numpy, Tensor.tolist, Tensor.data_ptr, Tensor.__repr__):
                args = (args[0].read(), *args[1:])
            return func(*args, **(kwargs or {}))

    @classmethod
    @untraced
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            args, kwargs = tree_map_only(Picked, Picked.read, (args, kwargs or {}))
            return func(*args, **kwargs)

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["stack", "numbers", *([] if self.decoded is None else ["decoded"])], None

    @staticmethod
    def __tensor_unflatten__(inner: Mapping[str, Any], *_: Any) -> Picked:
        result = Picked(inner["stack"], inner["numbers"])
        result.decoded = inner.get("decoded")
        return result


def _multiply(left: Tensor, right: Tensor) -> Tensor | None:
    picked, x = (right, left) if isinstance(right, Picked) else (left, right)
    assert isinstance(picked, Picked)
    stack = picked.source
    if stack is None or stack.held is not picked.held or isinstance(x, Picked):
        return None
    if x.dim() != 3 or x.shape[0] != picked.shape[0]:
        return None
    picked.check_unchanged()
    x = x if picked is right else x.mT
    numbers = picked.numbers[:, None].expand(x.shape[:2])
    if picked is right:
        return products.multiply(x, stack, 0, numbers=numbers)
    return products.multiply(x, stack, 1, numbers=numbers).mT.contiguous()


class _Pick(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: stored.Stored, numbers: Tensor) -> Picked:
        ctx.shape = stack.window.shape
        ctx.save_for_backward(numbers)
        return Picked(stack.detach(), numbers)  # type: ignore[arg-type]

    @staticmethod
    @untraced
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return dy.new_zeros(ctx.shape).index_add(0, ctx.saved_tensors[0], dy), None


def pick(stack: stored.Stored, numbers: Tensor) -> Tensor:
    numbers = numbers.to(stack.device)
    numbers = numbers.where(numbers >= 0, numbers + stack.window.shape[0])
    result: Picked = _Pick.apply(stack, numbers)  # type: ignore[no-untyped-call]
    result.source = stack if result.requires_grad else result.stack
    return result
