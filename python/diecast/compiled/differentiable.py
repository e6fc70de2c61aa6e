"""What the exporter tells a module that trains about its backward pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

GRAD, INPUT_GRAD, OUTPUT_GRAD = "grad.", "input_grad.", "output_grad."
"""What comes before the name of a parameter, an input or an output, in that of its gradient."""


class Differentiable(NamedTuple):
    """JSON can hold it."""

    reach: Sequence[Sequence[str]]
    """For each output, the gradients that it leads to."""
    inputs: Sequence[str]
    """The names of the inputs' gradients."""
    training: bool
    """The mode that the model was compiled in."""
    modes: Sequence[bool]
    """Those for which `train(mode)` changes nothing but its dropout."""
    switches: Mapping[str, Sequence[bool]]
    """For the name of each of those, and as it was compiled, which of its random ops are on."""
