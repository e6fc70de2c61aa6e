"""What a dispatch mode needs to know of PyTorch's ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "_grouped_mm", "grouped_mm_fallback"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), 1),
}
"""The position of the first factor. What comes before it is added to the result."""


class SlowPaths(torch.overrides.TorchFunctionMode):
    """Under any such mode, `MultiheadAttention` and `TransformerEncoderLayer` run their parts."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def get_name(func: Any) -> str:
    return str(func.overloadpacket.__name__)


def is_view(func: Any) -> bool:
    unmarked = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
    return bool(func.is_view) or get_name(func) in unmarked or torch.Tag.inplace_view in func.tags


def is_fused_attention(name: str) -> bool:
    return name.startswith("_scaled_dot_product")


def find_tensors(values: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves(values)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def find_written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """The tensors that the op changes in place."""
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from find_tensors(args[index] if index < len(args) else kwargs.get(argument.name))
