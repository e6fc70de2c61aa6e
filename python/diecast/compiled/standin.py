"""Lets a compiled module be used where its original was: attributes, signature and conversions."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import torch

from diecast._interface import Interface
from diecast._session import Session
from diecast.compiled.generation import run_generating
from diecast.compiled.outline import CHANGING, EDITS, NAMES, comes_from, is_plain, is_stock
from diecast.compiled.pretrained import is_pretrained, save_pretrained
from diecast.errors import RunError

# The original's methods that neither read its weights nor change what it computes. Any other,
# such as `set_adapter` or `tie_weights`, would seem to work and leave the compiled graph as it is.
_DESCRIBING = frozenset(
    {
        "_prepare_generation_config",
        "_supports_logits_to_keep",
        "cache_context",
        "can_generate",
        "compute_transition_scores",
        "get_decoder",
        "get_encoder",
        "get_input_embeddings",
        "get_output_embeddings",
        "is_backend_compatible",
        "num_parameters",
    }
)
# Those that call the model in a loop.
_GENERATING = frozenset({"generate", "detect_language"})
# The attributes that are read around the graph, and so may still be assigned.
_SETTINGS = frozenset({"config", "generation_config", "name_or_path"})


def _wrap_modules(value: Any) -> Any:
    return Submodule(value) if isinstance(value, torch.nn.Module) else value


def read_attribute(model: torch.nn.Module, name: str) -> Any:
    """An attribute of a module without weights, if it means what the original's does."""
    start = f"the compiled {type(model).__name__} has no attribute '{name}'"
    # An AttributeError would let `getattr(layer, "aux_loss", 0)` drop a loss in silence.
    if name in vars(model).get(CHANGING, ()) and not name.startswith("_"):
        raise RunError(
            f"the original's forward changes '{name}', which a compiled call does not; have "
            "forward return that value"
        )
    try:
        value = getattr(model, name)
    except (AttributeError, RunError):
        raise AttributeError(start) from None
    if isinstance(value, torch.nn.Module):
        return Submodule(value)
    if is_plain(value):
        is_record = is_stock(model) or name == "warnings_issued"
        if name not in _SETTINGS and not is_record and value is vars(model).get(name):
            vars(model)[EDITS].watch(name, value)
        return value
    if name in _DESCRIBING:
        return functools.wraps(value)(lambda *a, **k: _wrap_modules(value(*a, **k)))
    if torch.is_tensor(value):
        raise AttributeError(f"{start}: its runtime holds the weights; see load_state_dict")
    raise AttributeError(f"{start}; use the original's, and compile again if that changes it")


def refuse_assignment(name: str) -> NoReturn:
    raise RunError(
        f"'{name}' was fixed when the model was compiled; set it in the original, and compile again"
    )


def is_fixed(model: torch.nn.Module, name: str) -> bool:
    """Whether the original of a module without weights had that attribute."""
    return name in vars(model).get(NAMES, ()) or (name[0] != "_" and hasattr(model, name))


def check_assignment(owner: object, name: str, value: object) -> None:
    """An attribute that the graph may have read can only be given the value that it has."""
    found = getattr(owner, name, refuse_assignment)
    if not is_plain(value) or not is_plain(found) or found != value:
        refuse_assignment(name)


def check_conversion(
    fn: Callable[[torch.Tensor], torch.Tensor], dtypes: Sequence[torch.dtype], device: torch.device
) -> None:
    """Raises unless `fn` leaves tensors of these dtypes on that device as they are."""
    for dtype in dtypes or [torch.int64]:
        converted = fn(torch.empty(0, dtype=dtype, device=device))
        if converted.dtype != dtype:
            raise RunError(
                f"cannot convert a compiled module from {dtype} to {converted.dtype}; set "
                "dtypes in the policy, or convert the original, and compile again"
            )
        if converted.device != device:
            raise RunError(
                f"cannot move a compiled module from {device} to {converted.device}; compile "
                "it with a target for that device"
            )


class Submodule:
    """Gives the plain attributes of one of the original's parts, such as `in_features`."""

    _module: Any

    def __init__(self, module: torch.nn.Module) -> None:
        vars(self)["_module"] = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "device":
            raise AttributeError(f"a part of a compiled module has no attribute '{name}'")
        return read_attribute(self._module, name)

    def __setattr__(self, name: str, value: object) -> None:
        refuse_assignment(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Raises, and says what to do."""
        return self._module.forward(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _wrap_modules(self._module[key])

    def __iter__(self) -> Iterator[Any]:
        return map(_wrap_modules, self._module)

    def __len__(self) -> int:
        return len(self._module)

    def __bool__(self) -> bool:
        return bool(self._module)

    def __repr__(self) -> str:
        return repr(self._module)


def _with_signature(function: Any, signature: inspect.Signature) -> Any:
    """A copy of a method. A wrapper would be one more frame between a warning and its caller."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    name = "self_" if "self" in signature.parameters else "self"
    first = inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY)
    vars(twin)["__signature__"] = signature.replace(
        parameters=[first, *signature.parameters.values()]
    )
    return twin


def _find_class(fast: Any) -> type:
    """`Trainer` asks `isinstance` before it saves a model, and cannot save ties otherwise."""
    model = fast._diecast.interface.outline.model
    return type(model if is_pretrained(model) and not comes_from("peft", model) else fast)


class StandIn(torch.nn.Module):
    """The part of a compiled module that answers for the original."""

    _diecast: Any

    def _take_class(self, interface: Interface) -> None:
        """Libraries read a model's name and the signature of `forward` from its class."""
        base = type(self)
        members = {
            "forward": _with_signature(base.forward, interface.signature),
            "__module__": base.__module__,
        }
        if self._diecast.masters:
            members["__class__"] = property(_find_class)
        self.__class__ = type(interface.outline.name or base.__name__, (base,), members)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        """Otherwise pickle would report that it cannot import that class."""
        session: Session = self._diecast.session
        session.__reduce__()

    def extra_repr(self) -> str:
        return "compiled by diecast"

    def _find_device(self) -> torch.device:
        session: Session = self._diecast.session
        return session.device or torch.device("cpu")

    def _list_dtypes(self) -> list[torch.dtype]:
        """The original's floating-point dtypes: its parameters', or else its other tensors'."""
        state = self._diecast
        saved = [getattr(torch, key.dtype) for key in state.session.keys.values() if key.dtype]
        inputs = [dtype for dtype in state.session._dtypes.values() if dtype.is_floating_point]
        return [*dict.fromkeys(state.interface.outline.dtypes or saved or inputs)]

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "_diecast" not in vars(self):
                raise
        if name == "device":
            return self._find_device()
        model = self._diecast.interface.outline.model
        if name == "dtype" and name not in vars(model):
            return next(iter(self._list_dtypes()), torch.get_default_dtype())
        if name in _GENERATING and callable(getattr(model, name, None)):
            return functools.partial(run_generating, self, name)
        if name == "save_pretrained" and self._diecast.masters and is_pretrained(model):
            return functools.partial(save_pretrained, self)
        return read_attribute(model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = "_diecast" not in vars(self) or name in vars(self) or hasattr(type(self), name)
        is_own = is_own or (name[0] == "_" and name not in self._diecast.interface.outline.names)
        if is_own or name in self._parameters:
            return super().__setattr__(name, value)
        if name in self._modules and self._modules[name] is value:
            return None
        model = self._diecast.interface.outline.model
        if name in _SETTINGS:
            return setattr(model, name, value)
        if name not in ("device", "dtype") and not is_fixed(model, name):
            return super().__setattr__(name, value)
        return check_assignment(self, name, value)

    def register_buffer(self, name: str, *args: Any, **kwargs: Any) -> None:
        if is_fixed(self._diecast.interface.outline.model, name):
            refuse_assignment(name)
        super().register_buffer(name, *args, **kwargs)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Every conversion comes here, also that of a module that holds this one.

        One that would leave the original as it is does nothing, and any other raises.
        """
        check_conversion(fn, self._list_dtypes(), self._find_device())
        return self

    def share_memory(self) -> NoReturn:
        raise RunError("a compiled module cannot be put in shared memory; save and load it")
