"""`math: fp32`: runs a module's ops in fp32, and rounds only the values that leave them.

Every tensor keeps the dtype that the model gives it. Beside the memory of one in 16 bits lies an
fp32 copy from before its rounding, and that is what the module's later ops read.
"""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from diecast.inplace import aten
from diecast.inplace.uses import NARROW

_WEIGHTS_PRODUCTS = {*aten.PRODUCTS, "convolution"} - {"bmm", "baddbmm"}
_running = threading.local()


def _follows_compute(func: Any) -> bool:
    name = aten.get_name(func)
    return func.namespace != "aten" or name in _WEIGHTS_PRODUCTS or aten.is_fused_attention(name)


def _view_like(memory: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class _Fp32Math(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.unrounded: WeakKeyDictionary[object, torch.Tensor] = WeakKeyDictionary()

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value in NARROW:
            return torch.float32
        if not isinstance(value, torch.Tensor) or value.dtype not in NARROW:
            return value
        memory = self.unrounded.get(value.untyped_storage())
        return value.float() if memory is None else _view_like(memory, value)

    def _keep(self, result: torch.Tensor, wide: torch.Tensor, is_new: bool) -> None:
        result.copy_(wide)
        if result.dtype not in NARROW:
            return
        storage = result.untyped_storage()
        if is_new:
            self.unrounded[storage] = wide.new_empty(storage.nbytes() // 2, dtype=torch.float32)
        if storage in self.unrounded:
            _view_like(self.unrounded[storage], result).copy_(wide)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind is not torch.Tensor and kind is not torch.nn.Parameter for kind in types):
            return NotImplemented
        # In inference mode, ops such as `linear` arrive whole.
        with self:
            result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        operands = aten.find_tensors((args, kwargs))
        is_narrow = kwargs.get("dtype") in NARROW or any(x.dtype in NARROW for x in operands)
        if not is_narrow or aten.is_view(func) or "empty" in aten.get_name(func):
            return func(*args, **kwargs)
        written = list(aten.find_written(func, args, kwargs))
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random or _follows_compute(func) or any(x.numel() == 0 for x in written):
            for tensor in written:
                self.unrounded.pop(tensor.untyped_storage(), None)
            return func(*args, **kwargs)
        return self._run_wide(func, args, kwargs, written)

    def _run_wide(self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor]) -> Any:
        name = aten.get_name(func)

        def widen(value: Any) -> Any:
            # A batch norm changes its statistics without saying so.
            is_written = "batch_norm" in name or any(value is x for x in written)
            wide = self._widen(value)
            return wide.clone() if is_written and isinstance(wide, torch.Tensor) else wide

        wide_args, wide_kwargs = pytree.tree_map(widen, (args, kwargs))
        if name in ("_softmax", "_log_softmax"):
            wide_args = (*wide_args[:2], False)
        wide = func(*wide_args, **wide_kwargs)
        # The model's own op gives each result its dtype and strides.
        result = func(*args, **kwargs)
        for own, exact in zip(aten.find_tensors(result), aten.find_tensors(wide), strict=True):
            if own.shape == exact.shape:
                self._keep(own, exact, is_new=not any(own is x for x in written))
        return result


def round_to(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A cast that the policy asks for, which `math` does not pass over as it does the model's."""
    result = tensor.to(dtype)
    if not torch.compiler.is_compiling() and (mode := getattr(_running, "mode", None)):
        result = result.clone()
        mode.unrounded.pop(result.untyped_storage(), None)
    return result


def run_in_fp32(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if getattr(_running, "mode", None):
        return forward(*args, **kwargs)
    try:
        _running.mode = _Fp32Math()
        with aten.SlowPaths(), _running.mode:
            return forward(*args, **kwargs)
    finally:
        _running.mode = None
