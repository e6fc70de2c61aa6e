"""The weights that fp8 formats leave, computed by PyTorch alone."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

FP8 = torch.float8_e4m3fn


def round_per_channel(weight: Tensor) -> Tensor:
    """The values that `fp8_e4m3:channel` stores, in fp32."""
    scale = weight.float().abs().amax(1, keepdim=True) / torch.finfo(FP8).max
    return (weight.float() / scale).to(FP8).float() * scale


def round_unscaled(weight: Tensor) -> Tensor:
    """The values that accelerate's hooks store, in fp32."""
    return weight.to(FP8).float()


def with_rounded_weights(model: Any, rounding: Callable[[Tensor], Tensor]) -> Any:
    """A copy of an fp32 model whose matrices and embeddings went through `rounding`."""
    model = copy.deepcopy(model)
    kinds = (Conv1D, torch.nn.Linear, torch.nn.Embedding)
    owners = {m.weight: m for m in model.modules() if isinstance(m, kinds)}
    for weight, owner in owners.items():
        rows = weight.data.T if isinstance(owner, Conv1D) else weight.data
        rows.copy_(rounding(rows))
    return model
