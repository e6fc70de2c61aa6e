"""The submodules of a compiled module that trains, which hold its modes and parameters."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import torch

from diecast.compiled.outline import refuse_call
from diecast.compiled.standin import (
    check_assignment,
    check_conversion,
    is_fixed,
    read_attribute,
    refuse_assignment,
)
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


def bind_reset(module: torch.nn.Module, original: Any, state: Any, path: str) -> Callable[..., Any]:
    """The original's `reset_parameters`, on the masters. Loops skip a module that lacks it."""
    method = type(original).reset_parameters

    def reset(*args: Any, **kwargs: Any) -> Any:
        check_trainable(state, path)
        if state.masters and state.session.stats()["ranks"] > 1:
            raise RunError("a rank has only its own rows; reset the original, and load its weights")
        return method(module, *args, **kwargs)

    return reset


def _refuse_method(name: str, *_: Any, **__: Any) -> NoReturn:
    raise RunError(
        f"'{name}' cannot reach a compiled graph; call the original's, and compile again if that "
        "changes it"
    )


def locate_parts(root: torch.nn.Module) -> dict[str, str | None]:
    """By path, which of the original's modules each submodule of a compiled one stands for."""
    return {
        path: x._diecast[1] if type(x) is Part and x._diecast[0] is root._diecast else None
        for path, x in root.named_modules(remove_duplicate=False)
    }


class Part(torch.nn.Module):
    """Has the mode and the trainable parameters of one of the model's submodules."""

    _diecast: tuple[Any, str]
    forward = refuse_call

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
        if name == "device" and hasattr(original, name):
            return self._find_device()
        if name == "reset_parameters":
            return bind_reset(self, original, *self._diecast)
        try:
            return read_attribute(original, name)
        except AttributeError:
            # A loop over `modules()` that asks `hasattr` first would pass this one over.
            if inspect.isfunction(getattr(type(original), name, None)):
                return functools.partial(_refuse_method, name)
            raise

    def _find_device(self) -> torch.device:
        return self._diecast[0].session.device or torch.device("cpu")

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = "_diecast" not in vars(self) or name in vars(self) or name in self._parameters
        is_own |= name in self._modules and self._modules[name] is value
        if not is_own and self._is_fixed(name):
            return check_assignment(self._find_original(), name, value)
        return super().__setattr__(name, value)

    def _is_fixed(self, name: str) -> bool:
        original = self._find_original()
        return not name.startswith("_") if original is None else is_fixed(original, name)

    def register_buffer(self, name: str, *args: Any, **kwargs: Any) -> None:
        if self._is_fixed(name):
            refuse_assignment(name)
        super().register_buffer(name, *args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        set_mode(self, *self._diecast, mode)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad:
            check_trainable(*self._diecast)
        for _, parameter in super().named_parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def _check_has_masters(self) -> None:
        """Unfreezing or saving an empty list of parameters would seem to work."""
        state, path = self._diecast
        has_weights = any(x.startswith(f"{path}.") for x in state.interface.outline.parameters)
        if has_weights and next(super().named_parameters(), None) is None:
            raise RunError(
                f"the parameters of '{path}' were compiled as frozen, so the runtime holds them; "
                "compile while they require a gradient, or use the original's"
            )

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        if recurse:
            self._check_has_masters()
        return super().named_parameters(prefix, recurse, remove_duplicate)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if not args and kwargs.get("destination") is None:
            self._check_has_masters()
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """The whole module has taken the frozen weights out of its own load by now."""
        state, path = self._diecast
        trainable = {name for master in state.masters for name in master.names}
        for key in (key for key in state_dict if key.startswith(prefix)):
            name = f"{path}.{key.removeprefix(prefix)}"
            if name in state.session.keys and name not in trainable:
                raise RunError(
                    f"a part cannot load '{name}', which does not train; give that key to "
                    "load_state_dict of the whole module, with strict=False"
                )
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        original = self._find_original()
        dtypes = self._diecast[0].interface.outline.dtypes
        if original is not None:
            dtypes = [*{x.dtype for x in original.parameters()}]
        check_conversion(fn, dtypes, self._find_device())
        return self

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RunError(
            "a part of a compiled module is never called; hook the original, and compile"
        )

    register_forward_pre_hook = register_backward_hook = register_forward_hook
    register_full_backward_hook = register_full_backward_pre_hook = register_forward_hook

    def _list_keys(self) -> list[str]:
        original = self._find_original()
        module = self if original is None else original
        keys = [*module._modules, *module._parameters]
        return sorted(keys, key=int) if all(map(str.isdigit, keys)) else keys

    def __getitem__(self, key: int | slice | str) -> Any:
        """As in the original's lists and dictionaries of modules."""
        if isinstance(key, slice):
            return [getattr(self, name) for name in self._list_keys()[key]]
        if isinstance(key, str) and key not in self._list_keys():
            raise KeyError(key)
        return getattr(self, key if isinstance(key, str) else self._list_keys()[key])

    def __iter__(self) -> Iterator[Any]:
        """A list's modules in order, or a dictionary's keys."""
        keys = self._list_keys()
        is_list = isinstance(self, torch.nn.Sequential) or all(map(str.isdigit, keys))
        is_dict = isinstance(self, torch.nn.ModuleDict | torch.nn.ParameterDict)
        return iter(self[:] if is_list and not is_dict else keys)

    def __len__(self) -> int:
        return len(self._list_keys())

    def __bool__(self) -> bool:
        return bool(self._find_original()) or self._find_original() is None
