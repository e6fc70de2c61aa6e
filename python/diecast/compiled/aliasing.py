"""Refuses a state that shares memory with another input.

The runtime checks that too, but sees only the copies of tensors that it cannot use where they lie.
"""

from collections.abc import Iterable, Mapping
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


def check_apart(
    states: Iterable[str], copied: list[str], inputs: Mapping[str, torch.Tensor]
) -> None:
    """Looks at pairs of which one is `copied`. Views that only interleave are apart."""
    for state in states:
        for name in inputs if state in copied else copied:
            x, y = inputs[state], inputs[name]
            if name == state or x.device != y.device or not (x.numel() and y.numel()):
                continue
            if np.shares_memory(_addresses(x), _addresses(y)):
                raise RunError(
                    f"the model changes '{state}' in place, but it shares memory with '{name}'; "
                    "pass a copy of one of them"
                )
