"""Traces a module into a functional graph of the ATen ops that have a lowering."""

import contextlib
import functools
import inspect
import operator
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.autograd import check_mutations, training
from diecast.exporter.decompositions import decomposition_table
from diecast.exporter.libraries import batched_experts
from diecast.exporter.ops import LOWERINGS
from diecast.exporter.origin import Origin, model_frames, recording_functions, strip_root

Dynamic = Mapping[str, Mapping[int, str]]
"""For an input's name, a label for each of its dynamic axes."""

_SPECIALISED = re.compile(
    r"marked L\['(\w+)'\]\S*?size\(\)\[(\d+)\] as dynamic.*constant \((\d+)\)"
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


def name_leaves(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Names what `forward` is given: `x` for an argument, `x.0` or `x.key` for a part of one."""
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ExportError(f"the example arguments don't fit forward: {error}") from None
    return name_arguments(bound)


def name_arguments(bound: inspect.BoundArguments) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        gathers = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        arguments.update(value if gathers else {name: value})
    return {
        ".".join(str(key).strip("[]'.") for key in path): leaf
        for path, leaf in pytree.tree_leaves_with_path(arguments)
    }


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
def _inference(model: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def _decompose(program: ExportedProgram) -> ExportedProgram:
    """Removes mutation, and rewrites the ops without a lowering through PyTorch's own rules."""
    targets = {node.target for node in program.graph.nodes if computes_tensors(node)}
    # Tracing a second time takes as long as the first, and most models don't need it.
    if targets <= {*LOWERINGS, operator.getitem}:
        return program
    table = decomposition_table()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        return cast(ExportedProgram, program.run_decompositions(table))


def _failing_module(error: Exception, model: torch.nn.Module, root: str) -> str:
    paths = {id(module): path for path, module in model.named_modules()}
    frames = traceback.walk_tb(error.__traceback__)
    running = [paths.get(id(frame.f_locals.get("self"))) for frame, _ in frames]
    return strip_root(next((path for path in reversed(running) if path), ""), root)


def _explain_failure(error: Exception, module: str) -> str:
    if fixed := _SPECIALISED.search(str(error)):
        name, axis, size = fixed.groups()
        return f"axis {axis} of '{name}' can't be dynamic: the traced code works only for {size}"
    frames = model_frames(traceback.extract_tb(error.__traceback__))
    line = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None
    place = f" in {Origin(module, (), line).describe()}" if line else ""
    cause = str(error).strip().split("\n\n")[0]
    if isinstance(error, ExportError):
        return f"can't train the model{place}: {error}"
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = "a branch or a size depends on tensor data"
    elif "transformers.cache_utils" in cause:
        cause = "it takes or returns a transformers cache; call it with use_cache=False"
    return f"torch.export can't trace the model{place}: {cause}"


def _own_copy(example: torch.Tensor) -> torch.Tensor:
    """One tensor given for two arguments would be traced as one input, and the other ignored."""
    return torch.zeros_like(example, device="cpu") if example.is_meta else example.detach().clone()


def trace(
    model: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic: Dynamic,
    root: str,
    train: bool,
) -> ExportedProgram:
    args, kwargs = pytree.tree_map_only(torch.Tensor, _own_copy, (tuple(args), dict(kwargs)))
    shapes = _dynamic_shapes(name_leaves(model, args, kwargs), dynamic)
    equate = functools.partial(_equate_sizes, dynamic)
    try:
        with (
            training(model) if train else _inference(model),
            _without_fast_path(),
            batched_experts(model),
            recording_functions(),
            model.register_forward_pre_hook(equate, prepend=True, with_kwargs=True),
        ):
            program = torch.export.export(
                model, tuple(args), kwargs, dynamic_shapes=shapes if dynamic else None, strict=False
            )
            if train:
                check_mutations(program, root)
            with torch.no_grad():
                return _decompose(program)
    except Exception as error:
        message = _explain_failure(error, _failing_module(error, model, root))
        if train and model.training and isinstance(error, GuardOnDataDependentSymNode):
            message += "; if only in training mode, as in LayerDrop, call model.eval()"
        raise ExportError(message) from error
