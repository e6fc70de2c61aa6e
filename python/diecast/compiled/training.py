"""Runs the forward and the backward pass of a module that trains, each when PyTorch asks."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from diecast._session import Session
from diecast.compiled.autograd import Passes, Tensors, describe_missing_gradient, run_differentiably
from diecast.compiled.differentiable import INPUT_GRAD, Differentiable
from diecast.compiled.randomness import MODE_NAMES, draw_seeds
from diecast.errors import RunError
from diecast.ranks.layout import Layout


class Trainer:
    """The session holds the activations of one forward pass: the latest.

    The backward pass of an earlier call first runs that call's forward pass again.
    """

    def __init__(
        self, session: Session, layout: Layout, model: Differentiable, get_lock: Callable[[], Any]
    ) -> None:
        self.session, self.model, self.get_lock = session, model, get_lock
        self.layout = layout
        self.has_set_mode = False
        self.generation = 0
        """Counts changes of the weights."""
        self.latest: Callable[[], _Call | None] = lambda: None

    def check_modes(self, modes: set[bool]) -> None:
        """`modes` are those of the module and its parts."""
        if not self.has_set_mode and modes == {self.model.training}:
            return
        for mode in modes.difference(self.model.modes):
            name = MODE_NAMES[mode]
            raise RunError(
                f"the model computes something else in {name} mode than as it was compiled; do not "
                f"call {name}() on this module, or compile another after model.{name}()"
            )
        if len({tuple(self.model.switches[MODE_NAMES[mode]]) for mode in modes}) > 1:
            raise RunError(
                "some parts of this module are in train mode and others in eval mode, which "
                "decides their dropout; set those modes on the original, and compile it again"
            )

    def run(
        self,
        inputs: Tensors,
        parameters: Tensors,
        notice_changes: Callable[[], None],
        mode: str,
    ) -> Sequence[torch.Tensor]:
        """`parameters` are by the names of their gradients, and `mode` is a key of the switches.

        The caller holds the lock.
        """
        call = _Call(self, notice_changes, draw_seeds(self.model.switches[mode]))
        reach = self.model.reach
        wanting = [name for name, x in inputs.items() if x.requires_grad]
        if not torch.is_grad_enabled() or not (
            wanting or any(x.requires_grad for x in parameters.values())
        ):
            return call.forward(inputs)
        for name in wanting:
            if INPUT_GRAD + name not in self.model.inputs:
                raise RunError(describe_missing_gradient(name))
        takes, on_any_rank = self.session.has_input, self.layout.on_any_rank
        passes = Passes(call.forward, call.backward, reach, takes, on_any_rank)
        return run_differentiably(passes, inputs, parameters)


class _Call:
    def __init__(
        self, trainer: Trainer, notice_changes: Callable[[], None], seeds: Tensors
    ) -> None:
        self._trainer, self._notice_changes = trainer, notice_changes
        self._seeds = seeds
        """A forward pass that runs again must draw the same numbers."""
        self._generation = trainer.generation
        self._memory: tuple[Tensors, Tensors] = {}, {}
        """The inputs and results that the session points to, until the backward pass."""

    def forward(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        trainer, session = self._trainer, self._trainer.session
        if earlier := trainer.latest():
            earlier._memory = {}, {}
        trainer.latest = lambda: None
        dense = {name: session.as_dense(name, x) for name, x in (inputs | self._seeds).items()}
        results = session.run_forward(dense, session.is_on_device(inputs))
        self._memory, trainer.latest = (dense, results), weakref.ref(self)
        return [*results.values()][: len(trainer.model.reach)]

    def backward(self, inputs: Tensors, given: Tensors) -> Mapping[str, torch.Tensor]:
        trainer = self._trainer
        with trainer.get_lock():
            if trainer.latest() is not self:
                self._notice_changes()
            if trainer.generation != self._generation:
                raise RunError("the parameters have changed since this output was computed")
            if trainer.latest() is not self:
                self.forward(inputs)
            memory, self._memory, trainer.latest = self._memory, ({}, {}), lambda: None
            return memory[1] | trainer.layout.present(trainer.session.run_backward(given))


def copy_hooks(model: torch.nn.Module, compiled: torch.nn.Module, layout: Layout) -> None:
    """Gives each trainable parameter the hooks on its original's gradient."""
    for name, parameter in compiled.named_parameters():
        original = model.get_parameter(name)
        before = [*(original._backward_hooks or {}).values()]
        after = [*(original._post_accumulate_grad_hooks or {}).values()]
        for hook in before:
            parameter.register_hook(layout.adapt_hook(hook))  # type: ignore[no-untyped-call]
        for hook in after:
            parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
