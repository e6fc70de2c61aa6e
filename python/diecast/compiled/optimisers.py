"""Stops an optimiser that holds the original's parameters, and so would train nothing.

Under `torch.compile` such an optimiser works, so it is an easy mistake.
"""

import functools
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from diecast.errors import RunError

_originals: weakref.WeakKeyDictionary[nn.Module, set[StorageWeakRef]] = weakref.WeakKeyDictionary()


def _identify(parameters: Iterable[Tensor]) -> set[StorageWeakRef]:
    """By their storage, since a weak reference to a tensor would make `swap_tensors` refuse it."""
    dense = (each for each in parameters if each.layout is torch.strided and each.requires_grad)
    return {StorageWeakRef(each.untyped_storage()) for each in dense}  # type: ignore[no-untyped-call]


def _check_step(optimiser: Optimizer, *_: Any) -> None:
    if torch.compiler.is_compiling() or not _originals:
        return
    held = [each for group in optimiser.param_groups for each in group["params"]]
    if not (idle := _identify(each for each in held if each.grad is None)):
        return
    busy = _identify(each for each in held if each.grad is not None)
    for compiled, originals in [*_originals.items()]:
        if idle.isdisjoint(originals) or not busy.isdisjoint(originals):
            continue
        trained = _identify(each for each in compiled.parameters() if each.grad is not None)
        if trained and trained.isdisjoint(busy):
            raise RunError(
                "this optimiser holds the original model's parameters, and the gradients went to "
                "the compiled module's own; make it from the compiled module's parameters()"
            )


@functools.cache
def _watch_steps() -> None:
    register_optimizer_step_pre_hook(_check_step)


def guard_optimisers(original: nn.Module, compiled: nn.Module) -> None:
    _watch_steps()
    _originals[compiled] = _identify(original.parameters())
