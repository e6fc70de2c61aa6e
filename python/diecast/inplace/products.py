"""Products and lookups on a Stored, in the dtypes that were decided, and their gradients."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad
from torch.utils._pytree import tree_map_only

from diecast.errors import RunError
from diecast.inplace import ops, stored
from diecast.inplace.decisions import Encoding
from diecast.inplace.dynamo import untraced
from diecast.inplace.held import Held, find_cut
from diecast.inplace.repeats import find_repeat

Dtypes = tuple[torch.dtype, torch.dtype, torch.dtype]
"""A product's compute and output, and the dtype that its result is presented in."""

_Unwatched = torch._C.DisableTorchFunctionSubclass


def choose_dtypes(held: Held) -> Dtypes:
    use, dtype = held.decision.product, held.dtype
    compute, output = use.compute, use.output
    if torch._C._is_any_autocast_enabled():
        device = held.planes[0].device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            narrow = torch.get_autocast_dtype(device)
            if use.follows_autocast:
                return narrow, narrow, narrow
            dtype = narrow if output is narrow else dtype
    return compute, output, output if output.itemsize > dtype.itemsize else dtype


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


@functools.cache
def _is_slow_on_cpu(dtype: torch.dtype) -> bool:
    if dtype is torch.bfloat16:
        return not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype is torch.float16 and not torch.ops.mkldnn._is_mkldnn_fp16_supported()


def _working_dtype(compute: torch.dtype, tensor: Tensor) -> torch.dtype:
    """For PyTorch's own products. In fp32 they have the same terms and sums, and a processor that
    has no 16-bit instructions is many times faster."""
    return torch.float32 if tensor.is_cpu and _is_slow_on_cpu(compute) else compute


def _run(function: type[Function], *args: Any) -> Tensor:
    """Autograd's bookkeeping takes longer than a small product, so it is skipped if it can be."""
    result: Tensor
    if forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and any(isinstance(a, Tensor) and a.requires_grad for a in args)
    ):
        if torch._C._are_functorch_transforms_active():
            raise RunError("torch.func cannot differentiate an encoded weight's use; use autograd")
        result = function.apply(*args)  # type: ignore[no-untyped-call]
    else:
        result = function.forward(*args)
    return result


class _Use(Function):
    @staticmethod
    def forward(tensor: stored.Stored, dtype: torch.dtype) -> Tensor:
        return tensor.held.use(tensor.window, dtype).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.reduce = inputs[0].decision.reduce

    @staticmethod
    @untraced
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.to(ctx.reduce), None


def use(tensor: stored.Stored, dtype: torch.dtype) -> Tensor:
    """The values that a use reads, which have passed through the gather format."""
    if torch.is_grad_enabled() and tensor.requires_grad:
        return _run(_Use, tensor, dtype)
    return tensor.held.use(tensor.window, dtype)


def use_as_other(tensor: Any) -> Any:
    if isinstance(tensor, stored.Stored):
        return use(tensor, tensor.decision.other.compute)
    return tensor


def find_planes(weight: stored.Stored) -> tuple[list[Tensor], Encoding, bool] | None:
    """A view's own gathered planes, if it has any, and whether it swaps their last two axes."""
    held, window = weight.held, weight.window
    planes, encoding = held.gathered()
    if window is held.whole:
        return planes, encoding, False
    if is_transposed := not window.is_dense():
        window = window.transposed()
    if window == held.whole:
        return planes, encoding, is_transposed
    cut = find_cut(held.shape, encoding, window)
    return cut and (cut.take(planes), cut.encoding, is_transposed)


def without_autocast(device: torch.device) -> Any:
    if not torch._C._is_any_autocast_enabled():
        return contextlib.nullcontext()
    kind = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
    return torch.autocast(kind, enabled=False)


def _sum_outer_products(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """`left.T @ right`, whose fp32 sums are rounded once, to `dtype`."""
    with without_autocast(left.device):
        if left.dtype is dtype is _working_dtype(dtype, left):
            return left.T @ right
        if left.is_cuda and left.dtype is not torch.float32:
            return torch.mm(left.T, right, torch.float32).to(dtype)
        return (left.float().T @ right.float()).to(dtype)


@torch.library.custom_op("diecast::experts_gradient", mutates_args=())
def _sum_for_each_expert(
    left: Tensor, right: Tensor, numbers: Tensor, count: int, dtype: torch.dtype
) -> Tensor:
    result = left.new_empty((count, left.shape[1], right.shape[1]), dtype=dtype)
    for number in range(count):
        chosen = numbers == number
        if left.is_cpu:
            factors = left[chosen], right[chosen]
        else:  # To select rows would wait for the device.
            factors = left.where(chosen[:, None], 0), right.where(chosen[:, None], 0)
        result[number] = _sum_outer_products(*factors, dtype)
    return result


@_sum_for_each_expert.register_fake
def _(left: Tensor, right: Tensor, numbers: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    return left.new_empty((count, left.shape[1], right.shape[1]), dtype=dtype)


class _Product(Function):
    """`x` times a matrix, or times the matrices `numbers` of a stack, summed over their `axis`."""

    @staticmethod
    def forward(
        x: Tensor,
        weight: stored.Stored,
        bias: Tensor | None,
        numbers: Tensor | None,
        axis: int,
        dtypes: Dtypes,
    ) -> Tensor:
        if found := find_planes(weight):
            planes, encoding, is_transposed = found
        else:
            # No kernel reads such a view, so its decoded values take the place of its planes.
            values = weight.held.read(weight.window, dtypes[0], is_use=True)
            planes, is_transposed = [values.contiguous()], False
            encoding = Encoding(str(dtypes[0]), ())
        axis ^= is_transposed
        if numbers is None:
            return ops.linear(x, planes, encoding, axis, bias, *dtypes)
        return ops.experts(x, numbers, planes, encoding, axis + 1, *dtypes)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        x, ctx.weight, _, numbers, ctx.axis, ctx.dtypes = inputs
        # The weight is no saved tensor, since a hook that offloads those might decode it.
        ctx.held, ctx.writes, ctx.dtype = ctx.weight.held, ctx.weight.held.writes, x.dtype
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, numbers)

    @staticmethod
    @untraced
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, numbers = ctx.saved_tensors
        weight, held, (compute, output, _) = ctx.weight, ctx.held, ctx.dtypes
        dx = dw = db = None
        if ctx.needs_input_grad[0]:
            if held.writes != ctx.writes or weight.held is not held:
                raise RunError(
                    f"'{held.decision.name}' has changed since the forward pass, and the backward "
                    "pass needs it; run backward() before updating it"
                )
            with _Unwatched():
                dtypes = (compute, output, ctx.dtype)
                dx = _run(_Product, dy, weight, None, numbers, 1 - ctx.axis, dtypes)
        rows = dy.reshape(dy.shape[:-1].numel(), dy.shape[-1])
        if ctx.needs_input_grad[1]:
            factors = rows.to(compute), x.reshape(rows.shape[0], x.shape[-1]).to(compute)
            left, right = factors if ctx.axis else factors[::-1]
            reduce = held.decision.reduce
            dtype = held.dtype if reduce is torch.float32 else reduce
            if numbers is None:
                dw = _sum_outer_products(left, right, dtype)
            else:
                count = weight.window.shape[0]
                dw = _sum_for_each_expert(left, right, numbers.flatten(), count, dtype)
        if ctx.needs_input_grad[2]:
            db = rows.sum(0, dtype=torch.float32)
        return dx, dw, db, None, None, None


def multiply(
    x: Tensor,
    weight: stored.Stored,
    axis: int,
    bias: Tensor | None = None,
    numbers: Tensor | None = None,
) -> Tensor:
    held = weight.held
    dtypes = choose_dtypes(held)
    if type(x) is stored.Stored:
        x = use(x, x.decision.product.compute)
    if type(bias) is stored.Stored:
        bias = use_as_other(bias)
    is_recorded = forward_ad._current_level >= 0 or (
        torch.is_grad_enabled()
        and (x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad))
    )
    if not is_recorded and numbers is None and weight.window is held.whole:
        planes, encoding = held.gathered()
        result = ops.linear(x, planes, encoding, axis, bias, *dtypes)
        if axis == 1 and planes is held.planes and not torch.compiler.is_compiling():
            # Shapes that change at each call, as those of an expert do, would never repeat.
            if x.shape == held.latest_shape and not (held.repeat and held.repeat.shape == x.shape):
                held.repeat = find_repeat(x, planes, encoding, bias, dtypes, result)
            held.latest_shape = x.shape
        return result
    return _run(_Product, x, weight, bias, numbers, axis, dtypes)


class _Lookup(Function):
    @staticmethod
    def forward(table: stored.Stored, ids: Tensor, dtype: torch.dtype, options: Any) -> Tensor:
        found = find_planes(table)
        if found and not found[2]:
            values = ops.lookup(ids, found[0], found[1], dtype)
        else:
            values = table.held.read(table.window, dtype, is_use=True)
            values = values.index_select(0, ids.flatten()).view(*ids.shape, *values.shape[1:])
        return values.to(table.held.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        table, ids, ctx.compute, ctx.options = inputs
        ctx.shape, ctx.reduce = table.window.shape, table.decision.reduce
        ctx.save_for_backward(ids)

    @staticmethod
    @untraced
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (ids,) = ctx.saved_tensors
        rows = dy.to(ctx.compute).float()
        gradient = torch.ops.aten.embedding_backward(rows, ids, ctx.shape[0], *ctx.options)
        return gradient.to(ctx.reduce), None, None, None


def look_up(table: stored.Stored, ids: Tensor, *options: Any) -> Tensor:
    """The options are the last three of `torch.embedding`."""
    return _run(_Lookup, table, ids, table.decision.lookup.compute, options)


def map_tensors(convert: Callable[[Tensor], Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """As `tree_map_only`, which would take longer than a small convolution."""

    def visit(arg: Any) -> Any:
        if type(arg) in (list, tuple) and arg and isinstance(arg[0], Tensor):
            return [*map(visit, arg)]
        return convert(arg) if isinstance(arg, Tensor) else arg

    return [*map(visit, args)], {name: visit(arg) for name, arg in kwargs.items()}


def find_stored(args: Any, kwargs: dict[str, Any]) -> list[stored.Stored]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, args, kwargs)
    return [each for each in tensors if isinstance(each, stored.Stored)]


def multiply_decoded(func: Any, args: Any, kwargs: dict[str, Any], bias: Any = None) -> Any:
    """Runs one of PyTorch's own products. `bias` is the argument that is added, if one is."""
    weights = [each for each in find_stored(args, kwargs) if each is not bias]
    if not weights:
        args, kwargs = map_tensors(lambda each: use_as_other(each).to(each.dtype), args, kwargs)
        return func(*args, **kwargs)
    chosen = {id(weight): choose_dtypes(weight.held) for weight in weights}
    compute, output, dtype = chosen[id(weights[-1])]
    is_uniform = all(each[:2] == (compute, compute) for each in chosen.values())
    work = _working_dtype(compute, weights[0]) if is_uniform else torch.float32

    def convert(arg: Tensor) -> Tensor:
        if arg is bias:
            return cast(use_as_other(arg), work)
        if isinstance(arg, stored.Stored):
            return cast(use(arg, chosen[id(arg)][0]), work)
        return cast(cast(arg, compute), work) if arg.is_floating_point() else arg

    args, kwargs = map_tensors(convert, args, kwargs)
    with without_autocast(weights[0].device):
        return cast(cast(func(*args, **kwargs), output), dtype)


def recur(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs a recurrent layer or cell. It is one op, so only its weights can be rounded."""
    tensors = find_stored(args, kwargs)
    own = tensors[0].held.dtype
    uses = {id(t): t.decision.product if t.dim() == 2 else t.decision.other for t in tensors}
    is_wide = any(each.compute.itemsize > own.itemsize for each in uses.values())
    work = torch.float32 if is_wide else own

    def convert(arg: Tensor) -> Tensor:
        if isinstance(arg, stored.Stored):
            return cast(use(arg, uses[id(arg)].compute), work)
        return cast(arg, work) if arg.is_floating_point() and own is not torch.float32 else arg

    args, kwargs = map_tensors(convert, args, kwargs)
    result = func(*args, **kwargs)
    outputs = [uses[id(t)].output for t in tensors if t.dim() == 2]
    if is_wide and torch.float32 not in outputs:
        return tree_map_only(Tensor, lambda each: each.to(own), result)
    return result
