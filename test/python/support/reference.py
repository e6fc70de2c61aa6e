"""What the results should be, computed with PyTorch alone."""

import copy

import torch
from transformers.pytorch_utils import Conv1D

E4M3_MAX = 448.0


def through_e4m3(values):
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).float()


def through_scaled_e4m3(weight, over):
    """Rounds with one scale for each slice that spans the dimensions `over`."""
    weight = weight.float()
    largest = weight.abs().amax(over, keepdim=True)
    scale = torch.where(largest == 0, 1.0, largest / E4M3_MAX)
    return through_e4m3(weight / scale) * scale


def with_fp8_channel_weights(model):
    """An fp32 copy whose matrices and embeddings went through fp8_e4m3:channel."""
    model = copy.deepcopy(model).float()
    matrices = {
        module.weight: 0 if isinstance(module, Conv1D) else 1
        for module in model.modules()
        if isinstance(module, Conv1D | torch.nn.Linear | torch.nn.Embedding)
    }
    for weight, inputs_axis in matrices.items():
        weight.data = through_scaled_e4m3(weight.data, inputs_axis)
    return model


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return ((actual.double() - expected.double()).norm() / expected.double().norm()).item()


def same_bits(actual, expected):
    same_type = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return same_type and torch.equal(actual.view(torch.uint8), expected.view(torch.uint8))


def _pairs(actual, expected):
    """Neither a missing result nor an empty list of them may pass for a right one."""
    pairs = list(zip(actual, expected, strict=True))
    assert pairs
    return pairs


def all_same_bits(actual, expected):
    return all(same_bits(*pair) for pair in _pairs(actual, expected))


def all_equal(actual, expected):
    return all(torch.equal(*pair) for pair in _pairs(actual, expected))


def worst_error(actual, expected):
    """The largest relative error of the results. Python's `max` would pass over a NaN."""
    errors = [
        0.0 if torch.equal(a.double(), e.double()) else relative_error(a, e)
        for a, e in _pairs(actual, expected)
    ]
    return torch.tensor(errors, dtype=torch.float64).max().item()
