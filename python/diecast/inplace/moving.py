"""Makes `Module.to` and its relatives treat a Stored parameter as they do a plain one.

PyTorch swaps the contents of a tensor subclass, even where nothing changes. That drops its hooks
and attributes, and cuts it off from DistributedDataParallel and from a pending backward pass.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from diecast.errors import RunError
from diecast.inplace import functions, stored

Conversion = Callable[[Tensor], Tensor]


def restore_hooks(tensor: Tensor, hooks: Any, later_hooks: Any) -> None:
    """Gives a swapped tensor its hooks back. Call `requires_grad_` next, for a new guard."""
    if hooks is not None:
        for key in [key for key, hook in hooks.items() if isinstance(hook, stored.Guard)]:
            del hooks[key]
        tensor._backward_hooks = hooks
    if later_hooks is not None:
        tensor._post_accumulate_grad_hooks = later_hooks


def _check_dtypes(module: nn.Module, convert: Conversion) -> None:
    """So that `half` fails before it has converted the plain parameters."""
    helds = (each.held for each in module.parameters() if isinstance(each, stored.Stored))
    for dtype, held in {held.dtype: held for held in helds}.items():
        functions.check_dtype(held, convert(held.planes[0].new_empty(0, dtype=dtype)).dtype)


class Mover:
    """Takes the place of a module's `_apply`, and is copied and pickled with the module."""

    def __init__(self, module: nn.Module) -> None:
        # A cycle would keep a deleted model's weights until the next garbage collection.
        self.module = weakref.ref(module)

    def __reduce__(self) -> tuple[object, ...]:
        return Mover, (self.module(),)

    def __call__(self, convert: Conversion, *args: Any, **kwargs: Any) -> Any:
        if (module := self.module()) is None:
            raise RunError("this is a shallow copy of a module that is gone; use copy.deepcopy")
        _check_dtypes(module, convert)
        table: dict[str, Any] = module._parameters
        own = {name: each for name, each in table.items() if isinstance(each, stored.Stored)}
        with torch.no_grad():
            converted = {id(each): convert(each) for each in own.values()}
        stand_ins, notes = {}, {}
        for name, each in own.items():
            if converted[id(each)] is each:
                stand_ins[name] = table[name] = nn.Parameter(each.detach(), False)
            else:
                hooks = each._backward_hooks, each._post_accumulate_grad_hooks
                notes[name] = each.held, each.attributes(), hooks

        def convert_once(tensor: Tensor) -> Tensor:
            return converted.pop(id(tensor)) if id(tensor) in converted else convert(tensor)

        try:
            return type(module)._apply(module, convert_once, *args, **kwargs)  # type: ignore[no-untyped-call]
        finally:
            table |= {name: own[name] for name, each in stand_ins.items() if table[name] is each}
            for name, (held, attributes, hooks) in notes.items():
                if (each := own[name]).held is not held:
                    vars(each).update(attributes)
                    restore_hooks(each, *hooks)
                    each.is_guarded = False
                    each.requires_grad_(each.requires_grad)
