"""Walks a traced graph and writes it as an MLIR module."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.utils._pytree import tree_leaves

from diecast.compiled.randomness import RANDOM
from diecast.errors import ExportError
from diecast.exporter.arguments import Argument, other_types
from diecast.exporter.builder import Builder
from diecast.exporter.forward import assign_streams, lower_node
from diecast.exporter.guards import bind_sizes
from diecast.exporter.hook_nodes import find_hook_nodes
from diecast.exporter.nodes import writing
from diecast.exporter.ops.creation import constant
from diecast.exporter.ops.normalization import RUNNING_STATISTICS
from diecast.exporter.replay import Replayer
from diecast.exporter.sizes import plain
from diecast.exporter.spelling import array, string
from diecast.exporter.step import Backward, add_backward
from diecast.exporter.tensor import Tensor
from diecast.exporter.trace import computes_tensors
from diecast.exporter.unregistered import check_constants
from diecast.exporter.views import dense, reshape


def _lower_graph(
    b: Builder, program: ExportedProgram, values: dict[str, Any], root: str, train: bool
) -> list[Tensor]:
    """Returns the new value of each input that changes in place, and then the outputs."""
    for spec in program.graph_signature.output_specs:
        is_state = spec.kind == OutputKind.USER_INPUT_MUTATION and not train
        # A token orders ops that have effects, and the walk below refuses those by name.
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN) and not is_state:
            is_norm = str(spec.target).endswith(("running_mean", "running_var", "batches_tracked"))
            remedy = RUNNING_STATISTICS if is_norm else "return the new value"
            raise ExportError(f"the model changes '{spec.target}' in place; {remedy}")
    replayer = Replayer(b, program)
    waiting = find_hook_nodes(program.graph)
    for node in (node for node in program.graph.nodes if node not in waiting):
        if computes_tensors(node):
            with writing(b, node, root, "export"):
                values[node.name] = lower_node(b, replayer, node, values)
        elif node.name not in values:
            values[node.name] = plain(node.meta.get("val"))

    b.set_origin(".", ["forward"])
    returned = torch.fx.node.map_arg(program.graph.output_node().args[0], lambda n: values[n.name])
    results = [dense(b, value) for value in tree_leaves(returned) if isinstance(value, Tensor)]
    if not results:
        raise ExportError("expected forward to return at least one tensor")
    return results


def _module_classes(model: torch.nn.Module) -> list[str]:
    entries = []
    for path, module in model.named_modules(remove_duplicate=False):
        bases = [base for base in type(module).__mro__ if issubclass(base, torch.nn.Module)]
        names = dict.fromkeys(base.__name__ for base in bases[:-1] or bases)
        entries.append(f"{string(path or '.')} = {array(map(string, names))}")
    return entries


def translate(
    model: torch.nn.Module,
    program: ExportedProgram,
    arguments: Sequence[Argument],
    literals: dict[str, torch.Tensor],
    root: str,
    train: bool,
    for_calls: bool,
) -> tuple[str, Backward]:
    """The MLIR text of `program`. Module paths are relative to the submodule `root`."""
    b = Builder()
    values: dict[str, Any] = {name: constant(b, data) for name, data in literals.items()}
    declarations, inputs = [], []
    for position, argument in enumerate(arguments):
        tensor = Tensor.dense(f"%arg{position}", argument.spec.shape, argument.spec.dtype)
        try:
            declarations.append(f"{tensor.name}: {tensor.type} {argument.attributes()}")
        except ExportError as error:
            raise ExportError(f"can't export '{argument.names[0]}': {error}") from None
        values.update(dict.fromkeys(argument.placeholders, tensor))
        if argument.role in ("input", "state"):
            inputs.append((argument.names[0], tensor))
    bind_sizes(b, program, inputs)
    if train and (seeds := assign_streams(program)):
        declarations.append(f"{seeds.name}: {seeds.type} {{diecast.input = {string(RANDOM)}}}")
    program.graph.eliminate_dead_code()

    results = _lower_graph(b, program, values, root, train)
    changed = program.graph_signature.user_inputs_to_mutate.values()
    states = dict(zip(changed, results, strict=False))
    del results[: len(states)]
    outputs = [f'{x.type} {{diecast.output = "output{i}"}}' for i, x in enumerate(results)]
    for argument in (a for a in arguments if a.role == "state"):
        results.append(reshape(b, states[argument.placeholders[0]], argument.spec.shape))
        outputs.append(f"{results[-1].type} {argument.attributes()}")
    if train:
        check_constants(model, program, arguments, literals, values)
    backward = add_backward(b, program, arguments, values, root, for_calls) if train else Backward()
    declarations += [f"{x.name}: {x.type} {attributes}" for x, attributes in backward.arguments]
    outputs += [f"{x.type} {attributes}" for x, attributes in backward.results]
    results += [x for x, _ in backward.results]
    aliases, body = b.finish(results)
    returned = ",\n          ".join(outputs)
    modules = ",\n    ".join(_module_classes(model.get_submodule(root)))
    signature = ",\n      ".join(declarations)
    lines = [
        *aliases,
        f"module attributes {{diecast.modules = {{\n    {modules}}},",
        f"    {other_types(arguments)}}} {{",
        f"  func.func @forward(\n      {signature})",
        f"      -> ({returned}) {{",
        *(f"    {line}" for line in body),
        "  }",
        "}",
    ]
    return "\n".join(lines) + "\n", backward
