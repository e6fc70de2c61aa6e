"""The hidden input from which a module that trains gets its random numbers."""

from collections.abc import Sequence

import torch

RANDOM = "diecast.random"
"""It has a row for each op that draws: its seed, and 1 if it is on. Only dropout can be off."""

MODE_NAMES = {False: "eval", True: "train"}
AS_COMPILED = "compiled"
"""Names the modes that the model's parts were compiled in, which may be mixed."""


def draw_seeds(switches: Sequence[bool]) -> dict[str, torch.Tensor]:
    """One call's hidden inputs. PyTorch's generator advances only if something is on."""
    if not switches:
        return {}
    table = torch.tensor([[0, on] for on in switches], dtype=torch.int64, device="cpu")
    if any(switches):
        table[:, 0].random_(-(2**63), None)
    return {RANDOM: table}
