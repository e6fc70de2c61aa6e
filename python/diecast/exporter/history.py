"""Finds out whether a size that a model keeps from one call changes the result of a later one.

Traces can't tell: a table that was built for a longer input and is then cut is other ops than a
table of the right length, whether or not it has the same values. So the model itself is run.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast.exporter.state import Snapshot
from diecast.exporter.trace import Call, running


def _with_noise(x: torch.Tensor) -> torch.Tensor:
    """An example of zeros would hide a factor."""
    return torch.rand(x.shape).to(x) if x.is_floating_point() else x.detach().clone()


def _run(*calls: Call) -> list[torch.Tensor] | None:
    """The last call's inputs and results, or None if the model has no result for these calls."""
    before = Snapshot(calls[0].model)
    try:
        with contextlib.suppress(Exception), running(calls[0]), torch.random.fork_rng([]):
            for call in calls:
                torch.default_generator.manual_seed(0)
                example = (tuple(call.args), dict(call.kwargs))
                args, kwargs = call.prepare(
                    *pytree.tree_map_only(torch.Tensor, _with_noise, example)
                )
                leaves: Any = pytree.tree_leaves((call.model(*args, **kwargs), args, kwargs))
            return [x.detach().clone() for x in leaves if isinstance(x, torch.Tensor)]
        return None
    finally:
        before.restore()


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Vector code may round an element of a table differently when the table's length changes."""
    if found.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(found, expected)
    tolerance = max(1e-4, 2 * torch.finfo(expected.dtype).eps)
    found, expected = (x.double().nan_to_num(0, 0, 0) for x in (found, expected))
    return bool((found - expected).norm() <= tolerance * expected.norm())


def depends_on_earlier(call: Call, others: Iterable[Call]) -> bool:
    """Whether `call` gives another result if one of `others` comes before it."""
    if (expected := _run(call)) is None:
        return False
    results = (found for other in others if (found := _run(other, call)) is not None)
    return any(len(x) != len(expected) or not all(map(_is_close, x, expected)) for x in results)
