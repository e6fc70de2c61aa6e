"""What the ops of ops.py do with real tensors. The arguments are those of their schemas."""

from collections.abc import Sequence

import torch
from torch import Tensor

from diecast.errors import RunError
from diecast.inplace.devices import prepare
from diecast.inplace.kernels import Kind

PLAIN = (torch.float32, torch.bfloat16, torch.float16)


def _dense(tensor: Tensor) -> Tensor:
    # A tensor that is mapped from a file may begin at any byte.
    if tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr() % tensor.itemsize == 0:
        return tensor
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _expect(name: str, tensor: Tensor, shape: Sequence[int], device: torch.device) -> Tensor:
    if tensor.shape != shape or tensor.device != device:
        raise RunError(
            f"expected {name} of shape {list(shape)} on {device}, "
            f"found {list(tensor.shape)} on {tensor.device}"
        )
    return _dense(tensor)


def _indices(name: str, tensor: Tensor, shape: Sequence[int], device: torch.device) -> Tensor:
    if tensor.dtype not in (torch.int64, torch.int32):
        raise RunError(f"expected {name} in int64 or int32, found {tensor.dtype}")
    return _expect(name, tensor, shape, device).long()


def sides(weight: Sequence[int], axis: int, is_stack: bool) -> tuple[int, int]:
    """The n and the k of a product. `axis` counts the axes of one matrix."""
    if len(weight) != 2 + is_stack or axis not in (0, 1):
        raise RunError(
            f"expected to sum over an axis of a {'stack of matrices' if is_stack else 'matrix'}, "
            f"found axis {axis + is_stack} of the shape {list(weight)}"
        )
    return weight[-1 - axis], weight[axis - 2]


def measure(tensor: Tensor, spelling: str, channels: Sequence[int]) -> Tensor:
    device = tensor.device
    kernel = prepare(
        device, Kind.MEASURE, spelling, tuple(channels), tensor.shape, None, tensor.dtype
    )
    maxima = torch.empty(kernel.planes[1].shape, dtype=torch.float32, device=device)
    kernel.run((), maxima, source=_dense(tensor))
    return maxima


def encode(
    tensor: Tensor,
    spelling: str,
    channels: Sequence[int],
    name: str,
    saturates: bool,
    amax: Tensor | None,
) -> list[Tensor]:
    device = tensor.device
    kernel = prepare(
        device, Kind.ENCODE, spelling, tuple(channels), tensor.shape, None, tensor.dtype
    )
    if amax is not None:
        if len(kernel.planes) == 1:
            raise RunError(f"found an amax for '{name}', and {spelling} has no scales")
        amax = _expect("an amax", amax, kernel.planes[1].shape, device).detach().float()
    planes = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, _ in kernel.planes]
    kernel.encode(planes, _dense(tensor), amax, name, saturates)
    return planes


def decode(
    planes: Sequence[Tensor], spelling: str, channels: Sequence[int], dtype: torch.dtype
) -> Tensor:
    if dtype is torch.float64:
        return decode(planes, spelling, channels, torch.float32).double()
    shape, device = planes[0].shape, planes[0].device
    kernel = prepare(device, Kind.DECODE, spelling, tuple(channels), shape, dtype)
    kernel.check(planes)
    result = torch.empty(shape, dtype=dtype, device=device)
    if result.numel():
        kernel.run([*map(_dense, planes)], result)
    return result


def lookup(
    ids: Tensor,
    planes: Sequence[Tensor],
    spelling: str,
    channels: Sequence[int],
    dtype: torch.dtype,
) -> Tensor:
    if dtype is torch.float64:
        return lookup(ids, planes, spelling, channels, torch.float32).double()
    shape, device = planes[0].shape, planes[0].device
    kernel = prepare(device, Kind.LOOKUP, spelling, tuple(channels), shape, dtype)
    kernel.check(planes)
    ids = _indices("indices", ids, ids.shape, device)
    if not kernel.exists:
        rows = decode(planes, spelling, channels, dtype).index_select(0, ids.view(-1))
        return rows.view(*ids.shape, *shape[1:])
    result = torch.empty((*ids.shape, *shape[1:]), dtype=dtype, device=device)
    kernel.run([*map(_dense, planes)], result, ids.numel(), None, ids)
    return result


def _multiply_decoded(
    x: Tensor, numbers: Tensor | None, weight: Tensor, bias: Tensor | None, output: torch.dtype
) -> Tensor:
    """`x` and the weight, which is [n, k] or a stack of those, are in the compute dtype."""
    if weight.dtype != output or (bias is not None and bias.dtype != output):
        x, weight, bias = x.float(), weight.float(), None if bias is None else bias.float()
    if numbers is None:
        return torch.nn.functional.linear(x, weight, bias).to(output)
    result = x.new_empty((*x.shape[:-1], weight.shape[1]), dtype=output)
    for number in torch.unique(numbers).tolist():
        if not 0 <= number < len(weight):
            last = len(weight) - 1
            raise RunError(f"expected an expert's number from 0 to {last}, found {number}")
        chosen = numbers == number
        result[chosen] = torch.nn.functional.linear(x[chosen], weight[number]).to(output)
    return result


def product(
    x: Tensor,
    numbers: Tensor | None,
    planes: Sequence[Tensor],
    spelling: str,
    channels: Sequence[int],
    axis: int,
    bias: Tensor | None,
    compute: torch.dtype,
    output: torch.dtype,
    dtype: torch.dtype,
) -> Tensor:
    if x.layout is not torch.strided:
        x = x.detach().to_dense()
    if x.dtype not in PLAIN:
        x = x.detach().to(compute)
    if bias is not None and bias.dtype not in PLAIN:
        bias = bias.detach().float()
    stored = dtype if dtype in PLAIN else output
    shape, device, is_stack = planes[0].shape, x.device, numbers is not None
    n, k = sides(shape, axis, is_stack)
    kernel = prepare(
        device,
        Kind.EXPERTS if is_stack else Kind.LINEAR,
        spelling,
        tuple(channels),
        shape,
        stored,
        x.dtype,
        axis,
        compute,
        output,
        None if bias is None else bias.dtype,
    )
    kernel.check(planes)
    if not x.ndim or x.shape[-1] != k:
        raise RunError(f"expected an input of shape [..., {k}], found {list(x.shape)}")
    leading = x.shape[:-1]
    if bias is not None:
        bias = _expect("a bias", bias, (n,), device)
    if numbers is not None:
        numbers = _indices("experts' numbers", numbers, leading, device)

    if not kernel.exists:
        weight = decode(planes, spelling, channels, compute)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            weight = weight if axis else weight.mT
            result = _multiply_decoded(x.to(compute), numbers, weight, bias, output)
            return result.to(dtype).contiguous()
    result = torch.empty((*leading, n), dtype=stored, device=device)
    kernel.run([*map(_dense, planes)], result, leading.numel(), _dense(x), numbers, bias)
    return result if stored is dtype else result.to(dtype)
