"""The lowerings that only a backward pass needs. Importing a module registers its ops."""

from diecast.exporter.ops.backward import (  # noqa: F401
    contraction,
    convolution,
    indexing,
    loss,
    pooling,
    scans,
)
from diecast.exporter.ops.backward.registry import BACKWARD_LOWERINGS, FUSED_GRADIENTS

__all__ = ["BACKWARD_LOWERINGS", "FUSED_GRADIENTS"]
