"""What each format makes of a weight, computed with PyTorch alone."""

import torch

ELEMENTS = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
    "mxfp8": torch.float8_e4m3fn,
}
FLOAT_MAX = torch.finfo(torch.float32).max


def uneven(*shape, octaves=6):
    """Values whose size changes along both axes, so that a wrong scale shows."""
    sizes = (shape[:-1], shape[-1:])
    rows, columns = (torch.randint(-octaves, octaves, size).exp2() for size in sizes)
    return torch.randn(shape) * rows[..., None] * columns


def _group(shape, format, axis):
    """How many values share a scale, along each dimension."""
    element, _, scaling = format.partition(":")
    if scaling == "tensor":
        return list(shape)
    group = [1] * len(shape)
    if scaling == "block":
        group[-2:] = [128] * min(len(shape), 2)
    elif shape:
        group[axis] = 32 if element == "mxfp8" else shape[axis]
    return group


def _largest(weight, group):
    """The largest finite magnitude in each group."""
    values = weight.abs().nan_to_num(nan=0.0, posinf=0.0)
    for dim, extent in enumerate(group):
        values = torch.cat(
            [part.amax(dim, keepdim=True) for part in values.split(extent, dim)], dim
        )
    return values


def _spread(scales, group, shape):
    for dim, extent in enumerate(group):
        scales = scales.repeat_interleave(extent, dim).narrow(dim, 0, shape[dim])
    return scales


def _scales(largest, format, limit):
    if not format.startswith("mxfp8"):
        return torch.where(largest == 0, 1.0, (largest / limit).clamp(min=2.0**-126))
    if format == "mxfp8:floor":
        power = torch.frexp(largest).exponent - 1 - 8
        return torch.where(largest == 0, -127, power.clamp(min=-127)).double().exp2().float()
    needed = largest * torch.tensor(1 / limit)
    power = needed.double().log2().ceil().clamp(min=-126)
    return torch.where(needed == 0, -127, power).exp2().float()


def _saturate(values, dtype):
    limit = torch.finfo(dtype).max
    has_infinity = dtype not in (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
    return torch.where(values.isinf() & has_infinity, values, values.clamp(-limit, limit)).to(dtype)


def encode(weight, format, axis=-1):
    """The codes, and the grid of fp32 scales or None. See `rounded` for the arguments."""
    element = format.partition(":")[0]
    dtype, weight = ELEMENTS[element], weight.detach().float()
    if format == element != "mxfp8":
        return _saturate(weight, dtype), None
    group = _group(weight.shape, format, axis)
    scales = _scales(_largest(weight, group), format, torch.finfo(dtype).max)
    return _saturate(weight / _spread(scales, group, weight.shape), dtype), scales


def rounded(weight, format, axis=-1):
    """In fp32, a scalar, vector, matrix or stack of matrices that went through `format`.

    The contraction runs along `axis`: -1 for [out, in] and embeddings, -2 for [in, out].
    """
    codes, scales = encode(weight, format, axis)
    values = codes.float()
    if scales is None:
        return values
    product = values * _spread(scales, _group(weight.shape, format, axis), weight.shape)
    return torch.where(values.isfinite(), product.clamp(-FLOAT_MAX, FLOAT_MAX), product)
