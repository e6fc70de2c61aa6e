"""Adds a call's gradients to `.grad` at once, and keeps a later `backward()` right.

The loss remembers what its call deposited. Its backward takes back whatever of that is still in
`.grad`, and hands autograd the scaled gradient, as if the call had added nothing.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from diecast.errors import RunError


def _is_zero(tensor: torch.Tensor) -> bool:
    """Stops near the first other value, which in an embedding's gradient may lie far in."""
    values, start, size = tensor.reshape(-1), 0, 64
    while start < len(values):
        if values[start : start + size].any():
            return False
        start, size = start + size, size * 2
    return True


def _share(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that takes no memory unless one of the two is written while both live."""
    return torch._lazy_clone(tensor)


class Account:
    """Follows one parameter's `.grad`, to know which deposits are still in it."""

    def __init__(self, parameter: torch.nn.Parameter) -> None:
        self.parameter = parameter
        self.clearings = 0
        self._record()
        # Autograd may add another term to a cleared gradient, which would hide the clearing.
        observe = weakref.WeakMethod(self.observe)
        if parameter.requires_grad:
            parameter.register_hook(lambda _: (method := observe()) and method())  # type: ignore[no-untyped-call]

    def _record(self) -> None:
        grad = self.parameter.grad
        self._grad = None if grad is None else weakref.ref(grad)
        self._was_zero = grad is None or _is_zero(grad)

    def observe(self) -> None:
        """Counts a clearing. It reads values, as `grad.data.zero_()` leaves no other trace."""
        grad = self.parameter.grad
        is_same = grad is not None and self._grad is not None and self._grad() is grad
        if grad is None or not is_same or (not self._was_zero and _is_zero(grad)):
            self.clearings += 1
        self._record()

    def set(self, grad: torch.Tensor | None) -> None:
        self.parameter.grad = grad
        self._record()


class _Deposit:
    """One call's gradient of one parameter, which it adds to `.grad`."""

    def __init__(self, account: Account, gradient: torch.Tensor) -> None:
        account.observe()
        self.account, self.gradient = account, gradient
        grad = account.parameter.grad
        # Subtracting from a sum in 16 bits would leave an error as large as a scaled gradient.
        self.is_restorable = grad is None or grad.dtype != torch.float32
        self.before = _share(grad) if grad is not None and self.is_restorable else None
        grad = _share(gradient) if grad is None else grad.add_(gradient)
        account.set(grad)
        self.clearings, self.version = account.clearings, grad._version

    def withdraw(self) -> None:
        self.account.observe()
        grad = self.account.parameter.grad
        if grad is not None and self.account.clearings == self.clearings:
            if not self.is_restorable or grad._version != self.version:
                self.account.set(grad.sub_(self.gradient))
            else:
                self.account.set(None if self.before is None else grad.copy_(self.before))
        self.clearings, self.before = -1, None


class Receipt:
    """One call's deposits, which live as long as its loss can be differentiated."""

    def __init__(self, accounts: Sequence[Account], gradients: Sequence[torch.Tensor]) -> None:
        pairs = zip(accounts, gradients, strict=True)
        self._deposits = [_Deposit(a, g) for a, g in pairs if a.parameter.requires_grad]
        self._fault = ""

    def attach(self, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """The same outputs, of which the first is the loss, with a `grad_fn`."""
        parameters = [deposit.account.parameter for deposit in self._deposits]
        return list(_Call.apply(self, outputs, *parameters))  # type: ignore[no-untyped-call]

    def void(self, fault: str) -> None:
        self._deposits, self._fault = [], self._fault or fault

    def redeem(self, scale: torch.Tensor, keep: bool) -> list[torch.Tensor]:
        if self._fault:
            raise RunError(self._fault)
        for deposit in self._deposits:
            deposit.withdraw()
        gradients = [deposit.gradient for deposit in self._deposits]
        if keep:
            return [gradient * scale for gradient in gradients]
        self.void("backward has already run for this loss; pass retain_graph=True the first time")
        return gradients if scale == 1 else [gradient.mul_(scale) for gradient in gradients]


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, receipt: Receipt, outputs: Sequence[torch.Tensor], *_: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.receipt = receipt
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor, *others: Any) -> tuple[torch.Tensor | None, ...]:
        if any(grad is not None for grad in others):
            raise RunError(
                "only the loss of a compiled module has gradients; compute the whole loss in "
                "the model's forward, or detach its other outputs"
            )
        if torch.is_grad_enabled():
            raise RunError("a compiled module has no second derivatives; drop create_graph=True")
        keep = torch._C._autograd._get_current_graph_task_keep_graph()
        return None, None, *ctx.receipt.redeem(scale.reshape(()), keep)
