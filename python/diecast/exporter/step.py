"""Adds the backward pass to a function whose forward pass has been written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from diecast.compiled.differentiable import GRAD, INPUT_GRAD, OUTPUT_GRAD
from diecast.exporter.arguments import Argument
from diecast.exporter.backward import Cuts, differentiate, find_active
from diecast.exporter.bounds import op_name
from diecast.exporter.builder import Builder
from diecast.exporter.seeds import Seeds, is_loss, list_outputs, seed_loss
from diecast.exporter.spelling import string
from diecast.exporter.tensor import Tensor


@dataclass
class Backward:
    """What it adds to the function's signature, each with its attributes."""

    arguments: list[tuple[Tensor, str]] = field(default_factory=list)
    results: list[tuple[Tensor, str]] = field(default_factory=list)
    reach: list[list[str]] = field(default_factory=list)
    """For each output, the gradients that it leads to."""
    inputs: list[str] = field(default_factory=list)
    """The names of the inputs' gradients."""


def find_reach(
    output: Node, active: set[str], gradients: Mapping[str, str], cuts: Cuts
) -> list[str]:
    """`gradients` has the name of each differentiated placeholder's."""
    pending, seen = [output], set[str]()
    while pending:
        node = pending.pop()
        if node.name in active and node.name not in seen:
            seen.add(node.name)
            # The second operand of `type_as` and its like gives only a dtype or a shape.
            operands = node.all_input_nodes[: 1 if op_name(node).endswith("_as") else None]
            pending += [x for x in operands if (node, x) not in cuts]
    return sorted({gradients[name] for name in seen & gradients.keys()})


def add_backward(
    b: Builder,
    program: ExportedProgram,
    arguments: Sequence[Argument],
    values: Mapping[str, Any],
    root: str,
    for_autograd: bool,
) -> Backward:
    """With `for_autograd` it takes the outputs' gradients and gives the inputs' too.

    Otherwise it starts from a loss's gradient of 1.
    """
    backward = Backward()
    inputs = [
        replace(a, names=[INPUT_GRAD + a.names[0]], trainable=True, differentiated=a.placeholders)
        for a in arguments
        if for_autograd and a.requires_grad
    ]
    backward.inputs = [a.names[0] for a in inputs]
    gradients = {name: GRAD + a.names[0] for a in arguments for name in a.differentiated}
    gradients |= {name: a.names[0] for a in inputs for name in a.differentiated}
    active = find_active(program, values, set(gradients))
    outputs = list_outputs(program, values)

    seeds: Seeds = [] if for_autograd else seed_loss(b, program, values)
    # Beside a loss, the logits are seldom differentiated, and their gradient is large.
    has_loss = is_loss(values[outputs[0].name]) and outputs[0].name in active
    for index, output in enumerate(outputs[:1] if has_loss else outputs):
        if for_autograd and output.name in active:
            like = values[output.name]
            seed = Tensor.dense(f"%arg{len(arguments) + len(seeds)}", like.shape, like.dtype)
            seeds.append((output, seed))
            name = string(f"{OUTPUT_GRAD}output{index}")
            backward.arguments.append((seed, f"{{diecast.input = {name}}}"))
    found, cuts = differentiate(b, program, [*inputs, *arguments], values, root, seeds)
    backward.reach = [find_reach(output, active, gradients, cuts) for output in outputs]
    for name, x in found.items():
        role = "output" if name in backward.inputs else "grad"
        backward.results.append((x, f"{{diecast.{role} = {string(name)}}}"))
    return backward
