"""Traces a module into a functional graph of the ATen ops that have a lowering."""

import contextlib
import gc
import operator
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import sympy
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
)
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.assumptions import Assumptions
from diecast.exporter.autograd import check_mutations, training
from diecast.exporter.checks import drop_number_checks, keep_checks
from diecast.exporter.chunks import any_number_of_chunks
from diecast.exporter.complex_numbers import is_rewritable, split_complex
from diecast.exporter.containers import naming_keywords
from diecast.exporter.decisions import Decisions
from diecast.exporter.decompositions import decomposition_table
from diecast.exporter.derivatives import is_differentiated_whole
from diecast.exporter.draws import check_unseeded, noting_seeds, restore_dropouts, unify_dropouts
from diecast.exporter.hook_calls import tracing_hooks
from diecast.exporter.hook_nodes import GRADIENTS_OF, REPLACE, move_hooks_to_first_nodes
from diecast.exporter.libraries import batched_experts, grouped_attention
from diecast.exporter.names import name_leaves
from diecast.exporter.opaque import Sources
from diecast.exporter.ops import LOWERINGS
from diecast.exporter.origin import Origin, model_frames, recording_functions, strip_root
from diecast.exporter.questions import answering
from diecast.exporter.shapes import general_shapes
from diecast.exporter.shortcuts import rewrite_in_place
from diecast.exporter.watcher import Later, Watcher

Dynamic = Mapping[str, Mapping[int, str]]
"""For an input's name, a label for each of its dynamic axes."""

_SPECIALISED = re.compile(
    r"marked L\['(\w+)'\]\S*?size\(\)\[(\d+)\] as dynamic.*constant \((\d+)\)"
)
_DEPENDS_ON_DATA = (
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
    DataDependentOutputException,
    DynamicOutputShapeException,
)
_METADATA_CHECKS = (
    torch.ops.aten._assert_tensor_metadata.default,
    torch.ops.aten._assert_scalar.default,
)


def computes_tensors(node: torch.fx.Node) -> bool:
    """False for arithmetic on sizes, and for checks that the function's own guards cover."""
    numbers = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
    return (
        node.op == "call_function"
        and node.target not in _METADATA_CHECKS
        and not isinstance(node.meta.get("val"), numbers)
    )


def _dynamic_shapes(leaves: Mapping[str, Any], dynamic: Dynamic) -> Any:
    tensors = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    shapes = ShapesCollection()  # type: ignore[no-untyped-call]
    examples: dict[str, int] = {}
    for name, axes in dynamic.items():
        if name not in tensors:
            raise ExportError(f"dynamic names '{name}', but the inputs are {', '.join(tensors)}")
        if not isinstance(axes, Mapping):
            raise ExportError(f"expected axes like {{0: 'batch'}} for '{name}', found {axes!r}")
        shape = tensors[name].shape
        for axis, label in axes.items():
            if axis not in range(-len(shape), len(shape)):
                raise ExportError(f"dynamic names axis {axis!r}, but '{name}' has {len(shape)}")
            if shape[axis] < 2:
                raise ExportError(
                    f"expected an example with '{label}' at least 2, found {shape[axis]} in "
                    f"'{name}'; the exported model will still run with 1"
                )
            if examples.setdefault(label, shape[axis]) != shape[axis]:
                raise ExportError(
                    f"expected '{label}' to be {examples[label]} in every example, found "
                    f"{shape[axis]} in '{name}'"
                )
        shapes[tensors[name]] = {axis % len(shape): Dim.DYNAMIC for axis in axes}
    return shapes


def _equate_sizes(dynamic: Dynamic, model: torch.nn.Module, args: Any, kwargs: Any) -> None:
    """Gives axes with one label one symbol, before the model does any arithmetic on them."""
    leaves = name_leaves(model, args, kwargs)
    sizes: dict[str, Any] = {}
    for name, axes in dynamic.items():
        for axis, label in axes.items():
            size = leaves[name].shape[axis]
            torch._check(size == sizes.setdefault(label, size))  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _without_fast_path() -> Iterator[None]:
    """The fast path of nn.MultiheadAttention hides attention in a single op."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """A trace makes millions of objects that last, which Python would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _inference(model: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def _decompose(program: ExportedProgram, always: bool, train: bool) -> ExportedProgram:
    """Removes mutation, and rewrites the ops without a lowering through PyTorch's own rules."""
    whole = set(filter(is_differentiated_whole, decomposition_table() if train else ()))
    known = {*LOWERINGS, operator.getitem, GRADIENTS_OF, REPLACE, *whole}
    others = [
        node for node in program.graph.nodes if computes_tensors(node) and node.target not in known
    ]
    # Tracing a second time takes twice as long as the first, and most models don't need it.
    if not always and rewrite_in_place(program, [n for n in others if not is_rewritable(n)]):
        return program
    table = {op: rule for op, rule in decomposition_table().items() if op not in whole}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        return cast(ExportedProgram, program.run_decompositions(table))


def _restore_users(program: ExportedProgram) -> None:
    """When PyTorch inlines a `no_grad` region, it forgets the unused ops that read its result."""
    for node in program.graph.nodes:
        for operand in node.all_input_nodes:
            operand.users.setdefault(node)


def _failing_module(error: Exception, model: torch.nn.Module, root: str) -> str:
    paths = {id(module): path for path, module in model.named_modules()}
    frames = traceback.walk_tb(error.__traceback__)
    running = [paths.get(id(frame.f_locals.get("self"))) for frame, _ in frames]
    return strip_root(next((path for path in reversed(running) if path), ""), root)


def _explain_failure(error: Exception, module: str, train: bool, sources: Sources) -> str:
    if fixed := _SPECIALISED.search(str(error)):
        name, axis, size = fixed.groups()
        return f"axis {axis} of '{name}' can't be dynamic: the traced code works only for {size}"
    frames = model_frames(stack := traceback.extract_tb(error.__traceback__))
    line = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None
    place = f" in {Origin(module, (), line).describe()}" if line else ""
    cause = str(error).strip().split("\n\n")[0]
    if (use := sources.explain(error)) or isinstance(error, ExportError):
        return f"can't {'train' if train else 'export'} the model{place}: {use or error}"
    if isinstance(error, _DEPENDS_ON_DATA):
        cause = "a branch or a size depends on tensor data"
    elif isinstance(error, KeyError) and stack[-1].name == "_make_fx_helper":
        cause = f"forward creates the buffer {error}; call the model once before the export"
    elif "transformers.cache_utils" in cause:
        cause = "it takes or returns a transformers cache; call it with use_cache=False"
    return f"torch.export can't trace the model{place}: {cause}"


def _own_copy(example: torch.Tensor) -> torch.Tensor:
    """One tensor given for two arguments would be traced as one input, and the other ignored."""
    return torch.zeros_like(example, device="cpu") if example.is_meta else example.detach().clone()


@dataclass(frozen=True)
class Call:
    """An example call, and how to trace it."""

    model: torch.nn.Module
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    dynamic: Dynamic
    root: str
    """The submodule that paths are relative to."""
    train: bool
    prepare: Callable[[Any, Any], tuple[Any, Any]] = lambda args, kwargs: (args, kwargs)
    """Rearranges the traced arguments before the model gets them."""
    decomposes: bool = False
    """Whether to decompose even if every op has a lowering, to compare with a graph that was."""
    has_weights: bool = True
    """False if the model's tensors only stand in for those on the meta device."""
    earlier_modes: Sequence[bool] = ()
    """Each module's mode in the calls before a later one, if that is not its present mode."""


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    is_decomposed: bool
    changed: list[str]
    """The names of the Python state that the call changed, which has been restored."""
    branches: int
    """How often it branched on what earlier calls changed."""
    kept_sizes: Mapping[sympy.Symbol, str]
    """The dynamic sizes that the changed state holds, each with the name of a place that does."""
    other_types: Mapping[str, list[str]]
    """For each input, the other dtypes that give the same result when they are widened."""


@contextlib.contextmanager
def running(call: Call) -> Iterator[None]:
    """Puts the model in the modes that its graph stands for."""
    mode = training if call.train else _inference
    with (
        answering(call.model),
        tracing_hooks(call.model) if call.train else contextlib.nullcontext(),
        mode(call.model),
        _without_fast_path(),
        batched_experts(call.model),
        grouped_attention(),
        any_number_of_chunks(call.model),
    ):
        yield


def _watcher(call: Call, later: Later) -> Watcher:
    def prepare(args: Any, kwargs: Any) -> tuple[Any, Any]:
        _equate_sizes(call.dynamic, call.model, args, kwargs)
        return call.prepare(args, kwargs)

    return Watcher(call.model, prepare, later, call.earlier_modes)


def _trace(call: Call, watcher: Watcher, decisions: Decisions) -> Trace:
    model, example = call.model, (tuple(call.args), dict(call.kwargs))
    if torch.is_autocast_enabled("cuda") and any(
        isinstance(x, torch.Tensor) and x.is_cuda
        for x in (*model.parameters(), *pytree.tree_leaves(example))
    ):
        raise ExportError(
            "a model on a GPU cannot be traced under torch.autocast; trace it outside, and give "
            "the policy a rule with 'compute'"
        )
    args, kwargs = pytree.tree_map_only(
        torch.Tensor, lambda x: _own_copy(x).requires_grad_(call.train and x.requires_grad), example
    )
    shapes = _dynamic_shapes(name_leaves(model, args, kwargs), call.dynamic)
    try:
        with (
            _without_collector(),
            running(call),
            decisions.recording(),
            general_shapes(decisions),
        ):
            with (
                naming_keywords(model, kwargs if call.dynamic else {}),
                watcher.watching(),
                noting_seeds() as seeding,
                recording_functions(),
            ):
                original = torch.export.export(
                    model,
                    args,
                    kwargs,
                    dynamic_shapes=shapes if call.dynamic else None,
                    strict=False,
                )
            _restore_users(original)
            keep_checks(original, call.root)
            if call.train:
                unify_dropouts(original)
                move_hooks_to_first_nodes(original)
                check_mutations(original, call.root)
            with torch.no_grad():
                # The casts that autocast makes show only when the graph is traced again.
                always = call.decomposes or torch.is_autocast_enabled("cpu")
                program = _decompose(original, always, call.train)
            restore_dropouts(program)
            drop_number_checks(program.graph)
            split_complex(program, call.root)
            check_unseeded(program, seeding if call.train else [], call.root)
    except Exception as error:
        module = _failing_module(error, model, call.root)
        message = _explain_failure(error, module, call.train, watcher.effects.sources)
        if call.train and model.training and isinstance(error, GuardOnDataDependentSymNode):
            message += "; if only in training mode, as in LayerDrop, call model.eval()"
        raise ExportError(message) from error
    Assumptions.gather(original, decisions, call.root).attach(program)
    return Trace(
        program,
        is_decomposed=program is not original,
        changed=watcher.effects.changed,
        branches=len(watcher.effects.sources.questions),
        kept_sizes=watcher.effects.kept_sizes,
        other_types=watcher.other_types,
    )


def trace(call: Call, later: Later = None) -> Trace:
    """Traces the first call, or a `later` one. The model is left as it was."""
    decisions = Decisions()
    try:
        return _trace(call, _watcher(call, later), decisions)
    except ExportError:
        if not decisions.met_one:
            raise
    return _trace(call, _watcher(call, later), Decisions(broadcasts_ones=True))
