"""Calls a model's own `train`, which may do more than set the mode."""

from typing import Any

import torch

from diecast.errors import ExportError


class _LeavingTensorsAlone(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_setter = getattr(func, "__self__", None) is torch.Tensor.requires_grad
        is_harmless = getattr(func, "__name__", None) == "__get__"
        if not is_harmless and (is_setter or func is torch.Tensor.requires_grad_):
            # Many a model freezes again what it has frozen before.
            is_harmless = args[0].requires_grad == all((*args[1:], *kwargs.values()))
        if not is_harmless:
            raise ExportError(
                "the model's own train() works on tensors, as in merging an adapter; call it on "
                "the original, and compile that"
            )
        return func(*args, **kwargs)


def set_mode(module: torch.nn.Module, mode: bool) -> None:
    """Raises ExportError, before it has happened, if that would change a tensor."""
    with _LeavingTensorsAlone():
        module.train(mode)
