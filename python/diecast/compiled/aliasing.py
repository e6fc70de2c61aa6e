"""Finds tensors that share memory, and refuses a state that does so with another input.

The runtime checks states too, but sees only copies of the tensors that it cannot use in place.
"""

from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace

import numpy as np
import torch

from diecast.errors import RunError


def _addresses(tensor: torch.Tensor) -> "np.ndarray":
    """An array with the tensor's layout. It may be a GPU's memory, so it is never read."""
    width = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{width}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * width for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(x: torch.Tensor, y: torch.Tensor) -> bool:
    """Views that only interleave are apart."""
    if x.device != y.device or not (x.numel() and y.numel()):
        return False
    return bool(np.shares_memory(_addresses(x), _addresses(y)))


def find_overlapping(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each that shares an element with another, perhaps more than once."""
    ordered = sorted(tensors, key=torch.Tensor.data_ptr)
    for position, first in enumerate(ordered):
        _, end = np.lib.array_utils.byte_bounds(_addresses(first)) if first.numel() else (0, 0)
        for second in ordered[position + 1 :]:
            if second.data_ptr() >= end:
                break
            if _overlap(first, second):
                yield from (first, second)


def check_apart(
    states: Iterable[str], copied: list[str], inputs: Mapping[str, torch.Tensor]
) -> None:
    """Looks at pairs of which one is `copied`."""
    for state in states:
        for name in inputs if state in copied else copied:
            if name != state and _overlap(inputs[state], inputs[name]):
                raise RunError(
                    f"the model changes '{state}' in place, but it shares memory with '{name}'; "
                    "pass a copy of one of them"
                )


def check_unshared(name: str, master: torch.Tensor, parameter: torch.Tensor) -> None:
    """Assigned values are copied into the master, which would change a backup that views it."""
    storage = master.untyped_storage()
    # The master and `storage` itself hold it, and so may the parameter.
    own = 2 + (parameter.untyped_storage().data_ptr() == storage.data_ptr())
    if torch._C._storage_Use_Count(storage._cdata) > own:
        raise RunError(
            f"'{name}' was given other memory while a tensor still holds its earlier values, which "
            "the module would overwrite; keep a clone() of those, and write with copy_()"
        )
