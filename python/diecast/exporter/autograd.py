"""Makes a trace show where autograd stops, and refuses what a trace would lose of it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

from diecast.errors import ExportError
from diecast.exporter.checkpointed import Checkpoints
from diecast.exporter.draws import WatchingDraws
from diecast.exporter.functions import trace_call
from diecast.exporter.origin import Origin
from diecast.exporter.outermost import around_forward

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _detach_in_place(x: torch.Tensor) -> torch.Tensor:
    alias = x.detach()
    x.detach_()
    tracer = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
    proxy_tensor.set_proxy_slot(x, tracer, proxy_tensor.get_proxy_slot(alias, tracer))
    return x


def _has_been_read(x: torch.Tensor) -> bool:
    """By an op of this call that passes a gradient."""
    mode: Any = proxy_tensor.get_proxy_mode()
    slot = proxy_tensor.get_proxy_slot(x, mode.tracer, None) if mode else None
    return slot is not None and any(
        user.target is not torch.ops.aten.detach.default for user in slot.proxy.node.users
    )


def _check_leaves_gradients_alone(func: Any, args: Any) -> None:
    """A trace has no `.grad`: it would read None, and lose what is written."""
    if func in (torch.Tensor.backward, torch.autograd.backward):
        raise ExportError("it calls backward(); return that loss, or add it to the other")
    is_gradient = getattr(func, "__self__", None) is torch.Tensor.grad
    if is_gradient and isinstance(args[0], torch.nn.Parameter):
        raise ExportError("it reads or sets a parameter's .grad; do that outside forward")


class _Detaching(torch.overrides.TorchFunctionMode):
    """Spells each way to stop a gradient as `detach`, the one form that stays in the graph."""

    def __init__(self) -> None:
        super().__init__()
        self._frozen: dict[int, torch.Tensor] = {}
        """The leaves that required a gradient until `forward` turned that off."""
        self._frozen_late: list[torch.Tensor] = []
        """Those of them that an op had read by then."""

    def __exit__(self, kind: Any, *rest: Any) -> None:
        super().__exit__(kind, *rest)  # type: ignore[no-untyped-call]
        # PyTorch asks at the time of `backward()`, and then drops that use's gradient too.
        if kind is None and not all(x.requires_grad for x in self._frozen_late):
            raise ExportError("it uses a parameter and then leaves it frozen; freeze it outside")

    def _note_switch(self, x: torch.Tensor) -> None:
        """`forward` has changed whether `x` requires a gradient."""
        is_parameter = isinstance(x, torch.nn.Parameter)
        if not x.requires_grad:
            if is_parameter and id(x) not in self._frozen and _has_been_read(x):
                self._frozen_late.append(x)
            self._frozen[id(x)] = x
        elif is_parameter and id(x) not in self._frozen:
            raise ExportError("it unfreezes a parameter; unfreeze that before the export")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", None), kwargs or {}
        _check_leaves_gradients_alone(func, args)
        if name == "__get__":
            return func(*args)
        if name in ("__set__", "requires_grad_"):
            had_gradient = _needs_gradient(args[0])
            result = func(*args, **kwargs)
            if had_gradient != _needs_gradient(args[0]):
                self._note_switch(args[0])
            return result
        if name == "detach_" and args and _needs_gradient(args[0]):
            return _detach_in_place(args[0])
        if torch.is_grad_enabled() and not self._frozen:
            return func(*args, **kwargs)
        # PyTorch returns the operand of a dropout that is off, where the tracer makes a copy.
        if name in _DROPOUTS and not (kwargs.get("training", True) and kwargs.get("p", 1)):
            return args[0]
        return self._call_detached(func, args, kwargs)

    def _call_detached(self, func: Any, args: Any, kwargs: Any) -> Any:
        originals: dict[int, torch.Tensor] = {}

        def stop(x: torch.Tensor) -> torch.Tensor:
            if not torch.is_grad_enabled() if x.requires_grad else id(x) in self._frozen:
                originals[id(alias := x.detach())] = x
                return alias
            return x

        args, kwargs = pytree.tree_map_only(torch.Tensor, stop, (args, kwargs))
        result = func(*args, **kwargs)
        # A call that has nothing to do, as `float()` of fp32, returns its operand with its history.
        if any(id(x) in originals for x in pytree.tree_leaves(result)):
            return pytree.tree_map(lambda x: originals.get(id(x), x), result)
        return result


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
def _around_own_call(
    model: torch.nn.Module, enter: Callable[[], None], leave: Callable[[], None]
) -> Iterator[None]:
    """A class that overrides `__call__` computes part of its result outside every hook."""
    original = type(model).__call__

    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if module is model:
                enter()
                stack.callback(leave)
            return original(module, *args, **kwargs)

    with contextlib.ExitStack() as stack:
        if original is not torch.nn.Module.__call__:
            stack.enter_context(mock.patch.object(type(model), "__call__", call))
        yield


@contextlib.contextmanager
def training(model: torch.nn.Module) -> Iterator[None]:
    """The setting in which to trace `model` for its gradients."""

    # Only while `forward` runs: the tracer's own code turns gradients off too.
    def start(running: contextlib.ExitStack) -> None:
        running.enter_context(_Detaching())
        running.enter_context(WatchingDraws())
        running.enter_context(checkpoints := Checkpoints())
        running.enter_context(_keeping_custom_backward(checkpoints))

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        around_forward(model, start) as call,
        _around_own_call(model, call.enter, call.leave),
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
