"""Collects the ops of the exported function, each tagged with where it came from."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from diecast.errors import ExportError
from diecast.exporter.scalar import Block, Scalar
from diecast.exporter.sizes import Sizes, plain
from diecast.exporter.spelling import (
    INDEX,
    Element,
    Shape,
    Size,
    affine_map,
    array,
    element_type,
    string,
    tensor_type,
)
from diecast.exporter.tensor import Tensor

Access = Sequence[int | str]
"""For each dimension of an operand's value, the loop or affine expression that indexes it."""


class Builder:
    """Writes structured ops into one block."""

    def __init__(self) -> None:
        self.block = Block("")
        self.sizes = Sizes(self.block)
        self._aliases: dict[str, dict[str, str]] = {}
        self._origin = ""
        self._scope = "."
        self._required: set[str] = set()

    def set_origin(self, scope: str, functions: Sequence[str]) -> None:
        """Tags the ops that follow with their module and their source functions."""
        self._scope = scope
        called_from = self._alias("functions", array(map(string, functions)))
        self._origin = f"diecast.scope = {string(scope)}, diecast.functions = {called_from}"

    @property
    def origin(self) -> str:
        return f"{{{self._origin}}}"

    def _alias(self, prefix: str, text: str) -> str:
        known = self._aliases.setdefault(prefix, {})
        return known.setdefault(text, f"#{prefix}{len(known)}")

    def indexing_maps(self, loops: int, accesses: Sequence[Access]) -> str:
        maps = (self._alias("map", affine_map(loops, access)) for access in accesses)
        return f"indexing_maps = {array(maps)}"

    def tensor(self, text: str, shape: Shape, dtype: torch.dtype) -> Tensor:
        """Adds an op whose text ends with the type of its result."""
        shape = tuple(map(plain, shape))
        return Tensor.dense(self.block.emit(f"{text} {tensor_type(shape, dtype)}"), shape, dtype)

    def check(self, condition: Scalar, message: str) -> None:
        self.block.effect(f"cf.assert {condition.name}, {string(message)}")

    def require(self, condition: Scalar, expected: str) -> None:
        """Checks what the current op needs of its dynamic sizes, unless an earlier op did."""
        if condition.name not in self._required:
            self._required.add(condition.name)
            place = "the root module" if self._scope == "." else f"module '{self._scope}'"
            self.check(condition, f"expected {expected} in {place}")

    def require_at_least(self, size: Size, least: Size, expected: str) -> None:
        """Tracing takes no dynamic size to be 0, so it may leave no guard for this."""
        if not isinstance(size, int) or not isinstance(least, int):
            self.require(self.sizes.value(size) >= self.sizes.value(least), expected)
        elif size < least:
            raise ExportError(f"expected {expected}")

    def empty(self, shape: Shape, dtype: torch.dtype) -> Tensor:
        dynamic = (self.sizes.operand(s) for s in shape if not isinstance(plain(s), int))
        return self.tensor(f"tensor.empty({', '.join(dynamic)}) :", shape, dtype)

    def fill(self, shape: Shape, dtype: torch.dtype, value: float) -> Tensor:
        constant = self.block.constant(value, dtype)
        init = self.empty(shape, dtype)
        operands = f"ins({constant.name} : {constant.type}) outs({init.name} : {init.type})"
        return self.tensor(f"linalg.fill {self.origin} {operands} ->", shape, dtype)

    def named(self, op: str, inputs: Sequence[Tensor], init: Tensor, attributes: str) -> Tensor:
        """A linalg op that has its body built in."""
        if any(tensor.is_empty for tensor in (*inputs, init)):
            return init
        text = f"{op} {attributes} {_operands(inputs, init)} ->"
        return self.tensor(text, init.shape, init.dtype)

    def generic(
        self,
        inputs: Sequence[tuple[Tensor, Access]],
        init: Tensor,
        written: Sequence[int],
        loops: int,
        compute: Callable[..., Scalar],
    ) -> Tensor:
        """A linalg.generic that reduces over the loops that are not in `written`.

        `compute` takes an element of each input, then the element of `init`.
        """
        tensors = [tensor for tensor, _ in inputs]
        if any(tensor.is_empty for tensor in (*tensors, init)):
            return init
        body = Block("v")
        arguments = [Scalar(body, f"%in{i}", t.dtype) for i, t in enumerate(tensors)]
        arguments.append(Scalar(body, "%out", init.dtype))
        result = compute(*arguments).to(init.dtype)
        maps = self.indexing_maps(loops, [*(access for _, access in inputs), written])
        kinds = array('"parallel"' if i in written else '"reduction"' for i in range(loops))
        traits = f"{maps}, iterator_types = {self._alias('loops', kinds)}, {self._origin}"
        lines = [
            f"linalg.generic {{{traits}}} {_operands(tensors, init)} {{",
            f"^bb0({', '.join(f'{a.name}: {a.type}' for a in arguments)}):",
            *(f"  {line}" for line in body.lines({result.name})),
            f"  linalg.yield {result.name} : {element_type(init.dtype)}",
            "} ->",
        ]
        return self.tensor("\n".join(lines), init.shape, init.dtype)

    def generate(
        self,
        shape: Shape,
        dtype: torch.dtype,
        inputs: Sequence[Tensor],
        compute: Callable[..., Scalar],
    ) -> Tensor:
        """Computes each element from the body's block and an element of each input.

        The inputs already have the shape of the result.
        """
        return self.generic(
            [(tensor, tensor.axes) for tensor in inputs],
            self.empty(shape, dtype),
            range(len(shape)),
            len(shape),
            lambda *elements: compute(elements[-1].block, *elements[:-1]),
        )

    def loop(
        self, end: Scalar, init: Tensor, step: Callable[[Size, Size, Tensor], Tensor]
    ) -> Tensor:
        """For each `i` from 1 to before `end`, replaces a tensor by `step(i - 1, i, tensor)`.

        `step` may use these two as offsets, but not in arithmetic, which goes before the loop.
        """
        outer, body = self.block, Block("step")
        before, at = sympy.Dummy(integer=True), sympy.Dummy(integer=True)
        self.sizes.bind(at, Scalar(body, "%at", INDEX))
        self.sizes.bind(before, self.sizes.value(at) - 1)
        self.block = body
        try:
            result = step(before, at, Tensor.dense("%carried", init.shape, init.dtype))
        finally:
            self.block = outer
        one, last = self.sizes.value(1).name, end.name
        lines = [
            f"scf.for %at = {one} to {last} step {one} iter_args(%carried = {init.name})",
            f"    -> {init.type} {{",
            *(f"  {line}" for line in body.lines({result.name})),
            f"  scf.yield {result.name} : {init.type}",
            "}",
        ]
        return Tensor.dense(outer.emit("\n".join(lines)), init.shape, init.dtype)

    def number(self, body: Block, number: Any, dtype: Element) -> Scalar:
        return self.sizes.number(body, number, dtype)

    def finish(self, results: Sequence[Tensor]) -> tuple[list[str], list[str]]:
        """Returns the lines that define aliases, and those of the ops that `results` need."""
        names = ", ".join(result.name for result in results)
        live = {result.name for result in results}
        lines = self.block.lines(live)
        lines.append(f"return {names} : {', '.join(result.type for result in results)}")
        aliases = [
            f"{alias} = {text}"
            for known in self._aliases.values()
            for text, alias in known.items()
            if alias in live
        ]
        return aliases, lines


def _operands(inputs: Sequence[Tensor], init: Tensor) -> str:
    outs = f"outs({init.name} : {init.type})"
    if not inputs:
        return outs
    names, types = ", ".join(t.name for t in inputs), ", ".join(t.type for t in inputs)
    return f"ins({names} : {types}) {outs}"
