"""Runs `F.linear` again on the CPU, on operands of the form that has just passed all checks.

Generation does this for each weight and token. Each kernel empties the processor's caches, so the
Python on the usual way takes nearly as long as a small model's kernels do. Every call of a helper
shows here.
"""

from collections.abc import Sequence

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from diecast import _native
from diecast.errors import RunError
from diecast.inplace import devices, eager
from diecast.inplace.decisions import Encoding
from diecast.inplace.kernels import Kind, Spec, pack_call

_TYPES = (Tensor, torch.nn.Parameter)


def _has_form(tensor: Tensor, shape: torch.Size, dtype: torch.dtype) -> bool:
    return (
        type(tensor) in _TYPES
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.shape == shape
        and tensor.dtype is dtype
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and tensor.data_ptr() % 4 == 0
    )


def _is_plain_call() -> bool:
    """Whether nothing would record, cast or watch it, and no simulated GPU would take it."""
    return not (
        _C.is_grad_enabled()
        or _C._is_any_autocast_enabled()
        or _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or forward_ad._current_level >= 0
        or devices.gpus
    )


class Repeat:
    def __init__(
        self, spec: Spec, planes: Sequence[Tensor], x: Tensor, bias: Tensor | None, result: Tensor
    ) -> None:
        self._kernel = devices.prepare(x.device, *spec)
        # The second is the first again if there are no scales, and is then not read.
        self._planes = planes[0], planes[-1]
        self.shape, self._dtype, self._rows = x.shape, x.dtype, x.shape[:-1].numel()
        self._bias = None if bias is None else (bias.shape, bias.dtype)
        self._result = result.new_empty(()).expand(result.shape)

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor | None:
        """None if this call has to take the usual way."""
        if not _is_plain_call() or not _has_form(x, self.shape, self._dtype):
            return None
        if bias is None or self._bias is None:
            if bias is not None or self._bias is not None:
                return None
        elif not _has_form(bias, *self._bias):
            return None
        result = torch.empty_like(self._result, memory_format=torch.contiguous_format)
        codes, scales = self._planes
        call = pack_call(
            self._rows, torch.get_num_threads(), 0, 0,
            x.data_ptr(), 0, 0 if bias is None else bias.data_ptr(), result.data_ptr(), 0,
            codes.data_ptr(), scales.data_ptr(), 0, 0,
        )  # fmt: skip
        if error := self._kernel.run_packed(call):
            raise RunError(_native.take_message(error))
        return result


def find_repeat(
    x: Tensor,
    planes: Sequence[Tensor],
    encoding: Encoding,
    bias: Tensor | None,
    dtypes: Sequence[torch.dtype],
    result: Tensor,
) -> Repeat | None:
    """Of a product that has just given `result`, if one kernel did that with nothing converted."""
    operands = [each for each in (x, bias, result) if each is not None]
    if not _is_plain_call() or len(planes) > 2 or any(t.dtype not in eager.PLAIN for t in operands):
        return None
    if not all(_has_form(each, each.shape, each.dtype) for each in (*operands, *planes)):
        return None
    weight = Kind.LINEAR, encoding.format, encoding.channels, planes[0].shape
    added = None if bias is None else bias.dtype
    spec = Spec(*weight, result.dtype, x.dtype, 1, dtypes[0], dtypes[1], added)
    return (
        Repeat(spec, planes, x, bias, result) if devices.prepare(x.device, *spec).exists else None
    )
