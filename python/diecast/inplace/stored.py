"""The tensor that stands for an encoded parameter, and how it takes a parameter's place."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from diecast import __version__
from diecast.errors import DiecastWarning, RunError
from diecast.inplace import dispatch, fsdp, functions, installing, ops
from diecast.inplace.decisions import Decision, Encoding
from diecast.inplace.dynamo import untraced
from diecast.inplace.held import Held, Window, find_cut, is_quantised

_Context = tuple[tuple[int, ...], torch.dtype, Encoding, Decision, int]
_OWN_ATTRIBUTES = ("held", "window", "is_alias", "is_state", "exposed", "is_guarded")
_NO_MEMORY = (
    "this tensor is, or took its .data from, one that diecast.apply has encoded, and so has no "
    "plain memory; call decode() on that one for a plain copy, and to shard it use FSDP2"
)
_LINEAR = nn.functional.linear
_ATTENTION = nn.functional.multi_head_attention_forward
_Unwatched = torch._C.DisableTorchFunctionSubclass


class Stored(Tensor):
    """Presents the model's dtype, and holds planes. A view of it is a Stored with the same planes.

    functions.py catches the products above autograd. dispatch.py serves all other ops below it.
    """

    held: Held
    window: Window
    is_alias = False
    """Whether this came from a view or `detach`, as the values of a state dict do."""
    is_state = False
    """Whether this is a value of a state dict, or a view of one."""
    is_guarded = False
    exposed: Tensor | None = None
    """The memory that `data_ptr` has pointed into."""

    @staticmethod
    def __new__(
        cls: type["Stored"],
        held: Held | Tensor,
        window: Window | None = None,
        requires_grad: bool = False,
    ) -> "Stored":
        """accelerate moves a parameter with `type(old)(moved, requires_grad=...)`."""
        if not isinstance(held, Held):
            return _as_parameter(held, requires_grad)
        shape, strides, offset = window or held.whole
        tensor = Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=held.dtype, device=held.planes[0].device
        )
        if type(held.planes[0]) is Tensor:
            # `plain.data = stored` takes this storage unseen, and would then read from address 0.
            storage = torch._C._storage_address(tensor)  # type: ignore[attr-defined]
            torch._C._set_storage_data_ptr_access_error_msg(storage, _NO_MEMORY)
        tensor.held = held
        tensor.window = held.whole if window is None or window == held.whole else window
        return tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def encode(tensor: Tensor, decision: Decision) -> "Stored":
        values = tensor.detach()
        if isinstance(values, Stored):
            values = values.held.read(values.window, torch.float32)
        planes = ops.encode(values, decision.storage, decision.name, decision.saturates)
        return Stored.from_planes(planes, tensor.shape, tensor.dtype, decision.storage, decision)

    @staticmethod
    def from_planes(
        planes: Sequence[Tensor],
        shape: Sequence[int],
        dtype: torch.dtype,
        encoding: Encoding,
        decision: Decision,
    ) -> "Stored":
        """The planes are shared. After writing to a master's directly, call `held.note_write`."""
        return Stored(Held(planes, shape, dtype, encoding, decision))

    @property
    def encoding(self) -> Encoding:
        """Of the planes that are held, which under FSDP2 need not be `decision.storage`."""
        return self.held.encoding

    @property
    def decision(self) -> Decision:
        return self.held.decision

    @property
    def planes(self) -> list[Tensor]:
        """Those of the whole tensor, or of a range of its rows. `held.planes` has all rows."""
        held = self.held
        if self.window is held.whole:
            return held.planes
        if 0 in self.window.shape:
            empty = ops.describe(self.window.shape, held.encoding)
            return [held.planes[0].new_zeros(each.shape, dtype=each.dtype) for each in empty]
        cut = find_cut(held.shape, held.encoding, self.window)
        if cut is None or cut.encoding != held.encoding:
            raise RunError(
                f"this view of '{held.decision.name}' has no planes of its own in "
                f"{held.encoding.format}; take rows that begin where a group of scales does"
            )
        return cut.take(held.planes)

    @untraced
    def decode(self, dtype: torch.dtype | None = None) -> Tensor:
        """A plain copy of the values, with no autograd."""
        dtype = dtype or self.held.dtype
        values = self.held.read(self.window, dtype)
        return values.clone() if dtype is self.held.planes[0].dtype else values

    def guard(self) -> None:
        """Makes a backward pass tell if it reaches a leaf that cannot train as its rule says."""
        held, storage = self.held, self.decision.storage
        if type(held.planes[0]) is not Tensor or self.is_guarded:
            return
        is_wide = ops.describe(held.shape, storage)[0].dtype.itemsize > held.dtype.itemsize
        if is_wide or is_quantised(storage):
            self.register_hook(Guard(self.decision))  # type: ignore[no-untyped-call]
            self.is_guarded = True

    @classmethod
    @untraced
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is _LINEAR and not kwargs and not torch.compiler.is_compiling():
            x, weight, bias = args[0], args[1], args[2] if len(args) == 3 else None
            is_whole = type(weight) is Stored and weight.window is weight.held.whole
            repeat = weight.held.repeat if is_whole else None
            if repeat and (result := repeat(x, bias)) is not None:
                return result
        with _Unwatched():
            if func is not _ATTENTION:
                return functions.HANDLERS.get(func, functions.call)(func, args, kwargs or {})
        return functions.attention()(*args, **kwargs)

    @classmethod
    @untraced
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with _Unwatched():
            return dispatch.call(func, args, kwargs or {})

    def fsdp_pre_all_gather(
        self, mesh: Any, shape: torch.Size, strides: Any, module: nn.Module, policy: Any
    ) -> Any:
        return fsdp.before_gather(self, mesh, shape, module, policy)

    def fsdp_post_all_gather(
        self, gathered: Sequence[Tensor], form: Any, dtype: torch.dtype, *, out: Any = None
    ) -> Any:
        return fsdp.after_gather(self.held, gathered, form, out)

    # torch.compile takes the planes as attributes.
    codes = property(lambda self: self.held.planes[0])
    scales = property(lambda self: self.held.planes[1])

    def __tensor_flatten__(self) -> tuple[list[str], _Context]:
        held = self.held
        # The compiler calls this, and so do the guards of code that it made for another tensor.
        held.is_written_unseen |= torch._guards.CompileContext.try_get() is not None
        held.forget()
        context = (held.shape, held.dtype, held.encoding, held.decision, self.window.offset)
        return ["codes", "scales"][: len(held.planes)], context

    @staticmethod
    def __tensor_unflatten__(
        inner: Mapping[str, Tensor], context: _Context, shape: Sequence[int], strides: Sequence[int]
    ) -> "Stored":
        planes = [inner[name] for name in ("codes", "scales") if name in inner]
        window = Window(tuple(map(int, shape)), tuple(map(int, strides)), context[4])
        return Stored(Held(planes, *context[:4]), window)

    @classmethod
    def __metadata_guard__(cls, old: _Context, new: _Context) -> bool:
        """Blocks that differ only in their tensors' names share their compiled code."""
        return old == (*new[:3], replace(new[3], name=old[3].name), new[4])

    def _stable_hash_for_caching(self) -> str:
        """What the code that torch.compile keeps on disk depends on."""
        held, codes = self.held, self.held.planes[0]
        facts = (held.shape, held.dtype, held.encoding, held.decision, self.window, codes.device)
        with _Unwatched():
            modes = (self.requires_grad, self.is_inference())
        return hashlib.sha256(repr((__version__, facts, modes)).encode()).hexdigest()

    def attributes(self) -> dict[str, Any]:
        """What others have noted on this tensor, such as that it is a parameter."""
        self._clear_non_serializable_cached_data()  # type: ignore[no-untyped-call]
        return {key: value for key, value in vars(self).items() if key not in _OWN_ATTRIBUTES}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stored":
        if not self.is_leaf:
            raise RunError(f"expected to copy a leaf, found a view of '{self.decision.name}'")
        held = self.held
        if id(held) not in memo:
            memo[id(held)] = held.like([plane.clone() for plane in held.planes], held.shape)
        result = Stored(memo[id(held)], self.window)
        result.is_alias = self.is_alias
        vars(result).update(copy.deepcopy(self.attributes(), memo))
        result.requires_grad_(self.requires_grad)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A model keeps its planes. A state dict becomes plain, so that it loads anywhere."""
        if self.is_alias and not isinstance(self, nn.Parameter):
            values = self.decode().contiguous().requires_grad_(self.requires_grad)
            return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        return _rebuild, (self.held, self.window, self.requires_grad, self.attributes())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        shape, dtype = list(self.window.shape), self.held.dtype
        return f"Stored('{self.decision.name}', {self.encoding.format}, {shape}, {dtype})"


def _as_parameter(tensor: Tensor, requires_grad: bool) -> Stored:
    if not isinstance(tensor, Stored):
        raise RunError(
            "a plain tensor cannot take the place of a parameter that diecast.apply has encoded; "
            "load with load_state_dict or weights=, and offload to the CPU, not to disk"
        )
    return cast(Stored, nn.Parameter(tensor, requires_grad))


def _rebuild(held: Held, window: Window, requires_grad: bool, attributes: dict[str, Any]) -> Stored:
    result = Stored(held, window)
    vars(result).update(attributes)
    result.requires_grad_(requires_grad)
    return result


@dataclass
class Guard:
    """The hook on the gradient of a parameter that is quantised, or wider than its model."""

    decision: Decision

    def __call__(self, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        if is_quantised(self.decision.storage):
            raise RunError(
                f"'{self.decision.name}' is stored in {self.decision.storage.format}, so it cannot "
                "train, and the backward pass gives it a gradient; set 'frozen: true' in its rule, "
                "or call requires_grad_(False) on it, or to train it use 'gather', not 'storage'"
            )
        warnings.warn(
            f"a parameter that trains is stored in fp32, but the model is in {gradient.dtype}, and "
            "so are its gradients, optimiser state and checkpoints; load the model in fp32 before "
            "diecast.apply [narrow-gradients]",
            DiecastWarning,
            stacklevel=1,
        )


def install(model: nn.Module, decisions: Mapping[Tensor, Decision]) -> None:
    """Replaces those parameters and buffers one at a time, keeps ties, and frees their memory."""
    installing.install(model, decisions)
    fsdp.note_model(model.modules())
