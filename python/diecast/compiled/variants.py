"""Finds the program that serves a call, and has another compiled if there is none.

A module's own program stands for the modes and the gradients of its example call. A variant is
the same model under the same policy for other ones, and has a copy of the module's weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from diecast.compiled.autograd import describe_missing_gradient
from diecast.compiled.conditions import Conditions
from diecast.compiled.differentiable import INPUT_GRAD
from diecast.compiled.randomness import AS_COMPILED, MODE_NAMES
from diecast.errors import Error, RunError

Program = Any
"""A session with its interface, masters and trainer."""


class Maker(Protocol):
    """What `diecast.compile` leaves a module, to compile its variants with."""

    twin: Any

    def make(self, own: Program, conditions: Conditions, known: set[str]) -> Program: ...
    def load_weights(self, own: Program, variant: Program) -> None: ...
    def note_weights(self, tensors: Mapping[str, torch.Tensor]) -> None: ...


@dataclass
class _Variant:
    program: Program
    modes: Mapping[str, bool]
    generation: int | None = None
    """That of the module's weights when its masters were last copied."""
    is_stale: bool = False
    """Whether its other weights have been replaced since."""


def _answers_alike(program: Program, conditions: Conditions) -> bool:
    return not all(map(conditions.find_difference, program.interface.answers))


def _find_missing_gradient(program: Program, conditions: Conditions) -> str | None:
    """An input that gets no gradient from this program, although it wants one."""
    given = program.trainer.model.inputs if program.trainer else ()
    wanting = conditions.requires_grad if conditions.grad_enabled else ()
    return next((name for name in wanting if INPUT_GRAD + name not in given), None)


class Variants:
    """Its caller holds the module's lock. `own` is always the module's own program."""

    def __init__(self, maker: Maker | None = None, obstacle: str = "it has no model") -> None:
        """`obstacle` says why there is no `maker`."""
        self._maker, self._obstacle = maker, obstacle
        self._variants: list[_Variant] = []
        self.compiled_modes: Mapping[str, bool] = maker.twin.get_modes() if maker else {}
        """Those of the original's modules, by path."""
        self._whole: dict[bool, Mapping[str, bool]] = {}
        """What `train(mode)` of the whole model made of them."""

    def train(self, path: str, mode: bool) -> Mapping[str, bool]:
        """Gives the modes of all of the original's modules, if they are known."""
        if not self._maker:
            return {}
        try:
            self._maker.twin.train(path, mode)
        except Error as error:
            raise RunError(str(error)) from None
        modes: Mapping[str, bool] = self._maker.twin.get_modes()
        if not path:
            self._whole[mode] = modes
        return modes

    def note_weights(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """The module has taken these in place of its weights."""
        for variant in self._variants:
            variant.is_stale = True
        if self._maker:
            self._maker.note_weights(tensors)

    def find(
        self, own: Program, conditions: Conditions, modes: Mapping[str, bool], gradients: bool
    ) -> Program:
        """`modes` are those of the module's parts. `gradients` asks for the inputs'."""

        def serves(program: Program) -> bool:
            lacks = gradients and _find_missing_gradient(program, conditions) is not None
            return not lacks and _answers_alike(program, conditions)

        if not self._maker:
            self._check(own, conditions, modes, gradients)
            return own
        serves_modes = True
        if own.trainer:
            self._maker.twin.assign_modes(modes)
            modes = self._maker.twin.get_modes()
            served = (self._whole.get(mode) for mode in own.trainer.model.modes)
            serves_modes = modes in (self.compiled_modes, *served)
        if serves_modes and serves(own):
            return own
        # A new variant may ask a question that none has asked before, and then needs one more.
        while not (found := [x for x in self._variants if x.modes == modes and serves(x.program)]):
            self._variants.append(_Variant(self._make(self._maker, own, conditions), modes))
        self.update(own, found[0].program)
        return found[0].program

    def name_mode(self, own: Program, training: bool) -> str:
        """Which of its modes the module's own program runs in, once `find` has chosen that."""
        if not self._maker:
            is_unchanged = not own.trainer.has_set_mode and training == own.trainer.model.training
            return AS_COMPILED if is_unchanged else MODE_NAMES[training]
        modes = self._maker.twin.get_modes()
        served = (MODE_NAMES[x] for x in own.trainer.model.modes if self._whole.get(x) == modes)
        return next(served, AS_COMPILED)

    def describe_modes(self, own: Program, modes: Mapping[str, bool]) -> Mapping[str, bool]:
        """For a save: none if they are as compiled, or the root's alone if it has set the rest."""
        is_unchanged = not own.trainer.has_set_mode and {*modes.values()} == {
            own.trainer.model.training
        }
        if modes.items() <= self.compiled_modes.items() if self._maker else is_unchanged:
            return {}
        return {"": modes[""]} if modes.items() <= self._whole.get(modes[""], {}).items() else modes

    def _check(
        self, own: Program, conditions: Conditions, modes: Mapping[str, bool], gradients: bool
    ) -> None:
        try:
            if own.trainer:
                own.trainer.check_modes(set(modes.values()))
            if not _answers_alike(own, conditions):
                cause = conditions.describe_difference(own.interface.answers[0])
                raise RunError(f"{cause}; call it as it was compiled")
            if gradients and (name := _find_missing_gradient(own, conditions)) is not None:
                raise RunError(describe_missing_gradient(name))
        except RunError as error:
            error.add_note(f"diecast: the module cannot compile itself again, as {self._obstacle}")
            raise

    def _make(self, maker: Maker, own: Program, conditions: Conditions) -> Program:
        programs = (own, *(variant.program for variant in self._variants))
        known = {name for x in programs for answers in x.interface.answers for name in answers}
        try:
            program = maker.make(own, conditions, known)
        except Error as error:
            raise RunError(
                "this call differs from the example in its mode or its gradients, and compiling "
                f"the model for it has failed: {error}"
            ) from error
        return program

    def update(self, own: Program, program: Program) -> None:
        """Gives a variant the weights that the module has now."""
        for variant in self._variants:
            if variant.program is not program or not self._maker:
                continue
            if variant.is_stale:
                self._maker.load_weights(own, program)
                variant.is_stale = False
            if program.layout.follow(own.masters, variant.generation != own.generation):
                if program.masters:
                    program.session.check_masters()
                program.note_new_weights()
                variant.generation = own.generation
