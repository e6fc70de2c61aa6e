"""What a model's code can ask autograd, and so may have fixed in its graph."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

Answers = Mapping[str, Any]
"""Some fields of `Conditions`. A graph that has them serves each call that agrees with those."""


class Conditions(NamedTuple):
    """JSON can hold it."""

    grad_enabled: bool
    inference_mode: bool
    requires_grad: list[str]
    """The inputs that do, in alphabetical order."""
    frozen: list[str]
    """The parameters that were compiled as trainable, and now require no gradient."""

    def find_difference(self, answers: Answers) -> str | None:
        return next((name for name, x in answers.items() if getattr(self, name) != x), None)

    def describe_difference(self, answers: Answers) -> str:
        name = self.find_difference(answers) or ""
        question = {
            "grad_enabled": "whether gradients are enabled",
            "inference_mode": "whether it is in inference mode",
            "requires_grad": "which inputs require a gradient",
            "frozen": "which parameters are frozen",
        }[name]
        return (
            f"the model's code asks {question}, which was {answers[name]} when it was compiled, "
            f"and is now {getattr(self, name)}"
        )


def find_conditions(
    inputs: Mapping[str, torch.Tensor], parameters: Mapping[str, torch.Tensor] | None = None
) -> Conditions:
    """Those of a call that is made now."""
    return Conditions(
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        sorted(name for name, x in inputs.items() if x.requires_grad),
        sorted(name for name, x in (parameters or {}).items() if not x.requires_grad),
    )
