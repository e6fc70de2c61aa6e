"""Lets transformers' chunked recurrent layers take a dynamic length, with any number of chunks.

Their functions branch on the padding, or loop over the chunks in Python, and a trace would hold
only for lengths like the example's. Each is wrapped so that it sees neither.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

from diecast.exporter.ops.recurrence import linear_recurrence

_Function = Callable[..., Any]


def _count_chunks(length: torch.SymInt, size: int) -> Any:
    """A count of 1 would be traced as a constant, so an example of one chunk gets a spare one."""
    return (length + size - 1) // size + int(length.node.hint <= size)


def _padded(x: torch.Tensor, length: Any) -> torch.Tensor:
    """The layers are causal, so what follows the last position changes no earlier result."""
    return functional.pad(x, (*[0, 0] * (x.dim() - 2), 0, length - x.shape[1]))


def _mamba2(original: _Function, given: dict[str, Any], length: Any) -> Any:
    """It is given whole chunks, and so has no padding to test."""
    whole = _count_chunks(length, given["chunk_size"]) * given["chunk_size"]
    padded = {name: _padded(given[name], whole) for name in ("hidden_states", "dt", "B", "C")}
    return original(**given | padded).narrow(1, 0, length)


def _delta_rule(original: _Function, given: dict[str, Any], length: Any) -> Any:
    """It is given each chunk as a sequence of its own, and a loop then carries the state along.

    A chunk's results and last state are affine in its first state. Columns of zeros beside the
    values, with an identity as their first state, give the matrices of those maps.
    """
    size, query, value = given["chunk_size"], given["query"], given["value"]
    batch, count = query.shape[0], _count_chunks(length, size)
    depth, (heads, width) = query.shape[-1], value.shape[-2:]

    def as_chunks(x: torch.Tensor) -> torch.Tensor:
        return _padded(x.float(), count * size).reshape(batch * count, size, *x.shape[2:])

    chunks = {name: as_chunks(given[name]) for name in ("query", "key", "value", "g", "beta")}
    chunks["value"] = functional.pad(chunks["value"], (0, depth))
    start = functional.pad(torch.eye(depth, dtype=torch.float32, device=query.device), (width, 0))
    state = {"initial_state": start.expand(batch * count, heads, -1, -1)}
    results, last = original(**given | chunks | state | {"output_final_state": True})
    added, carried = last.reshape(batch, count, heads, depth, -1).split([width, depth], -1)
    states = linear_recurrence(carried, added).flatten(0, 1)
    local, reads = results.transpose(1, 2).split([width, depth], -1)
    whole = (local + reads @ states).transpose(1, 2).reshape(batch, count * size, heads, width)
    return whole.narrow(1, 0, length).to(query.dtype), None


# For each function, its wrapper and the arguments that concern a cache, which that leaves alone.
_WRAPPERS: dict[str, tuple[_Function, Sequence[str]]] = {
    "mamba2_chunk_scan": (_mamba2, ("initial_states", "return_final_states", "seq_idx")),
    "torch_chunk_gated_delta_rule": (
        _delta_rule,
        ("initial_state", "output_final_state", "cu_seqlens"),
    ),
}


def _call(module: Any, name: str, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
    wrapper, stateful = _WRAPPERS[name]
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    given = dict(bound.arguments)
    given |= given.pop("kwargs", {})
    length = next(iter(given.values())).shape[1]
    has_state = any(given.get(key) is not None and given[key] is not False for key in stateful)
    with contextlib.ExitStack() as stack:
        # For an export, it would solve a triangular system with a few ops for each row.
        if hasattr(module, switch := "is_torchdynamo_exporting"):
            stack.enter_context(mock.patch.object(module, switch, return_value=False))
        if has_state or not isinstance(length, torch.SymInt):
            return original(*args, **kwargs)
        return wrapper(original, given, length)


@contextlib.contextmanager
def any_number_of_chunks(model: torch.nn.Module) -> Iterator[None]:
    classes = {base for module in model.modules() for base in type(module).__mro__}
    paths = {cls.__module__ for cls in classes if cls.__module__.startswith("transformers.models.")}
    with contextlib.ExitStack() as stack:
        for module in map(sys.modules.get, paths):
            for name in _WRAPPERS:
                if original := getattr(module, name, None):
                    wrapped = functools.partial(_call, module, name, original)
                    stack.enter_context(mock.patch.object(module, name, wrapped))
        yield
