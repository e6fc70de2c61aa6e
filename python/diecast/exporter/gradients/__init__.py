"""The gradients of ATen ops. Importing a module registers its rules."""

from diecast.exporter.gradients import (  # noqa: F401
    contraction,
    convolution,
    elementwise,
    indexing,
    loss,
    normalization,
    reduction,
    shape,
)
from diecast.exporter.gradients.registry import CONSTANTS, RULES, VIEWS

__all__ = ["CONSTANTS", "RULES", "VIEWS"]
