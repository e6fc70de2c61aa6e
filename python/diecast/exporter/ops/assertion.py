"""Lowers assertions on tensor data."""

from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert
from diecast.exporter.ops.registry import lowers
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import dense, reshape


@lowers("_assert_async _assert_async.msg")
def _assert(b: Builder, _: Any, x: Tensor, message: str = "the model's assertion fails") -> None:
    x = dense(b, reshape(b, convert(b, x, torch.bool), ()))
    b.check(b.block.scalar(f"tensor.extract {x.name}[] : {x.type}", torch.bool), message)
