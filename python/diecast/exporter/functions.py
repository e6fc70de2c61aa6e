"""Keeps a call of a `torch.autograd.Function` in a traced graph, for its own `backward` to be used.

The graph gets the ops of `forward` on detached operands, and then a marker that passes their
results on. The marker's gradient is that of the whole call, which autograd gives when it is traced.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.ops import LOWERINGS

_NAME = "diecast::applied_function"
_CONSTANTS = (int, float, str, torch.dtype, torch.device, type(None))
_calls: dict[str, tuple[Any, list[Any], pytree.TreeSpec]] = {}
"""For the text in a marker, the Function and its flattened arguments, with `...` for a tensor."""

torch.library.define(_NAME, "(Tensor[] results, Tensor[] operands, str call) -> Tensor[]")
torch.library.impl(_NAME, "default", lambda results, *_: [x.clone() for x in results])
MARKER = torch.ops.diecast.applied_function.default
LOWERINGS[MARKER] = lambda b, outs, results, *_: results


def trace_call(apply: Callable[..., Any], function: type, args: Any, kwargs: Any) -> Any:
    """`apply(function, *args, **kwargs)`, within a trace."""
    leaves, structure = pytree.tree_flatten((args, kwargs))
    for leaf in leaves:
        if not isinstance(leaf, (torch.Tensor, *_CONSTANTS)):
            raise ExportError(
                f"{function.__name__} has its own backward, and takes a {type(leaf).__name__}; "
                "pass it only tensors and constants"
            )
    constants = [... if torch.is_tensor(leaf) else leaf for leaf in leaves]
    call = f"{function.__name__} {id(function)} {constants} {structure}"
    _calls[call] = function, constants, structure
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
    results, shape = pytree.tree_flatten(apply(function, *args, **kwargs))
    if not (tensors := [*filter(torch.is_tensor, results)]):
        return pytree.tree_unflatten(results, shape)
    marked = iter(MARKER(tensors, [*filter(torch.is_tensor, leaves)], call))
    return pytree.tree_unflatten(
        [next(marked) if torch.is_tensor(x) else x for x in results], shape
    )


def repeat_call(_: Any, operands: Sequence[torch.Tensor], call: str) -> list[torch.Tensor]:
    """Takes a marker's arguments, and makes the call that it stands for."""
    function, constants, structure = _calls[call]
    given = iter(operands)
    leaves = [next(given) if leaf is ... else leaf for leaf in constants]
    args, kwargs = pytree.tree_unflatten(leaves, structure)
    return [*filter(torch.is_tensor, pytree.tree_leaves(function.apply(*args, **kwargs)))]
