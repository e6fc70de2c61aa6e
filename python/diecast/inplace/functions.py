"""What PyTorch's functions do with a Stored, above autograd, where a product is still one call."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from diecast.errors import RunError
from diecast.inplace import ops, picks, products, stored
from diecast.inplace.held import Held

Arguments = dict[str, Any]
Handler = Callable[[Any, Any, Arguments], Any]

HANDLERS: dict[Any, Handler] = {}
_INDICES = (torch.int64, torch.int32)


def _handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def call(func: Any, args: Any, kwargs: Arguments) -> Any:
    """Serves the functions that have no handler."""
    # transformers registers this op when it is imported, and calls it under torch.compile.
    if getattr(func, "__name__", "").startswith("grouped_mm_fallback"):
        return _grouped_mm(func, args, kwargs)
    return func(*args, **kwargs)


@functools.cache
def attention() -> Any:
    """PyTorch's attention, without its check for subclasses, so that its products come here."""
    original = F.multi_head_attention_forward
    names = original.__globals__ | {"has_torch_function": lambda _: False}
    return types.FunctionType(original.__code__, names, argdefs=original.__defaults__)


def _has_rank(tensor: Any, rank: int) -> bool:
    return type(tensor) is stored.Stored and len(tensor.window.shape) == rank


def _argument(args: Any, kwargs: Arguments, position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def _decoded(func: Any, args: Any, kwargs: Arguments, bias: Any = None) -> Any:
    if (out := kwargs.get("out")) is not None:
        rest = {name: arg for name, arg in kwargs.items() if name != "out"}
        result = products.multiply_decoded(func, args, rest, bias)
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
    if "out_dtype" in kwargs or isinstance(args[-1] if args else None, torch.dtype):
        return func(*args, **kwargs)
    return products.multiply_decoded(func, args, kwargs, bias)


@_handles(F.linear)
def _linear(func: Any, args: Any, kwargs: Arguments) -> Any:
    if len(args) == 3:
        x, weight, bias = args
    else:
        x, weight = _argument(args, kwargs, 0, "input"), _argument(args, kwargs, 1, "weight")
        bias = kwargs.get("bias")
    if type(weight) is stored.Stored and "out" not in kwargs:
        shape = weight.window.shape
        if len(shape) == 2 and (bias is None or bias.shape == shape[:1]):
            return products.multiply(x, weight, 1, bias)
    return _decoded(func, args, kwargs, bias)


@_handles(torch.addmm, Tensor.addmm)
def _addmm(func: Any, args: Any, kwargs: Arguments) -> Any:
    if len(args) == 3 and not kwargs:
        bias, x, weight = args
        if _has_rank(weight, 2) and x.dim() == 2 and bias.shape == weight.window.shape[1:]:
            return products.multiply(x, weight, 0, bias)
    return _add_to_product(func, args, kwargs)


def _fuse(left: Tensor, right: Tensor) -> Tensor | None:
    is_right = isinstance(right, stored.Stored)
    weight: Any = right if is_right else left
    x = left if is_right else right
    if isinstance(x, picks.Picked) or not isinstance(x, Tensor) or not x.dim():
        return None
    numbers = None
    if _has_rank(weight, 3) and x.dim() == 3 and x.shape[0] == weight.shape[0]:
        numbers = torch.arange(x.shape[0], device=x.device)[:, None]
        numbers = numbers.expand(-1, x.shape[1 if is_right else 2])
    elif not _has_rank(weight, 2):
        return None
    if is_right or x.dim() == 1:
        return products.multiply(x, weight, 0 if is_right else 1, numbers=numbers)
    return products.multiply(x.mT, weight, 1, numbers=numbers).mT.contiguous()


_RANKS = {torch.mm: (2, 2), torch.bmm: (3, 3), torch.mv: (2, 1)}
_RANKS |= {Tensor.mm: (2, 2), Tensor.bmm: (3, 3), Tensor.mv: (2, 1)}


@_handles(*_RANKS, torch.matmul, torch.linalg.matmul, Tensor.matmul, Tensor.__matmul__)
def _matmul(func: Any, args: Any, kwargs: Arguments) -> Any:
    if len(args) == 2 and not kwargs:
        is_valid = func not in _RANKS or _RANKS[func] == (args[0].dim(), args[1].dim())
        if is_valid and (result := _fuse(*args)) is not None:
            return result
    return _decoded(func, args, kwargs)


@_handles(Tensor.__rmatmul__)
def _reversed_matmul(func: Any, args: Any, kwargs: Arguments) -> Any:
    return _matmul(torch.matmul, args[::-1], kwargs)


@_handles(torch._grouped_mm)
def _grouped_mm(func: Any, args: Any, kwargs: Arguments) -> Any:
    ends = _argument(args, kwargs, 2, "offs")
    has_options = len(args) > 3 or any(v is not None for k, v in kwargs.items() if k != "offs")
    if len(args) < 2 or ends is None or has_options:
        return func(*args, **kwargs)
    x, stack = args[:2]
    if not _has_rank(stack, 3) or x.dim() != 2 or ends.shape != stack.shape[:1]:
        return products.multiply_decoded(func, args, kwargs)
    rows = torch.arange(x.shape[0], device=x.device, dtype=ends.dtype)
    numbers = torch.searchsorted(ends, rows, right=True)
    # Rows after the last group belong to no expert, and may hold anything.
    is_used = (numbers < len(ends))[:, None]
    numbers = numbers.clamp(max=len(ends) - 1)
    return products.multiply(x.where(is_used, 0), stack, 0, numbers=numbers).where(is_used, 0)


@_handles(
    *(F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d),
    torch.convolution,
)
def _convolve(func: Any, args: Any, kwargs: Arguments) -> Any:
    return _decoded(func, args, kwargs, _argument(args, kwargs, 2, "bias"))


@_handles(torch.baddbmm, torch.addbmm, torch.addmv, Tensor.baddbmm, Tensor.addbmm, Tensor.addmv)
def _add_to_product(func: Any, args: Any, kwargs: Arguments) -> Any:
    return _decoded(func, args, kwargs, _argument(args, kwargs, 0, "input"))


@_handles(F.bilinear)
def _bilinear(func: Any, args: Any, kwargs: Arguments) -> Any:
    return _decoded(func, args, kwargs, _argument(args, kwargs, 3, "bias"))


_handles(torch.einsum, torch.tensordot, torch.inner, Tensor.inner)(_decoded)


@_handles(
    *(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu),
    *(torch.lstm_cell, torch.gru_cell, torch.rnn_tanh_cell, torch.rnn_relu_cell),
)
def _recur(func: Any, args: Any, kwargs: Arguments) -> Any:
    return products.recur(func, args, kwargs)


def _limit_norms(table: Tensor, ids: Tensor, options: Arguments) -> None:
    torch.embedding_renorm_(table.detach(), ids, options["max_norm"], options["norm_type"])


@_handles(F.embedding_bag)
def _embedding_bag(func: Any, args: Any, kwargs: Arguments) -> Any:
    ids, table = args
    if not _has_rank(table, 2):
        return func(*args, **kwargs)
    if kwargs["max_norm"] is not None:
        _limit_norms(table, ids, kwargs)
    values = products.cast(products.use(table, table.decision.lookup.compute), table.held.dtype)
    return func(ids, values, **kwargs | {"max_norm": None})


@_handles(F.embedding)
def _embedding(func: Any, args: Any, kwargs: Arguments) -> Any:
    # F.embedding passes its options by name.
    ids, table = args
    if not _has_rank(table, 2):
        return func(*args, **kwargs)
    count, padding = table.window.shape[0], kwargs["padding_idx"]
    if padding is not None and not -count <= padding < count:
        return func(*args, **kwargs)
    if kwargs["max_norm"] is not None:
        _limit_norms(table, ids, kwargs)
    padding = -1 if padding is None else padding % count
    return products.look_up(table, ids, padding, kwargs["scale_grad_by_freq"], kwargs["sparse"])


@_handles(Tensor.__getitem__)
def _index(func: Any, args: Any, kwargs: Arguments) -> Any:
    tensor, index = args
    is_list = isinstance(index, Tensor) and index.dim() == 1 and index.dtype in _INDICES
    if is_list and _has_rank(tensor, 3) and products.find_planes(tensor):
        return picks.pick(tensor, index)
    return func(*args)


def _run_wide(func: Any, args: Any, kwargs: Arguments, dtype: torch.dtype) -> Any:
    """Runs an op on its uses' values, in fp32 if a use is wider than the model."""
    tensors = products.find_stored(args, kwargs)
    is_wide = any(t.decision.other.compute.itemsize > t.held.dtype.itemsize for t in tensors)

    def convert(tensor: Tensor) -> Tensor:
        is_widened = is_wide and tensor.dtype in (torch.bfloat16, torch.float16)
        work = torch.float32 if is_widened else tensor.dtype
        return products.cast(products.use_as_other(tensor), work)

    args, kwargs = products.map_tensors(convert, args, kwargs)
    result = func(*args, **kwargs)
    return result.to(dtype) if is_wide else result


@_handles(F.layer_norm, F.rms_norm, F.group_norm, torch.layer_norm, torch.rms_norm)
def _normalise(func: Any, args: Any, kwargs: Arguments) -> Any:
    return _run_wide(func, args, kwargs, _argument(args, kwargs, 0, "input").dtype)


@_handles(
    *(torch.add, torch.sub, torch.mul, Tensor.add, Tensor.sub, Tensor.mul),
    *(Tensor.__add__, Tensor.__sub__, Tensor.__mul__),
)
def _scale_or_shift(func: Any, args: Any, kwargs: Arguments) -> Any:
    """Spread over an activation, a tensor is used. An optimiser's arithmetic needs the master."""
    if len(args) == 2 and not kwargs and all(isinstance(arg, Tensor) for arg in args):
        tensor, other = args if isinstance(args[0], stored.Stored) else args[::-1]
        if other.dim() > tensor.dim():
            return _run_wide(func, args, kwargs, torch.result_type(*args))
    return func(*args, **kwargs)


@_handles(Tensor.add_, Tensor.sub_, Tensor.mul_, Tensor.__iadd__, Tensor.__isub__, Tensor.__imul__)
def _scale_or_shift_in_place(func: Any, args: Any, kwargs: Arguments) -> Any:
    if len(args) == 2 and not isinstance(args[0], stored.Stored) and args[0].dim() > args[1].dim():
        args = (args[0], products.use_as_other(args[1]))
    return func(*args, **kwargs)


@_handles(Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
def _set_requires_grad(func: Any, args: Any, kwargs: Arguments) -> Any:
    result = func(*args, **kwargs)
    if args[0].requires_grad and args[0].is_leaf:
        args[0].guard()
    return result


@_handles(torch._has_compatible_shallow_copy_type)
def _can_set_data(func: Any, args: Any, kwargs: Arguments) -> Any:
    """Otherwise `Module.half` would put a plain tensor in the place of one on the meta device."""
    return isinstance(args[0], stored.Stored)


def check_dtype(held: Held, dtype: torch.dtype) -> None:
    if dtype is not held.dtype:
        raise RunError(
            f"the policy for '{held.decision.name}' was applied in {held.dtype}, so it cannot "
            f"become {dtype}; convert the model before diecast.apply"
        )


@_handles(Tensor.data.__set__)  # type: ignore[attr-defined]
def _set_data(func: Any, args: Any, kwargs: Arguments) -> None:
    """As for a plain tensor, this rebinds: an earlier `.data` keeps the old values."""
    tensor, new = args
    held = tensor.held
    check_dtype(held, new.dtype)
    is_encoded = isinstance(new, stored.Stored) and new.decision == held.decision
    if not is_encoded or new.encoding != held.encoding:
        values = new.decode(torch.float32) if isinstance(new, stored.Stored) else new.detach()
        new = stored.Stored(held.like(held.encode(values, held.encoding), new.shape))
    func(tensor, new)
    tensor.held, tensor.window, tensor.exposed = new.held, new.window, None


@_handles(torch.clone, Tensor.clone)
def _clone(func: Any, args: Any, kwargs: Arguments) -> Any:
    """A copy to work on is plain. DTensor calls the op itself, and so keeps the planes."""
    values = _argument(args, kwargs, 0, "input") * 1
    layout = kwargs.get("memory_format", torch.preserve_format)
    return values if layout is torch.preserve_format else values.clone(memory_format=layout)


def _is_called_by(package: str, file: str) -> bool:
    """Whether the innermost caller from that package is in that file."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(f"{package}."):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.endswith(file)


@_handles(torch.chunk)
def _chunk(func: Any, args: Any, kwargs: Arguments) -> Any:
    """`distribute_tensor` scatters these, in a nested list where PyTorch looks for no subclass."""
    if args and args[0].is_state and _is_called_by("torch.distributed", "placement_types.py"):
        args = (args[0].decode(), *args[1:])
    return func(*args, **kwargs)


@_handles(Tensor.new_zeros)
def _new_zeros(func: Any, args: Any, kwargs: Arguments) -> Any:
    """FSDP2 pads a shard with this. For a model, which makes a state so, the zeros are plain."""
    if not _is_called_by("torch.distributed.fsdp", "_fsdp_param.py"):
        return func(*args, **kwargs)
    held, shape = args[0].held, args[1]
    layout = ops.describe(shape, held.encoding)
    planes = [held.planes[0].new_zeros(each.shape, dtype=each.dtype) for each in layout]
    result = stored.Stored(held.like(planes, shape))
    result.held.is_blank = True
    return result


@_handles(Tensor.data_ptr)
def _data_ptr(func: Any, args: Any, kwargs: Arguments) -> int:
    """Whoever asks, as safetensors does, will read values in the presented dtype there."""
    tensor = args[0]
    held = tensor.held
    if type(held.planes[0]) is not Tensor or tensor.is_meta:
        return 0
    # Only a state dict lets go of the copy, so that a model is saved one shard at a time.
    tensor.exposed = held.expose(keeps=not tensor.is_state)
    address: int = tensor.exposed.data_ptr() + tensor.window.offset * held.dtype.itemsize
    return address


@_handles(Tensor.storage, Tensor.untyped_storage)
def _storage(func: Any, args: Any, kwargs: Arguments) -> Any:
    """safetensors and transformers find tied tensors by this address. Once it has asked for
    `data_ptr`, whoever saves a state dict expects that to point into the storage."""
    tensor = args[0]
    if tensor.is_state and (tensor.exposed is not None or tensor.held.is_exposed):
        tensor.exposed = tensor.held.expose(keeps=False)
        return tensor.exposed.untyped_storage()
    return tensor.held.planes[0].untyped_storage() if func is Tensor.storage else func(tensor)


@_handles(Tensor.tolist, Tensor.__format__)
def _export_copy(func: Any, args: Any, kwargs: Arguments) -> Any:
    is_named = func is Tensor.__format__ and args[0].dim()
    return repr(args[0]) if is_named else func(args[0].decode(), *args[1:], **kwargs)


@_handles(Tensor.numpy, Tensor.__array__)
def _numpy(func: Any, args: Any, kwargs: Arguments) -> Any:
    array = func(args[0].decode().requires_grad_(args[0].requires_grad), *args[1:], **kwargs)
    array.flags.writeable = False  # A write would not reach the tensor.
    return array


@_handles(Tensor.__dlpack__, Tensor.share_memory_, Tensor.apply_, Tensor.map_, Tensor.map2_)
def _refuse(func: Any, args: Any, kwargs: Arguments) -> Any:
    tensor = next(arg for arg in args if isinstance(arg, stored.Stored))
    raise RunError(
        f"{func.__name__} needs plain memory, and '{tensor.decision.name}' is held in "
        f"{tensor.encoding.format}; call decode() on it for a plain copy"
    )
