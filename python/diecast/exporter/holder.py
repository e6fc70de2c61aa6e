"""One piece of Python state, and what counts as a change to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from diecast.exporter.sizes import plain

ATOMS = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
ABSENT = object()


def _place(x: torch.Tensor) -> Any:
    sizes = (*x.shape, *x.stride(), x.storage_offset())
    return x.untyped_storage()._cdata, x.dtype, [*map(plain, sizes)]


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return bool(a.layout == b.layout == torch.strided and _place(a) == _place(b))
    if isinstance(a, SYMBOLIC):
        return bool(plain(a) == plain(b))
    if isinstance(a, float):
        return repr(a) == repr(b)
    return isinstance(a, ATOMS) and bool(a == b)


@dataclass
class Holder:
    """Something whose contents can change, seen as a dict."""

    owner: Any
    spell: Callable[[Any], str]
    """How the model's code would name an entry."""
    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], object]
    is_open: bool = False
    """Whether entries come and go without changing the meaning of others, as attributes do."""

    def __post_init__(self) -> None:
        self.before = self.read()

    def changes(self) -> list[Any]:
        now = self.read()
        return [
            key
            for key in {**self.before, **now}
            if not is_same(self.before.get(key, ABSENT), now.get(key, ABSENT))
        ]

    def put(self, key: Any, value: Any) -> None:
        self.write({**self.read(), key: value})
