"""Stored tensors made from hand-written decisions, and their values as PyTorch computes them."""

import copy

import torch

from diecast.inplace.decisions import Decision, Encoding, Use
from diecast.inplace.stored import Stored, install

FP8 = "fp8_e4m3:channel"


def decide(storage=FP8, *, gather=None, channels=(0,), dtype=torch.float32, **fields):
    compute = fields.pop("compute", dtype)
    defaults = {
        "name": "w",
        "storage": Encoding(storage, channels),
        "gather": Encoding(gather or storage, channels),
        "reduce": torch.float32,
        "frozen": False,
        "saturates": False,
        "product": Use(compute, fields.pop("output", compute)),
        "lookup": Use(dtype, dtype),
        "other": Use(dtype, dtype),
    }
    return Decision(**defaults | fields)


def rounded(tensor, channels=(0,)):
    """`tensor` after a round trip through fp8_e4m3:channel."""
    values = tensor.detach().float()
    others = [axis for axis in range(values.dim()) if axis not in channels]
    largest = values.abs().amax(others, keepdim=True)
    scale = torch.where(largest > 0, largest / 448, 1)
    return (values / scale).to(torch.float8_e4m3fn).float() * scale


def pair(*shape, channels=(0,), **fields):
    """A random Stored in fp8, and its values in fp32."""
    values = torch.randn(shape).to(fields.get("dtype", torch.float32))
    return Stored.encode(values, decide(channels=channels, **fields)), rounded(values, channels)


def narrow(model, storage=FP8, **fields):
    """Stores the model's matrices in fp8, and returns a plain model with the same values."""
    reference = copy.deepcopy(model)
    decisions = {}
    for (name, tensor), plain in zip(model.named_parameters(), reference.parameters(), strict=True):
        if tensor.dim() > 1 and "lora_" not in name:
            channels = (0, 1) if tensor.dim() == 3 else (0,)
            plain.data = rounded(tensor, channels).to(tensor.dtype)
            options = {"name": name, "channels": channels, "dtype": tensor.dtype} | fields
            decisions[tensor] = decide(storage, **options)
    install(model, decisions)
    return reference
