"""Makes a trace show where autograd stops, and refuses what a trace would lose of it."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

from diecast.errors import ExportError
from diecast.exporter.checkpointed import Checkpoints
from diecast.exporter.draws import WatchingDraws
from diecast.exporter.functions import trace_call
from diecast.exporter.origin import Origin


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


class _Detaching(torch.overrides.TorchFunctionMode):
    """Spells `torch.no_grad()` as `detach`, the one form that stays in the graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in ("__get__", "__set__"):
            return func(*args)
        if not torch.is_grad_enabled():
            args, kwargs = pytree.tree_map(
                lambda x: x.detach() if _needs_gradient(x) else x, (args, kwargs)
            )
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _keeping_custom_backward(checkpoints: Checkpoints) -> Iterator[None]:
    apply = vars(torch.autograd.Function)["apply"].__func__

    def checked(function: type, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ == "BackwardHookFunction":
            raise ExportError(
                "a backward hook that is global, or that forward puts on a module, is not traced; "
                "register it on each module before the export"
            )
        if torch.is_grad_enabled() and any(map(_needs_gradient, (*args, *kwargs.values()))):
            if function is CheckpointFunction:
                return checkpoints.run_reentrant(*args)
            return trace_call(apply, function, args, kwargs)
        return apply(function, *args, **kwargs)

    with mock.patch.object(torch.autograd.Function, "apply", classmethod(checked)):
        yield


@contextlib.contextmanager
def training(model: torch.nn.Module) -> Iterator[None]:
    """The setting in which to trace `model` for its gradients."""
    # Only while `forward` runs: the tracer's own code turns gradients off too.
    running = contextlib.ExitStack()
    depth = 0

    def enter(*_: Any) -> None:
        nonlocal depth
        depth += 1
        if depth == 1:
            running.enter_context(_Detaching())
            running.enter_context(WatchingDraws())
            running.enter_context(checkpoints := Checkpoints())
            running.enter_context(_keeping_custom_backward(checkpoints))

    def leave(*_: Any) -> None:
        nonlocal depth
        depth -= 1
        if depth == 0:
            running.close()

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        running,
        model.register_forward_pre_hook(enter, prepend=True),
        model.register_forward_hook(leave, always_call=True),
    ):
        yield


def check_mutations(program: ExportedProgram, root: str) -> None:
    """Autograd ignores a change made through a detached alias; a graph without aliases can't."""

    def storage(node: Any) -> int | None:
        value = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
        return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None

    graphs = [m.graph for m in program.graph_module.modules() if hasattr(m, "graph")]
    nodes = [node for graph in graphs for node in graph.nodes]
    detached = {node for node in nodes if node.target is torch.ops.aten.detach.default}
    for node in nodes:
        first = node.args[0] if node.args else None
        if storage(node) is None or first not in detached or storage(node) != storage(first):
            continue
        if node.target._schema.is_mutable:
            raise ExportError(
                f"{node.target} in {Origin.of(node, root).describe()} changes a tensor in place "
                "behind autograd's back; compute a new tensor instead"
            )
        detached.add(node)
