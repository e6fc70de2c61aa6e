"""Gives traced views and slices shapes that hold for every size.

PyTorch derives them case by case, from the example's strides and from whether a bound reaches past
its end, so each would hold only for sizes like the example's.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._prims_common import infer_size
from torch._subclasses.fake_tensor import FakeTensorMode

from diecast.exporter.decisions import Decisions

_aten = torch.ops.aten
_Rule = Callable[..., Any]
_min: _Rule = torch.sym_min
_max: _Rule = torch.sym_max


def _view(decisions: Decisions, rule: _Rule, x: Any, shape: Any) -> Any:
    if not any(isinstance(n, torch.SymInt) for n in (*x.shape, *shape)):
        return rule(x, shape)
    shape = infer_size(tuple(shape), x.numel())
    with decisions.choosing_layout():
        strided = rule(x, shape)
        return x.as_strided(shape, strided.stride(), strided.storage_offset())


def _clamp(position: int, size: Any) -> Any:
    return _min(position, size) if position >= 0 else _max(size + position, 0)


def _count_between(start: int, end: int | None, size: Any) -> Any:
    """Spelled so that x[2:] and x[:-2] get the same size, and x[-1:] gets 1."""
    if end is None or end == sys.maxsize:
        return _max(size - start, 0) if start >= 0 else _min(-start, size)
    if start >= 0:
        return _max((size + end if end < 0 else _clamp(end, size)) - start, 0)
    return _max(_clamp(end, size) - _clamp(start, size), 0)


def _slice(
    decisions: Decisions,
    rule: _Rule,
    x: Any,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    is_fixed = not any(isinstance(n, torch.SymInt) for n in (start, end, step))
    if not (is_fixed and x.dim() and isinstance(x.shape[dim], torch.SymInt)):
        return rule(x, dim, start, end, step)
    with decisions.choosing_layout():
        strided, shape = rule(x, dim, start, end, step), list(x.shape)
        shape[dim] = (_count_between(start or 0, end, shape[dim]) + step - 1) // step
        return x.as_strided(shape, strided.stride(), strided.storage_offset())


def _dispatch(
    decisions: Decisions, rule: _Rule, mode: Any, op: Any, types: Any, args: Any, kwargs: Any
) -> Any:
    def theirs(*args: Any, **kwargs: Any) -> Any:
        return mode.__torch_dispatch__(op, types, args, kwargs)

    return rule(decisions, theirs, *args, **(kwargs or {}))


@contextlib.contextmanager
def general_shapes(decisions: Decisions) -> Iterator[None]:
    rules: dict[Any, _Rule] = {
        _aten.view.default: _view,
        _aten._unsafe_view.default: _view,
        _aten.slice.Tensor: _slice,
    }
    library = torch.library.Library("aten", "FRAGMENT")  # type: ignore[no-untyped-call]
    try:
        for op, rule in rules.items():
            ours = functools.partial(_dispatch, decisions, rule)
            torch.library.register_torch_dispatch(op, FakeTensorMode, ours, lib=library)
        yield
    finally:
        # The rules last as long as their library.
        del library
