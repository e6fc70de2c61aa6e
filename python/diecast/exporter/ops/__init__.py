"""The ATen ops that have a lowering. Importing a module registers its ops."""

from diecast.exporter.ops import (  # noqa: F401
    assertion,
    attention,
    contraction,
    convolution,
    creation,
    elementwise,
    indexing,
    loss,
    normalization,
    random,
    recurrence,
    reduction,
    scatter,
    shape,
    sorting,
)
from diecast.exporter.ops.registry import LOWERINGS

__all__ = ["LOWERINGS"]
