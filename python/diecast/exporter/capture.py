"""Traces a model, and makes sure that the graph also stands for calls other than the example.

A second trace is made only where the first gives a reason: a test for size 1, Python state that
`forward` changed, or a dict whose order could matter.
"""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.anchors import check_no_anchor
from diecast.exporter.assumptions import Assumptions
from diecast.exporter.containers import register_dataclasses
from diecast.exporter.effects import describe_dependence
from diecast.exporter.history import depends_on_earlier
from diecast.exporter.names import name_leaves
from diecast.exporter.sizes import plain
from diecast.exporter.state import Snapshot
from diecast.exporter.subclasses import check_plain_weights
from diecast.exporter.terms import Substitution, compute_the_same
from diecast.exporter.trace import Call, Trace, trace

Axes = dict[tuple[str, int], Any]


def _axes(call: Call, traced: Trace) -> Axes:
    """The size of each axis of each input, as a number or an expression."""
    program = traced.program
    nodes = program.graph.find_nodes(op="placeholder")
    specs = zip(nodes, program.graph_signature.input_specs, strict=True)
    given = [node.meta.get("val") for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    leaves = name_leaves(call.model, *pytree.tree_unflatten(given, program.call_spec.in_spec))
    return {
        (name, axis): sympy.sympify(plain(size))
        for name, x in leaves.items()
        if isinstance(x, torch.Tensor)
        for axis, size in enumerate(x.shape)
    }


def _match(axes: Axes, wanted: Axes) -> dict[sympy.Symbol, sympy.Expr]:
    """Spells the symbols of one trace in those of another."""
    return {size: wanted[place] for place, size in axes.items() if size.is_Symbol}


def _example_sizes(call: Call, axes: Axes) -> dict[sympy.Symbol, sympy.Integer]:
    inputs = name_leaves(call.model, call.args, call.kwargs)
    return {s: sympy.Integer(inputs[x].shape[axis]) for (x, axis), s in axes.items() if s.is_Symbol}


def _resize(call: Call, axes: Axes, example: Substitution) -> Call:
    """The call with inputs of other sizes. Those that have become numbers are no longer dynamic."""
    count = len(pytree.tree_leaves((call.args, call.kwargs)))
    leaves, structure = pytree.tree_flatten((call.args, call.kwargs))
    positions = name_leaves(call.model, *pytree.tree_unflatten(range(count), structure))
    dynamic = {}
    for name, labels in call.dynamic.items():
        x = leaves[positions[name]]
        sizes = [axes[name, axis] for axis in range(x.dim())]
        shape = [int(size.xreplace(example)) for size in sizes]
        leaves[positions[name]] = x.new_zeros([max(size, 0) for size in shape])
        if kept := {axis: label for axis, label in labels.items() if sizes[axis].free_symbols}:
            dynamic[name] = kept
    args, kwargs = pytree.tree_unflatten(leaves, structure)
    return replace(call, args=args, kwargs=kwargs, dynamic=dynamic)


def admit_ones(call: Call, traced: Trace, tried: frozenset[tuple[str, int]] = frozenset()) -> None:
    """Lets a size be 1, although the model tests for that, if both paths compute the same."""
    assumptions, axes = Assumptions.of(traced.program), _axes(call, traced)
    example = _example_sizes(call, axes)
    for symbol in example:
        one = {symbol: sympy.S.One}
        places = {place for place, size in axes.items() if size == symbol}
        with contextlib.suppress(ZeroDivisionError, ExportError):
            if places & tried or all(
                x.xreplace(one) in (x, sympy.true) for x in assumptions.branches
            ):
                continue
            wanted = {place: size.xreplace(one) for place, size in axes.items()}
            small = _resize(call, wanted, example)
            outer, tried = tried, tried | places
            other = _trace_for_every_call(replace(small, decomposes=traced.is_decomposed))
            found = _axes(small, other)
            sizes = _match(found, wanted)
            if not compute_the_same(traced.program, one, other.program, sizes):
                continue
            admit_ones(small, other, outer)
            further = Assumptions.of(other.program)
            fits = [sympy.Eq(size.xreplace(sizes), wanted[place]) for place, size in found.items()]
            condition = further.as_condition().xreplace(sizes)
            assumptions.exceptions.append(sympy.And(sympy.Eq(symbol, 1), condition, *fits))
            assumptions.nonzero += [size.xreplace(sizes) for size in further.nonzero]


def match_sizes(call: Call, traced: Trace, wanted: Trace) -> Substitution:
    """Spells the symbols of one trace of a call in those of another."""
    return _match(_axes(call, traced), _axes(call, wanted))


def _agree(call: Call, traced: Trace, other: Trace, with_checks: bool = True) -> bool:
    sizes = match_sizes(call, other, traced)
    return compute_the_same(traced.program, {}, other.program, sizes, with_checks)


def _check_kept_sizes(call: Call, later: Trace) -> None:
    """The calls that came before `later` had its sizes, so try a smaller and a larger one."""
    axes = _axes(call, later)
    example = _example_sizes(call, axes)
    for symbol in filter(later.kept_sizes.__contains__, example):
        sizes = (example[symbol] // 2, example[symbol] * 2)
        if depends_on_earlier(call, (_resize(call, axes, example | {symbol: n}) for n in sizes)):
            name, axis = next(place for place, size in axes.items() if size == symbol)
            raise ExportError(
                f"can't export the model: its result depends on '{later.kept_sizes[symbol]}', "
                f"which keeps {name}.shape[{axis}] of an earlier call; compute it in each call, or "
                "call the model once before the export"
            )


def _trace_later_calls(call: Call, path: tuple[bool, ...] = ()) -> Iterator[Trace]:
    """One for each way through the branches on changed state, such as a log every 100 calls."""
    yield (traced := trace(call, path))
    for count in range(traced.branches - len(path)):
        yield from _trace_later_calls(call, (*path, *[False] * count, True))


def _trace_for_every_call(call: Call) -> Trace:
    """Refuses a model whose later calls would compute something other than its first."""
    traced = trace(call)
    call = replace(call, decomposes=traced.is_decomposed)
    kinds = {spec.kind for spec in traced.program.graph_signature.output_specs}
    # A change to a buffer or a parameter gets a more precise message later.
    is_refused = kinds - {OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION}
    if traced.changed and not is_refused:
        for later in _trace_later_calls(call):
            # That trace also has the checks of the calls before it.
            if not _agree(call, traced, later, with_checks=False):
                raise ExportError(f"can't export the model: {describe_dependence(traced.changed)}")
            check_no_anchor(call, later.program, traced.changed)
        if call.has_weights:
            _check_kept_sizes(call, later)
    return traced


def depends_on_other_mode(call: Call, traced: Trace, modes: Sequence[bool]) -> bool:
    """Whether calls in which the modules had `modes` can change the result that was traced."""
    call = replace(call, decomposes=traced.is_decomposed, earlier_modes=modes)
    try:
        return not all(_agree(call, traced, x, with_checks=False) for x in _trace_later_calls(call))
    except ExportError:
        return True


def capture(call: Call) -> Trace:
    """A trace that stands for later calls too. `admit_ones` may then widen its sizes."""
    check_plain_weights(call.model, call.root)
    register_dataclasses((call.args, call.kwargs))
    return _trace_for_every_call(call)


def _dicts(value: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _dicts(item)


def _rotate_dicts(value: Any) -> None:
    """Moves every entry to another position."""
    for table in [*_dicts(value)]:
        for key in [*table][:1]:
            table[key] = table.pop(key)


def depends_on_order(call: Call, traced: Trace) -> bool:
    """Whether the order of a dict among the arguments, or of **keywords, can change the result."""
    bound = inspect.signature(call.model.forward).bind(*call.args, **call.kwargs)
    if all(len(table) < 2 for table in _dicts([*bound.arguments.values()])):
        return False
    parameters = bound.signature.parameters

    def rotate(args: Any, kwargs: Any) -> tuple[Any, Any]:
        args, kwargs = call.prepare(args, kwargs)
        named = {name: x for name, x in kwargs.items() if name in parameters}
        rest = {name: x for name, x in kwargs.items() if name not in parameters}
        _rotate_dicts([args, *named.values(), rest])
        return args, named | rest

    try:
        return not _agree(call, traced, trace(replace(call, prepare=rotate)))
    except ExportError:
        return True


def computes_the_same(call: Call, traced: Trace) -> bool:
    """Whether a new trace, in the setting that the caller made, gives the values of `traced`."""
    try:
        return _agree(call, traced, trace(replace(call, decomposes=traced.is_decomposed)))
    except ExportError:
        return False


def depends_on_identity(call: Call) -> bool:
    """Whether the model's code may ask if two of its inputs are one object, as in `x is y`."""
    register_dataclasses((call.args, call.kwargs))
    tensors = filter(torch.is_tensor, pytree.tree_leaves((call.args, call.kwargs)))
    return len([*tensors]) > 1 and Snapshot(call.model).tests_identity


def sharing_as_given(call: Call) -> Call:
    """The call in which the model gets one object wherever the example has one."""
    example = pytree.tree_leaves((tuple(call.args), dict(call.kwargs)))
    firsts = [next(i for i, y in enumerate(example) if y is x) for x in example]

    def share(args: Any, kwargs: Any) -> Any:
        leaves, structure = pytree.tree_flatten((args, kwargs))
        return pytree.tree_unflatten([leaves[i] for i in firsts], structure)

    return replace(call, prepare=share)
