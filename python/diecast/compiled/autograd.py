"""Puts a compiled module's two passes behind one `torch.autograd.Function`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from diecast.compiled.differentiable import INPUT_GRAD, OUTPUT_GRAD
from diecast.errors import RunError
from diecast.ranks.layout import get_local

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Passes:
    """One call of a module that trains."""

    forward: Callable[[Tensors], Sequence[torch.Tensor]]
    backward: Callable[[Tensors, Tensors], Mapping[str, torch.Tensor]]
    """From the inputs and the outputs' gradients, gives every other gradient by name."""
    reach: Sequence[Sequence[str]]
    """For each output, the gradients that it leads to."""
    takes: Callable[[str], bool]
    """Whether the backward pass has an input of that name."""
    on_any_rank: Callable[[list[bool]], list[bool]]


def run_differentiably(passes: Passes, inputs: Tensors, parameters: Tensors) -> list[torch.Tensor]:
    """`parameters` are by the names of their gradients."""
    tensors = {INPUT_GRAD + name: x for name, x in inputs.items()} | parameters
    return list(_Step.apply(passes, [*inputs], [*tensors], *tensors.values()))  # type: ignore[no-untyped-call]


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, passes: Passes, inputs: list[str], names: list[str], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        # The backward pass reads inputs and outputs, which the caller is free to change.
        copies = {name: x.clone() for name, x in zip(inputs, tensors, strict=False)}
        outputs = tuple(map(torch._lazy_clone, passes.forward(copies)))
        ctx.passes, ctx.inputs, ctx.names = passes, inputs, names
        ctx.save_for_backward(*copies.values(), *tensors[len(inputs) :])
        ctx.set_materialize_grads(False)
        pairs = zip(outputs, passes.reach, strict=True)
        ctx.mark_non_differentiable(*(x for x, reached in pairs if not reached))
        return outputs

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        passes: Passes = ctx.passes
        _check_is_first_derivative()
        saved = ctx.saved_tensors
        seeds = {f"{OUTPUT_GRAD}output{i}": x for i, x in enumerate(given)}
        used = {name: x for name, x in seeds.items() if x is not None}
        if not all(map(passes.takes, used)):
            raise RunError(
                "of a model that returns a loss first, only that has gradients; compute the whole "
                "loss in the model's forward, or all of it outside"
            )
        found = passes.backward(dict(zip(ctx.inputs, saved, strict=False)), used)
        flags = [name in used for name in seeds]
        flags += [any(map(passes.takes, seeds.keys() - used.keys()))]
        # Another rank's loss may use other outputs.
        has_choice = sum(map(passes.takes, seeds)) > 1
        *are_used, leaves_any = passes.on_any_rank(flags) if has_choice else flags
        pairs = zip(are_used, passes.reach, strict=True)
        reached = {name for is_used, names in pairs if is_used for name in names}
        gradients = [
            found[name].to(x.device) if name in reached else None
            for name, x in zip(ctx.names, saved, strict=True)
        ]
        if leaves_any:
            tensors = [get_local(x) for x in (*gradients, *given) if x is not None]
            _check_unused_outputs(passes, tensors)
        return None, None, None, *gradients


def _check_is_first_derivative() -> None:
    if torch.is_grad_enabled():
        raise RunError("a compiled module has no second derivatives; drop create_graph=True")


def _check_unused_outputs(passes: Passes, gradients: Sequence[torch.Tensor]) -> None:
    """PyTorch skips an unused output. Here its gradient is 0, and 0 times infinity is NaN.

    Beside an infinity, as when a loss scale is too large, NaN is what PyTorch gives too.
    """
    flags = [any(test(x).any() for x in gradients) for test in (torch.isnan, torch.isinf)]
    has_nan, has_infinity = passes.on_any_rank(flags)
    if has_nan and not has_infinity:
        raise RunError(
            "a gradient is NaN, perhaps only because of an output that the loss does not use; "
            "have the model detach such outputs"
        )


def describe_missing_gradient(name: str) -> str:
    return (
        f"'{name}' requires a gradient, which this module does not compute; detach it, or compile "
        "with train=True and an example of it that requires one"
    )


Repeat = Callable[[Tensors], Sequence[torch.Tensor]]
"""Makes a call again with a program that has a backward pass, or raises."""


def with_late_gradients(
    outputs: list[torch.Tensor], inputs: Tensors, repeat: Repeat
) -> list[torch.Tensor]:
    """The outputs of a program with no backward pass. Only `backward()` asks for one that has."""
    if not torch.is_grad_enabled() or not any(x.requires_grad for x in inputs.values()):
        return outputs
    return list(_Late.apply(repeat, [*inputs], outputs, *inputs.values()))  # type: ignore[no-untyped-call]


def without_gradients(outputs: list[torch.Tensor], inputs: Tensors) -> list[torch.Tensor]:
    """The same for a call that cannot be repeated, as it has changed its states."""

    def refuse(wanting: Tensors) -> NoReturn:
        raise RunError(describe_missing_gradient(next(iter(wanting))))

    return with_late_gradients(
        outputs, {n: x for n, x in inputs.items() if x.requires_grad}, refuse
    )


class _Late(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        repeat: Repeat,
        names: list[str],
        outputs: Sequence[torch.Tensor],
        *inputs: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        ctx.repeat, ctx.names, ctx.wants = repeat, names, [x.requires_grad for x in inputs]
        # The caller is free to change them.
        ctx.save_for_backward(*(x.clone() for x in inputs))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        _check_is_first_derivative()
        saved = zip(ctx.saved_tensors, ctx.wants, strict=True)
        inputs = [x.detach().requires_grad_(wants) for x, wants in saved]
        with torch.enable_grad():
            outputs = ctx.repeat(dict(zip(ctx.names, inputs, strict=True)))
        pairs = zip(outputs, given, strict=True)
        if seeds := {x: seed.to(x) for x, seed in pairs if seed is not None and x.requires_grad}:
            torch.autograd.backward([*seeds], [*seeds.values()])
        return None, None, None, *(x.grad for x in inputs)
