"""Lets a model on the meta device be traced as it would be on the CPU."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from diecast.errors import ExportError
from diecast.exporter.state import Snapshot

_READERS = frozenset({"tolist", "numpy", "__array__", "__dlpack__"})
"""They read a tensor's memory without an op."""


def _refuse_values(names: Mapping[int, str], arguments: Any) -> None:
    for x in pytree.tree_leaves(arguments):
        if id(x) in names:
            raise ExportError(
                f"it reads the values of the attribute '{names[id(x)]}', which is on the meta "
                "device; give it its values, or build the model under "
                "accelerate.init_empty_weights()"
            )


class _WatchingMethods(torch.overrides.TorchFunctionMode):
    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__()
        self._names = names

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _READERS:
            _refuse_values(self._names, args)
        return func(*args, **(kwargs or {}))


class _WatchingOps(TorchDispatchMode):
    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._names = names

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags:
            _refuse_values(self._names, args)
        return func(*args, **(kwargs or {}))


def _locate(tensor: torch.Tensor) -> object:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.dtype, tensor.stride()


def _stand_in(tensor: torch.Tensor, memories: dict[object, torch.Tensor]) -> torch.Tensor:
    """A CPU tensor of that shape with one element behind it, which is the same for a tie."""
    element = memories.setdefault(
        _locate(tensor), torch.zeros((), dtype=tensor.dtype, device="cpu")
    )
    data, is_parameter = element.expand(tensor.shape), isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(data, tensor.requires_grad) if is_parameter else data


@contextlib.contextmanager
def standing_in_for_meta(model: torch.nn.Module) -> Iterator[dict[torch.Tensor, torch.Tensor]]:
    """Replaces the model's meta tensors for a while, and yields them by their stand-ins.

    On the meta device itself, a literal such as `torch.tensor([2.0], device=x.device)` would lose
    its values, and autocast regions would fail.
    """
    stand_ins: dict[torch.Tensor, torch.Tensor] = {}
    memories: dict[object, torch.Tensor] = {}
    attributes: dict[int, str] = {}
    with contextlib.ExitStack() as stack:
        for path, module in model.named_modules():
            tables: list[dict[str, Any]] = [module._parameters, module._buffers, vars(module)]
            for table in tables:
                changes = {
                    name: stand_ins.setdefault(x, _stand_in(x, memories))
                    for name, x in table.items()
                    if isinstance(x, torch.Tensor) and x.is_meta
                }
                if changes:
                    stack.enter_context(mock.patch.dict(table, changes))
            attributes |= {id(x): f"{path}.{n}".removeprefix(".") for n, x in changes.items()}
        # A list, a dict or a closure may hold those tensors too.
        for holder in Snapshot(model).holders if stand_ins else ():
            for key, x in holder.before.items():
                if isinstance(x, torch.Tensor) and x.is_meta and _locate(x) in memories:
                    stack.callback(holder.put, key, x)
                    holder.put(key, stand_ins.setdefault(x, _stand_in(x, memories)))
                    if not isinstance(x, torch.nn.Parameter):
                        attributes[id(stand_ins[x])] = holder.spell(key).removeprefix("self.")
        if attributes:
            # The tracer hides the values of weights, but lets `float(self.scale)` read a zero.
            stack.enter_context(_WatchingMethods(attributes))
            stack.enter_context(_WatchingOps(attributes))
        yield {stand_in: original for original, stand_in in stand_ins.items()}
