"""Makes the example call, and leaves the model as it was."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from diecast.errors import CompileError
from diecast.inplace.aten import SlowPaths
from diecast.inplace.uses import Held, Uses, name_module, replace
from diecast.inplace.watcher import Watcher, make_zeros


@contextlib.contextmanager
def _restoring(model: nn.Module) -> Iterator[None]:
    """Undoes assignments to the modules' attributes, and the call's random draws."""
    tables: list[Any] = [t for m in model.modules() for t in (vars(m), m._parameters, m._buffers)]
    copies, draws = [dict(table) for table in tables], random.getstate()
    gpus = {x.device for x in model.parameters() if x.is_cuda}
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(draws)
        for table, copy in zip(tables, copies, strict=True):
            table.clear()
            table.update(copy)


def _stand_in(held: Held) -> torch.Tensor:
    tensor = held.tensor
    if not tensor.is_meta:
        return tensor.detach().clone() if held.is_buffer else tensor
    zeros = make_zeros(tensor)
    return zeros if held.is_buffer else nn.Parameter(zeros, tensor.requires_grad)


def _copy_input(tensor: torch.Tensor) -> torch.Tensor:
    return make_zeros(tensor) if tensor.is_meta else tensor.detach().clone()


def _follow_modules(
    model: nn.Module, watcher: Watcher, uses: Uses, stack: contextlib.ExitStack
) -> None:
    paths = {module: name_module(path) for path, module in model.named_modules()}

    def enter(module: nn.Module, _: Any) -> None:
        watcher.modules.append(paths[module])
        uses.called.add(paths[module])

    def leave(*_: Any) -> None:
        watcher.modules.pop()

    for module in paths:
        stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
        stack.enter_context(module.register_forward_hook(leave, always_call=True))


def add_from_call(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], uses: Uses
) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_restoring(model))
        stack.enter_context(torch.no_grad())
        dense = [held for held in uses.tensors if held.tensor.layout == torch.strided]
        tensors = {held: _stand_in(held) for held in dense}
        for held, tensor in tensors.items():
            replace(model, held, tensor)
        # Containers are copied with their tensors, and inputs that are one tensor stay one.
        copies = {
            x: _copy_input(x) for x in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)
        }
        args, kwargs = pytree.tree_map_only(torch.Tensor, copies.get, (tuple(args), dict(kwargs)))
        watcher = Watcher(uses, tensors)
        _follow_modules(model, watcher, uses, stack)
        try:
            with SlowPaths(), watcher:
                model(*args, **kwargs)
        except Exception as error:
            raise CompileError(
                f"the example call raised {type(error).__name__}: {error}; correct its arguments, "
                "or leave them out to find the uses from the modules' types"
            ) from error
        finally:
            for held, values in watcher.overwritten.items():
                held.tensor.copy_(values)
