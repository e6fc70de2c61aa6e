"""Finds the ops of a traced graph that draw random numbers, and gives dropout one spelling."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from diecast.errors import ExportError
from diecast.exporter.nodes import schema_arguments
from diecast.exporter.ops.random import DISTRIBUTIONS
from diecast.exporter.origin import Origin
from diecast.exporter.splicing import replace_node, splice

_aten = torch.ops.aten
_REMEDY = "seed PyTorch's generator outside forward, or pass the numbers as a tensor"
_IN_PLACE = (_aten.dropout_.default, _aten.feature_dropout_.default)
_BY_CHANNEL = (_aten.feature_dropout.default, _aten.feature_dropout_.default)
_DROPOUTS = {_aten.dropout.default, *_IN_PLACE, *_BY_CHANNEL}


def drops(node: Node) -> bool:
    """Whether it is a dropout that is on, alone or inside attention."""
    if node.target is _aten.scaled_dot_product_attention.default:
        return bool(schema_arguments(node)[4] > 0)
    return node.target in _DROPOUTS and all(schema_arguments(node)[1:])


def list_draws(program: ExportedProgram) -> list[Node]:
    return [node for node in program.graph.nodes if node.target in DISTRIBUTIONS or drops(node)]


def _respell(graph: Graph, node: Node) -> Node:
    x, probability, _ = schema_arguments(node)

    def add(op: Any, like: Node, *args: Any) -> Node:
        with graph.inserting_before(node):
            added = graph.call_function(op, args)
        value = like.meta["val"]
        added.meta = {**node.meta, "val": value if op is _aten.copy_.default else value.clone()}
        return added

    if node.target in _BY_CHANNEL:
        ones = splice(node, lambda t: t.new_ones([*t.shape[:2], *[1] * (t.dim() - 2)]), x)
        result = add(
            _aten.mul.Tensor, x, x, add(_aten.dropout.default, ones, ones, probability, True)
        )
    else:
        result = add(_aten.dropout.default, x, x, probability, True)
    return add(_aten.copy_.default, x, x, result) if node.target in _IN_PLACE else result


def unify_dropouts(program: ExportedProgram) -> None:
    """Leaves only plain `dropout`s that are on. PyTorch would take the other kinds apart."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            nodes = [node for node in module.graph.nodes if node.target in _DROPOUTS]
            hook = program.graph_signature.get_replace_hook()
            for node in nodes:
                other = _respell(module.graph, node) if drops(node) else node.all_input_nodes[0]
                for user in node.users if module is program.graph_module else ():
                    hook(node, other.name, user)
                replace_node(node, other)
            if nodes:
                module.recompile()


def restore_dropouts(program: ExportedProgram) -> None:
    """Undoes PyTorch's decomposition of dropout into an op that also gives its mask."""
    graph = program.graph
    for node in graph.find_nodes(op="call_function", target=_aten.native_dropout.default):
        x, probability, is_on = schema_arguments(node)
        readers = [user for user in node.users if user.users]
        if is_on and probability > 0 and [user.args[1] for user in readers] in ([], [0]):
            for user in readers:
                user.target, user.args = _aten.dropout.default, (x, probability, True)
            for dead in [*node.users, node]:
                graph.erase_node(dead)


class WatchingDraws(torch.overrides.TorchFunctionMode):
    """Refuses other generators, and decides `if torch.rand([]) < 0`, as in an idle LayerDrop."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn: Any = None
        self._is_below_zero: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__bool__" and args[0] is self._is_below_zero:
            return False
        kwargs = kwargs or {}
        if isinstance(kwargs.get("generator"), torch.Generator):
            raise ExportError(f"{name} has a generator of its own; {_REMEDY}")
        result = func(*args, **kwargs)
        if func is torch.rand:
            self._drawn = result
        elif name in ("lt", "__lt__") and len(args) == 2 and args[0] is self._drawn:
            is_zero = isinstance(args[1], int | float) and args[1] == 0
            self._is_below_zero = result if is_zero else None
        elif name.endswith("_") and not name.startswith("__get"):
            self._drawn = self._is_below_zero = None
        return result


@contextlib.contextmanager
def noting_seeds() -> Iterator[list[str]]:
    """Lists the functions with which this thread sets PyTorch's generator meanwhile."""
    called: list[str] = []
    thread = threading.get_ident()

    def noted(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                called.append(function.__name__)
            return function(*args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        for module in (torch, torch.random):
            for name in ("manual_seed", "set_rng_state"):
                stack.enter_context(mock.patch.object(module, name, noted(getattr(module, name))))
        yield called


def check_unseeded(program: ExportedProgram, called: list[str], root: str) -> None:
    """A model that sets the generator expects the same numbers again, and would get new ones."""
    if called and (draws := list_draws(program)):
        raise ExportError(
            f"{draws[0].target} in {Origin.of(draws[0], root).describe()} is random, and forward "
            f"calls torch.{called[0]}; {_REMEDY}"
        )
