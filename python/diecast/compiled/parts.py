"""The submodules of a compiled module that hold its trainable parameters."""

from collections.abc import Iterator
from typing import Any, NoReturn, Self

import torch

from diecast.compiled.standin import check_assignment, read_attribute
from diecast.errors import RunError


def set_mode(module: torch.nn.Module, state: Any, path: str, mode: bool) -> None:
    """`train(mode)` of a module that trains, or of its part at `path`."""
    if not isinstance(mode, bool):
        raise ValueError("training mode is expected to be boolean")
    with state.lock:
        modes = state.variants.train(path, mode)
        for name, part in module.named_modules(prefix=path):
            part.training = modes.get(name, mode)


def check_trainable(state: Any, path: str) -> None:
    """Raises if PyTorch's `requires_grad_(True)` at `path` would unfreeze a parameter."""
    trainable = {name for master in state.masters for name in master.names}
    for name in state.interface.outline.parameters:
        if name.startswith(path and f"{path}.") and name not in trainable:
            raise RunError(
                f"'{name}' was compiled as frozen, so it has no master and no gradient; compile "
                "with train=True while it requires one, and freeze it here until it is to train"
            )


class Part(torch.nn.Module):
    """Holds the parameters of one of the model's submodules. It cannot be called."""

    def __init__(self, state: Any, path: str) -> None:
        super().__init__()
        self._diecast = state, path

    def _find_original(self) -> torch.nn.Module | None:
        """A loaded module may not know it."""
        state, path = self._diecast
        module = state.interface.outline.model
        for name in path.split("."):
            module = None if module is None else module._modules.get(name)
        return module  # type: ignore[no-any-return]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Code that groups parameters, as for weight decay, asks `isinstance` of their module."""
        original = self._find_original()
        return type(self if original is None else original)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or (original := self._find_original()) is None:
                raise
        return read_attribute(original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name in vars(self) or name in self._parameters or name in self._modules
        if not is_own and not name.startswith("_") and hasattr(self._find_original(), name):
            return check_assignment(self, name, value)
        return super().__setattr__(name, value)

    def train(self, mode: bool = True) -> Self:
        set_mode(self, *self._diecast, mode)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad:
            check_trainable(*self._diecast)
        return super().requires_grad_(requires_grad)

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RunError(
            "a part of a compiled module is never called; hook the original, and compile"
        )

    register_forward_pre_hook = register_backward_hook = register_forward_hook
    register_full_backward_hook = register_full_backward_pre_hook = register_forward_hook

    def __getitem__(self, key: int | str) -> Any:
        """As in the original's lists and dictionaries of modules."""
        return {**self._modules, **self._parameters}[str(key)]

    def __iter__(self) -> Iterator[Any]:
        """A list's modules in order, or a dictionary's keys."""
        keys = [*self._modules, *self._parameters]
        is_list = all(map(str.isdigit, keys))
        return map(self.__getitem__, sorted(keys, key=int)) if is_list else iter(keys)
