"""Stops an optimiser that would train something else than it does under `torch.compile`.

There the compiled module shares the original's parameters. Here it has copies of its own.
"""

import functools
import itertools
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from diecast.errors import RunError

_originals: weakref.WeakKeyDictionary[nn.Module, dict[Hashable, str]] = weakref.WeakKeyDictionary()


def _locate(tensor: Tensor) -> Hashable:
    """By its storage, since a weak reference to a tensor would make `swap_tensors` refuse it."""
    if tensor.layout is not torch.strided or tensor.numel() == 0:
        return object()
    return StorageWeakRef(tensor.untyped_storage()), tensor.storage_offset()  # type: ignore[no-untyped-call]


def _identify(tensors: Iterable[Tensor]) -> set[Hashable]:
    return {_locate(each) for each in tensors if each.requires_grad}


def _check_is_not_the_originals(held: Sequence[Tensor]) -> None:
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


def _check_ties(held: Sequence[Tensor]) -> None:
    ids = {*map(id, held)}
    stepped = [
        originals
        for compiled, originals in [*_originals.items()]
        if any(id(each) in ids for each in compiled.parameters())
    ]
    for first, second in itertools.combinations(stepped, 2):
        if shared := first.keys() & second.keys():
            raise RunError(
                "this optimiser holds two compiled modules that each have a copy of "
                f"'{min(first[place] for place in shared)}', so the copies would drift apart; "
                "compile one module that contains both, or untie them with copy.deepcopy"
            )


def _check_step(optimiser: Optimizer, *_: Any) -> None:
    if torch.compiler.is_compiling() or not _originals:
        return
    held = [each for group in optimiser.param_groups for each in group["params"]]
    _check_is_not_the_originals(held)
    if len(_originals) > 1:
        _check_ties(held)


@functools.cache
def _watch_steps() -> None:
    register_optimizer_step_pre_hook(_check_step)


def guard_optimisers(original: nn.Module, compiled: nn.Module) -> None:
    _watch_steps()
    trainable = ((name, each) for name, each in original.named_parameters() if each.requires_grad)
    _originals[compiled] = {_locate(each): name for name, each in trainable}
