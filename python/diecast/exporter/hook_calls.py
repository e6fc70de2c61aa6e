"""Traces the hooks on the gradients of a model's tensors and modules into its graph.

They are called once `forward` has returned, so they see the Python values that they would see in
a backward pass.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils.hooks import RemovableHandle

from diecast.errors import ExportError
from diecast.exporter.functions import trace_call
from diecast.exporter.hook_nodes import GRADIENTS_OF, REPLACE
from diecast.exporter.state import Snapshot

_ONLY_COMPUTES = "a compiled backward pass runs no Python, so a hook can only return a new gradient"
_TO_PYTHON = frozenset(
    {"item", "tolist", "numpy", "__repr__", "__format__", "__bool__", "__float__", "__int__"}
)


def _describe(hook: Callable[..., Any]) -> str:
    if code := getattr(hook, "__code__", None):
        return f"the hook {code.co_name} ({code.co_filename}:{code.co_firstlineno})"
    return f"the hook {getattr(hook, '__name__', type(hook).__name__)}"


class _Together(torch.autograd.Function):
    """Gives tensors one node in autograd's graph, as PyTorch does for a module's hooks."""

    @staticmethod
    def forward(_: Any, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(x.clone() for x in tensors)

    @staticmethod
    def backward(_: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return gradients


class _Gradients:
    """Those of some values as a hook gets them, with None for a value that has none."""

    def __init__(self, values: Sequence[Any], places: Sequence[int]) -> None:
        self._places = places
        self._old = GRADIENTS_OF([values[i] for i in places]) if places else []
        self.current: list[Any] = [None] * len(values)
        for i, gradient in zip(places, self._old, strict=True):
            # The copy is for a hook that works in place.
            self.current[i] = gradient.detach().clone()

    def __bool__(self) -> bool:
        return bool(self._places)

    def pass_through(self, hook: Callable[..., Any], call: Callable[[Any], Any]) -> None:
        """`call` gives `hook` a tuple of gradients, and returns another one or None."""
        given = tuple(self.current)
        versions = [given[i]._version for i in self._places]
        if (result := call(given)) is None:
            if versions == [given[i]._version for i in self._places]:
                raise ExportError(f"{_describe(hook)} returns None, but {_ONLY_COMPUTES}")
            return
        if len(result) != len(given) or not all(
            self._fits(result[i], given[i]) for i in self._places
        ):
            raise ExportError(
                f"expected {_describe(hook)} to return a tensor of the same shape and dtype for "
                "each gradient that it gets"
            )
        self.current = list(result)

    @staticmethod
    def _fits(new: Any, old: torch.Tensor) -> bool:
        return isinstance(new, torch.Tensor) and (new.dtype, new.shape) == (old.dtype, old.shape)

    def finish(self) -> None:
        if self:
            REPLACE(self._old, [self.current[i] for i in self._places])


def _intercepted(values: tuple[Any, ...]) -> tuple[tuple[Any, ...], _Gradients]:
    """Equal values, and the gradients that come through those alone."""
    places = [i for i, x in enumerate(values) if torch.is_tensor(x) and x.requires_grad]
    if not places or not torch.is_grad_enabled():
        return values, _Gradients(values, [])
    joined = trace_call(lambda f, *xs: f.apply(*xs), _Together, [values[i] for i in places], {})
    items = [*values]
    for i, x in zip(places, joined, strict=True):
        items[i] = x
    gradients = _Gradients(items, places)
    # A hook that the model puts on one of these tensors comes before the module's.
    for i in places:
        items[i] = torch.ops.aten.alias(items[i])
    return tuple(items) if type(values) is tuple else type(values)(*items), gradients


class _Unhookable:
    """Stands in for a tensor's `grad_fn`."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def __getattr__(self, name: str) -> Any:
        if name in ("register_hook", "register_prehook", "next_functions"):
            raise ExportError(f"grad_fn.{name} is not traced; use the tensor's register_hook")
        return getattr(self._node, name)


class _Hooks(torch.overrides.TorchFunctionMode):
    """Collects the hooks of one call of the model."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Callable[[], None]] = []
        self._functions: list[Any] = []
        self._are_running = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func is torch.Tensor.register_hook and args[0].requires_grad:
            return self._add_to_tensor(*args, **kwargs)
        if name in ("retain_grad", "register_post_accumulate_grad_hook"):
            raise ExportError(f"{name} in forward is not traced, since {_ONLY_COMPUTES}")
        if self._are_running and name in _TO_PYTHON:
            raise ExportError(f"a hook reads a tensor's values in Python, but {_ONLY_COMPUTES}")
        result = func(*args, **kwargs)
        is_node = getattr(func, "__self__", None) is torch.Tensor.grad_fn and result is not None
        return _Unhookable(result) if is_node else result

    def _add_to_tensor(self, x: torch.Tensor, hook: Callable[..., Any]) -> RemovableHandle:
        if x.is_leaf:
            raise ExportError(
                "a hook on a parameter or an input would outlast the call; register it outside "
                "forward, or on a clone()"
            )
        # Under `no_grad` the op would be traced on a detached tensor.
        with contextlib.nullcontext() if torch.is_grad_enabled() else torch.enable_grad():
            gradients = _Gradients([x], [0])
        handle = RemovableHandle(kept := collections.OrderedDict[int, Any]())
        kept[handle.id] = hook

        def call() -> None:
            if kept:
                gradients.pass_through(hook, lambda g: None if (x := hook(*g)) is None else [x])
                gradients.finish()

        self._calls.append(call)
        self._functions.append(hook)
        return handle

    def add_to_module(
        self, module: Any, before: list[Any], after: list[Any], inputs: Any, outputs: _Gradients
    ) -> None:
        def call() -> None:
            for hook in before:
                outputs.pass_through(hook, functools.partial(hook, module))
            outputs.finish()
            for hook in after:
                inputs.pass_through(hook, lambda g, f=hook: f(module, g, tuple(outputs.current)))
            inputs.finish()

        self._calls.append(call)
        self._functions += [module, *before, *after]

    def run(self) -> None:
        state = Snapshot(self._functions, "a hook's own state")
        self._are_running = True
        try:
            for call in self._calls:
                call()
            if changes := [holder.spell(key) for holder, key in state.changes()]:
                raise ExportError(f"a hook changes '{changes[0]}', but {_ONLY_COMPUTES}")
        finally:
            state.restore()


@contextlib.contextmanager
def _redirected(module: torch.nn.Module, calls: list[_Hooks]) -> Iterator[None]:
    """Hands the module's backward hooks to the last of `calls`, in the place of autograd."""
    before, after = [*module._backward_pre_hooks.values()], [*module._backward_hooks.values()]
    name, pending = type(module).__name__, []
    if after and not module._is_full_backward_hook:
        raise ExportError(
            f"the register_backward_hook of a {name} is not traced; use register_full_backward_hook"
        )

    def enter(_: Any, args: tuple[Any, ...]) -> Any:
        args, gradients = _intercepted(args) if after else (args, _Gradients(args, []))
        pending.append(gradients)
        return args

    def leave(_: Any, __: Any, result: Any) -> Any:
        if not isinstance(result, torch.Tensor | tuple):
            raise ExportError(
                f"PyTorch would not call the backward hooks of a {name}, which returns a "
                f"{type(result).__name__}; remove them, or return a tensor or a tuple"
            )
        inputs = pending.pop()
        results, outputs = _intercepted(result if isinstance(result, tuple) else (result,))
        if outputs:
            calls[-1].add_to_module(module, before, after, inputs, outputs)
        return results if isinstance(result, tuple) else results[0]

    with (
        mock.patch.object(module, "_backward_pre_hooks", collections.OrderedDict()),
        mock.patch.object(module, "_backward_hooks", collections.OrderedDict()),
        module.register_forward_pre_hook(enter),
        module.register_forward_hook(leave),
    ):
        yield


@contextlib.contextmanager
def tracing_hooks(model: torch.nn.Module) -> Iterator[None]:
    calls: list[_Hooks] = []
    running = contextlib.ExitStack()
    depth = 0

    def enter(*_: Any) -> None:
        nonlocal depth
        depth += 1
        if depth == 1:
            calls.append(running.enter_context(_Hooks()))

    def leave(*_: Any) -> None:
        nonlocal depth
        depth -= 1
        if depth == 0:
            with running:
                calls.pop().run()

    with contextlib.ExitStack() as stack:
        stack.enter_context(running)
        stack.enter_context(model.register_forward_pre_hook(enter, prepend=True))
        for module in model.modules():
            if module._backward_pre_hooks or module._backward_hooks:
                stack.enter_context(_redirected(module, calls))
        stack.enter_context(model.register_forward_hook(leave))
        yield
