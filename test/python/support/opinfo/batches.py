"""Compiles many samples as one model, since starting a trace and a compile costs more than one."""

import contextlib
import io
import re
from unittest import mock

import torch

import diecast
from diecast.exporter import api
from diecast.exporter.translate import translate
from opinfo.compare import difference
from opinfo.gradients import GradientSample

_CULPRIT = re.compile(r" in module 'calls\.(\d+)[^']*'(?: \([^)]*\))?")
DEPENDS_ON_DATA = "depends on tensor data"
_NAMES_ITS_CAUSE = re.compile(
    rf"\b(aten|torch_nn)\.\w+|{DEPENDS_ON_DATA}|found torch\.\w+|return at least one tensor"
    r"|the model changes '\w+' in place|\w+ has its own backward"
)


class _Call(torch.nn.Module):
    """Each sample is a module, so that an error's message tells which one it is about."""

    def __init__(self, sample):
        super().__init__()
        self.run = sample.__call__

    def forward(self, tensors):
        return self.run(tensors)


class _Batch(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.calls = torch.nn.ModuleList(map(_Call, samples))

    def forward(self, inputs):
        return [call(tensors) for call, tensors in zip(self.calls, inputs, strict=True)]


def _culprit(error):
    """The position of the sample that an error names, and the message without that name."""
    found = _CULPRIT.search(str(error))
    return int(found[1]) if found else None, _CULPRIT.sub("", str(error))


def _remove(program, position):
    """Takes one sample out of a traced graph. Its results become None, or leave the loss."""

    def is_its(node):
        stack = node.meta.get("nn_module_stack") or {}
        return node.op == "call_function" and any(
            p == f"calls.{position}" for p, _ in stack.values()
        )

    output = program.graph.output_node()
    output.args = torch.fx.node.map_arg(output.args, lambda node: None if is_its(node) else node)
    for node in filter(is_its, reversed(program.graph.nodes)):
        for total in list(node.users):
            total.replace_all_uses_with(total.args[0])
            program.graph.erase_node(total)
        program.graph.erase_node(node)


def _run(samples, inputs, refusals):
    """Compiles and runs them. A sample that is refused after tracing costs no second trace."""

    def translate_the_rest(model, program, *rest):
        while True:
            try:
                return translate(model, program, *rest)
            except diecast.ExportError as error:
                position, message = _culprit(error)
                if position is None or position in refusals:
                    raise
                refusals[position] = message
                _remove(program, position)

    with mock.patch.object(api, "translate", translate_the_rest):
        if isinstance(samples[0], GradientSample):
            return GradientSample.run_together(samples, inputs)
        return diecast.compile(_Batch(samples), (inputs,), threads=1)(inputs)


def _refusal(sample, message):
    """An op that is exported has to have a gradient."""
    is_fair = _NAMES_ITS_CAUSE.search(message) and "can't differentiate" not in message
    return sample, "refused" if is_fair else "failed", message


def _after_error(samples, error):
    """Finds the samples that are at fault, and checks the others again."""
    is_refusal = isinstance(error, diecast.ExportError)
    position, message = _culprit(error)
    if len(samples) == 1 and is_refusal:
        yield _refusal(samples[0], message)
    elif len(samples) == 1:
        yield samples[0], "failed", f"{type(error).__name__}: {message}"
    elif is_refusal and position is not None:
        yield _refusal(samples[position], message)
        yield from check(samples[:position])
        yield from check(samples[position + 1 :])
    else:
        yield from check(samples[: len(samples) // 2])
        yield from check(samples[len(samples) // 2 :])


def check(samples):
    """Yields each sample, with "matched", "refused" or "failed", and the cause."""
    if not samples:
        return
    inputs = [[tensor.clone() for tensor in sample.tensors] for sample in samples]
    refusals, failure = {}, None
    try:
        # PyTorch prints the graph of a trace that fails.
        with contextlib.redirect_stderr(io.StringIO()):
            results = _run(samples, inputs, refusals)
    except Exception as error:
        failure = error
    for position, message in refusals.items():
        yield _refusal(samples[position], message)
    rest = [position for position in range(len(samples)) if position not in refusals]
    if failure is None:
        for position in rest:
            cause = difference(results[position], samples[position])
            yield samples[position], "failed" if cause else "matched", cause or ""
    elif refusals:
        yield from check([samples[position] for position in rest])
    else:
        yield from _after_error(samples, failure)
