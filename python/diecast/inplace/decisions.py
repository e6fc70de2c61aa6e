"""What the compiler's resolver has decided for a tensor. These are values: hashable and pickled."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Encoding:
    """A format on a tensor's axes."""

    format: str
    """As a policy spells it, such as `fp8_e4m3:channel` or `bf16`."""
    channels: tuple[int, ...]
    """The axes of its output features, which tell what a scale covers."""


@dataclass(frozen=True)
class Use:
    compute: torch.dtype
    output: torch.dtype
    """Of a product's result. For any other use it is `compute`."""
    follows_autocast: bool = False
    """Whether no rule chose these dtypes, so that autocast may."""


@dataclass(frozen=True)
class Decision:
    name: str
    """The tensor's first name, for messages."""
    storage: Encoding
    gather: Encoding
    reduce: torch.dtype
    frozen: bool
    saturates: bool
    """Whether a value that a format cannot hold is clipped, and is no error."""
    product: Use
    """As a factor of a matrix product or a convolution."""
    lookup: Use
    other: Use
    """Every other use, such as a bias or a norm's scale."""
