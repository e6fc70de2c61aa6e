"""What PyTorch's ops do with a Stored, below autograd.

A view shares the planes, a write encodes its result into them, and all else reads decoded values.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from diecast.errors import RunError
from diecast.inplace import stored
from diecast.inplace.held import Held, Rows, Window, find_cut

aten = torch.ops.aten
Arguments = dict[str, Any]


def _decoded(func: Any, args: Any, kwargs: Arguments) -> Any:
    def read(tensor: stored.Stored) -> Tensor:
        return tensor.held.read(tensor.window, tensor.held.dtype)

    args, kwargs = tree_map_only(stored.Stored, read, (args, kwargs))
    return func(*args, **kwargs)


def _alias(source: stored.Stored, window: Window) -> stored.Stored:
    # A view shares its source's version counter, which only an inference tensor lacks.
    if source.is_inference() == torch.is_inference_mode_enabled():
        result = stored.Stored(source.held, window)
    else:
        with torch.inference_mode(source.is_inference()):
            result = stored.Stored(source.held, window)
    result.is_alias, result.is_state = True, source.is_state
    return result


@functools.lru_cache(4096)
def _find_windows(
    func: Any, window: Window, dtype: torch.dtype, args: Any, options: Any
) -> Window | list[Window] | None:
    """Asks PyTorch for the geometry of a view. There is none if it reinterprets the bytes."""
    with _disable_current_modes():
        outline = torch.empty(1 << 48, dtype=dtype, device="meta").as_strided(*window)
        views = func(outline, *args, **dict(options))
    if not isinstance(views, Tensor):
        return [*map(Window.of, views)]
    return Window.of(views) if views.dtype is dtype and not views.is_neg() else None


def _hashable(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return tuple(map(_hashable, arg))
    return int(arg) if isinstance(arg, torch.SymInt) else arg


def _view(func: Any, args: Any, kwargs: Arguments) -> Any:
    source = args[0]
    held = source.held
    rest = _hashable(args[1:]), _hashable([*kwargs.items()])
    found = _find_windows(func, source.window, held.dtype, *rest)
    if found is None:
        raise RunError(
            f"'{held.decision.name}' is held in {held.encoding.format}, so it has no memory "
            f"in {held.dtype} for {func} to view; call decode() on it for a plain copy"
        )
    views = [_alias(source, w) for w in found] if isinstance(found, list) else _alias(source, found)
    if type(held.planes[0]) is Tensor:
        return views
    # A trace finds aliases by their storage.
    return return_and_correct_aliasing(func, args, kwargs, views)  # type: ignore[no-untyped-call]


def _own_planes(tensor: stored.Stored) -> list[Tensor] | None:
    held = tensor.held
    if tensor.window is held.whole or 0 in tensor.window.shape:
        return tensor.planes
    cut = find_cut(held.shape, held.encoding, tensor.window)
    return cut.take(held.planes) if cut and len(tensor.window.shape) == len(held.shape) else None


def _map_planes(func: Any, args: Any, kwargs: Arguments, **options: Any) -> Any:
    """Copies a tensor, or a range of its rows, plane by plane."""
    source = args[0]
    if (planes := _own_planes(source)) is None:
        return _decoded(func, args, kwargs)
    planes = [func(plane, *args[1:], **options) for plane in planes]
    return stored.Stored(source.held.like(planes, source.window.shape))


def _to_copy(func: Any, args: Any, kwargs: Arguments) -> Any:
    held = args[0].held
    dtype = kwargs.get("dtype") or held.dtype
    if dtype is held.dtype:
        options = {key: kwargs[key] for key in ("device", "non_blocking") if key in kwargs}
        return _map_planes(func, args, kwargs, **options)
    # A model that widens a tensor for a use in fp32 gets all the precision that is held.
    is_wide = torch.float32 in (held.decision.product.compute, held.decision.other.compute)
    values = held.read(args[0].window, torch.float32 if is_wide else held.dtype)
    return func(values, **kwargs)


def _clone(func: Any, args: Any, kwargs: Arguments) -> Any:
    if kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
        return _decoded(func, args, kwargs)
    return _map_planes(func, args, kwargs)


def _create(func: Any, args: Any, kwargs: Arguments) -> Any:
    """Ops such as `zeros_like` need no values, and give a plain tensor."""
    source = args[0]
    held = source.held
    is_materialised = func is aten.empty_like.default and source.is_meta and kwargs.get("device")
    if is_materialised and kwargs.get("dtype") in (None, held.dtype):  # As by `to_empty`.
        return _map_planes(func, args, kwargs, device=kwargs["device"])
    outline = held.planes[0].new_empty((), dtype=held.dtype).expand(source.window.shape)
    return func(outline, *args[1:], **kwargs)


def _copy_planes(target: stored.Stored, source: stored.Stored) -> bool:
    """Copies without rounding again, if the two have the same grid of scales."""
    held = target.held
    if source.encoding != held.encoding or source.window.shape != target.window.shape:
        return False
    into, planes = _own_planes(target), _own_planes(source)
    if planes is None and held.is_blank:
        raise RunError(
            f"a shard of '{held.decision.name}' begins inside a group of {held.encoding.format}'s "
            "scales; use a format with a scale for each row, or fewer ranks"
        )
    if into is None or planes is None:
        return False
    cut = find_cut(held.shape, held.encoding, target.window)
    if cut and not cut.owns_scales and not held.is_blank:
        return False
    for plane, new in zip(into, planes, strict=True):
        plane.copy_(new)
    held.note_write()
    return True


def _copy(func: Any, args: Any, kwargs: Arguments) -> Any:
    target, source = args[:2]
    if not isinstance(target, stored.Stored):
        return _decoded(func, args, kwargs)
    if isinstance(source, stored.Stored) and _copy_planes(target, source):
        return target
    held = target.held
    if target.window is held.whole and type(source) is Tensor and source.shape == held.shape:
        held.write(held.rows(held.whole), source.detach().to(held.planes[0].device))
        return target
    return _write(func, args, kwargs)


def _by_name(func: Any, args: Any, kwargs: Arguments) -> Arguments:
    return {
        each.name: arg for each, arg in zip(func._schema.arguments, args, strict=False)
    } | kwargs


@functools.cache
def _written_names(func: Any) -> tuple[str, ...]:
    arguments = func._schema.arguments
    return tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write)


def _write(func: Any, args: Any, kwargs: Arguments, names: tuple[str, ...] = ()) -> Any:
    named = _by_name(func, args, kwargs)
    written = tree_leaves([named.get(name) for name in names or _written_names(func)])
    targets = [each for each in written if isinstance(each, stored.Stored)]
    # Unless the op can write to the masters as they are, it runs in fp32 and is rounded once.
    widened = {t.held.dtype for t in targets if t.held.planes[0].dtype is not t.held.dtype}
    opened: dict[Held, tuple[Rows, Tensor]] = {}
    for target in targets:
        held = target.held
        if held not in opened:
            is_alone = sum(each.held is held for each in targets) == 1
            rows = held.rows(target.window if is_alone else held.whole)
            opened[held] = rows, rows.decode(torch.float32 if held.dtype in widened else held.dtype)
    identities = {id(each) for each in written}
    copies: list[tuple[Tensor, Tensor]] = []

    def substitute(tensor: Tensor) -> Tensor:
        dtype = torch.float32 if tensor.dtype in widened else tensor.dtype
        if not isinstance(tensor, stored.Stored):
            values = tensor.to(dtype)
        elif id(tensor) in identities:
            rows, around = opened[tensor.held]
            values = tensor.window.take(around, rows.start)
        else:
            values = tensor.held.read(tensor.window, dtype)
        if id(tensor) in identities:
            copies.append((tensor, values))
        return values

    inner_args, inner_kwargs = tree_map_only(Tensor, substitute, (args, kwargs))
    for name, arg in kwargs.items():
        if isinstance(arg, stored.Stored) and id(arg) in identities:
            # An op may resize its `out`, which must not happen to a master.
            inner_kwargs[name] = inner_kwargs[name].detach()
            copies.append((arg, inner_kwargs[name]))
    result = func(*inner_args, **inner_kwargs)
    for tensor, values in copies:
        if isinstance(tensor, stored.Stored):
            if values.shape != tensor.shape:
                raise RunError(f"{func} would change the shape of '{tensor.decision.name}'")
        elif values is not tensor:
            tensor.copy_(values)
    for held, (rows, around) in opened.items():
        held.write(rows, around)
    originals = {id(values): tensor for tensor, values in copies}
    return tree_map_only(Tensor, lambda each: originals.get(id(each), each), result)


def _communicate(func: Any, args: Any, kwargs: Arguments) -> Any:
    """A collective does not declare what it writes to, and does so after it has returned."""
    named = _by_name(func, args, kwargs)
    if func is not torch.ops.c10d.send.default:
        outputs = [arg for name, arg in named.items() if not name.startswith("input")]
        for tensor in tree_leaves(outputs):
            if isinstance(tensor, stored.Stored):
                if tensor.held.planes[0].dtype is not tensor.held.dtype:
                    raise RunError(
                        f"{func} cannot write to '{tensor.decision.name}', which is held in "
                        f"{tensor.encoding.format}; pass it a copy from decode(), and copy_ it back"
                    )
                tensor.held.note_write()
    return _decoded(func, args, kwargs)


def _broadcast(func: Any, args: Any, kwargs: Arguments) -> Any:
    """DistributedDataParallel begins with this. It ends before it returns, to encode the result."""
    values = [each.decode() if isinstance(each, stored.Stored) else each for each in args[0]]
    _, work = func(values, *args[1:], **kwargs)
    if work is not None:
        torch.distributed.Work.unbox(work).wait()
    for tensor, new in zip(args[0], values, strict=True):
        if tensor is not new:
            _copy(aten.copy_.default, (tensor, new), {})
    return args[0], work


def _refuse(func: Any, args: Any, kwargs: Arguments) -> Any:
    tensor = next(each for each in tree_leaves(args) if isinstance(each, stored.Stored))
    raise RunError(
        f"{func} needs plain memory, and '{tensor.decision.name}' is held in "
        f"{tensor.encoding.format}; do that before diecast.apply, or skip the tensor in the policy"
    )


def _record_stream(func: Any, args: Any, kwargs: Arguments) -> None:
    for plane in args[0].held.planes:
        func(plane, *args[1:], **kwargs)


_SPECIAL: dict[Any, Any] = {
    aten._to_copy.default: _to_copy,
    aten.clone.default: _clone,
    aten.copy_.default: _copy,
    aten._pin_memory.default: _map_planes,
    aten.is_pinned.default: lambda func, args, kwargs: func(args[0].held.planes[0], *args[1:]),
    aten.record_stream.default: _record_stream,
    aten.detach_.default: lambda func, args, kwargs: args[0],
}
_CREATING = (
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
)


def _decompose(func: Any, args: Any, kwargs: Arguments) -> Any:
    return func.decompose(*args, **kwargs)


def _read_or_write(func: Any, args: Any, kwargs: Arguments) -> Any:
    named = _by_name(func, args, kwargs)
    names = _written_names(func)
    if named.get("training", named.get("use_input_stats", "update_stats" in func.name())):
        # Batch norms update their statistics without declaring it.
        names = (*names, "running_mean", "running_var")
    if any(isinstance(each, stored.Stored) for each in tree_leaves([*map(named.get, names)])):
        return _write(func, args, kwargs, names)
    return _decoded(func, args, kwargs)


@functools.cache
def _choose(func: Any) -> Any:
    if func in _SPECIAL:
        return _SPECIAL[func]
    if func.namespace == "c10d":
        return _broadcast if func is torch.ops.c10d.broadcast_.default else _communicate
    if torch.Tag.inplace_view in func.tags:
        return _refuse
    if func.namespace == "aten" and func.overloadpacket.__name__ in _CREATING:
        return _read_or_write if _written_names(func) else _create
    if func.is_view:
        # In inference mode, ops that may or may not copy, such as `reshape`, arrive whole.
        is_composite = func.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        )
        return _decompose if is_composite else _view
    has_statistics = any(each.name == "running_mean" for each in func._schema.arguments)
    return _read_or_write if has_statistics or _written_names(func) else _decoded


def call(func: Any, args: Any, kwargs: Arguments) -> Any:
    return _choose(func)(func, args, kwargs)
