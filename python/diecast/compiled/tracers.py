"""Refuses a call that one of PyTorch's tracers or transforms is watching.

The runtime writes its results through pointers, so a tracer would record only their allocation.
"""

import torch

from diecast.errors import RunError

_KEYS = torch._C._TorchDispatchModeKey


def check_untraced() -> None:
    """`torch.compile` is fine: it breaks its graph around the runtime."""
    if torch._C._are_functorch_transforms_active():
        raise RunError("a compiled module has no torch.func transforms; transform the original")
    modes = (torch._C._get_dispatch_mode(key) for key in (_KEYS.PROXY, _KEYS.FAKE))
    if torch.jit.is_tracing() or any(modes):  # type: ignore[attr-defined,no-untyped-call]
        raise RunError(
            "a compiled module cannot be traced or exported, since it runs no PyTorch ops; trace "
            "the original, or use the module's save and diecast.load"
        )
