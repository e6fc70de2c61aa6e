"""Watches a traced call of a model for effects that a graph cannot have, and undoes them."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental import proxy_tensor
from torch.fx.traceback import annotate
from torch.utils import _pytree as pytree

from diecast.errors import ExportError
from diecast.exporter.holder import Holder, is_same
from diecast.exporter.opaque import Opaque, Sources
from diecast.exporter.state import Snapshot

EARLIER_CALL = "diecast.earlier_call"
"""Marks the nodes of the calls that come before a later one."""

_STATE_REMEDY = "pass it to forward as a tensor, and change that in place"
_IN_PLACE = re.compile(r"(?!requires_grad)[a-z]\w*_|__(setitem|i(add|sub|mul|\w*div|mod|pow))__")


def _is_real(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not is_fake(x)


class DataAccess(torch.overrides.TorchFunctionMode):
    """Traces `.data`, which PyTorch reads and assigns behind the tracer's back."""

    def __init__(self, lasting: list[torch.Tensor]) -> None:
        """`lasting` are the tensors that outlive the call."""
        super().__init__()
        self._lasting = {id(x): x for x in lasting}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            # PyTorch would carry out such a change at once, on the model's own tensor.
            if _IN_PLACE.fullmatch(getattr(func, "__name__", "")) and args and _is_real(args[0]):
                raise ExportError(f"it changes a tensor of its own in place; {_STATE_REMEDY}")
            return func(*args, **(kwargs or {}))
        if func.__name__ == "__get__":
            return args[0].detach()
        target, value = args
        if is_same(target, value):
            return None
        if id(target) in self._lasting or _is_real(target):
            raise ExportError(
                "it assigns to the .data of an input, a parameter or an attribute; compute a new "
                "tensor instead"
            )
        if target.requires_grad:
            raise ExportError(
                "it assigns to .data behind autograd's back; for a straight-through gradient, "
                "write h + (value - h).detach()"
            )
        value = value.detach()
        func(target, value)
        tracer = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
        proxy_tensor.set_proxy_slot(target, tracer, proxy_tensor.get_proxy_slot(value, tracer))
        return None


class OtherReferences(torch.overrides.TorchFunctionMode):
    """Traces a weight that the model reads from a list, a dict or a closure as that weight.

    The tracer replaces only the modules' own entries, and would take it for a constant.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        """Make it before the trace, while the model has its own tensors."""
        super().__init__()
        tables: list[dict[str, Any]] = [
            table for module in model.modules() for table in (module._parameters, module._buffers)
        ]
        self._places = {
            id(x): (table, name, x)
            for table in tables
            for name, x in table.items()
            if x is not None
        }

    def _replace(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._replace, value))
        place = self._places.get(id(value))
        return place[0][place[1]] if place else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: self._replace(x) for name, x in (kwargs or {}).items()}
        return func(*self._replace(args), **kwargs)


class Effects:
    """What one trace of a model does besides computing its result."""

    def __init__(self, model: torch.nn.Module, path: Sequence[bool]) -> None:
        self._model = model
        self.sources = Sources(path)
        self.changed: list[str] = []
        """The names of the Python state that the model changed."""
        self.kept_sizes: dict[sympy.Symbol, str] = {}
        """The dynamic sizes that outlast a call which does not change them again, and where."""

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Hides randomness and clocks from the model, and restores its state afterwards."""
        original = Snapshot(self._model)
        try:
            for holder in original.holders:
                for key, value in holder.before.items():
                    if self.sources.is_source(value):
                        holder.put(key, self.sources.stand_in(value, holder.spell(key)))
            start = Snapshot(self._model)
            with self.sources.hidden():
                yield
            self.changed = [holder.spell(key) for holder, key in start.changes()]
        finally:
            original.restore()

    @contextlib.contextmanager
    def after_earlier_calls(self, args: Any, kwargs: Any, modes: Sequence[bool]) -> Iterator[None]:
        """Puts the model in a state that stands for the one before any call but the first.

        A cache is filled by one call on other data. What the next call changes again, such as a
        counter, has no one value, and becomes opaque. If there are `modes`, one for each module,
        the earlier calls are made in those.
        """

        def call() -> None:
            others = pytree.tree_map_only(torch.Tensor, lambda x: x * x, (args, kwargs))
            with annotate({EARLIER_CALL: True}), contextlib.ExitStack() as stack:
                for module, mode in zip(self._model.modules(), modes, strict=False):
                    stack.callback(setattr, module, "training", module.training)
                    module.training = mode
                self._model(*others[0], **others[1])

        empty = Snapshot(self._model)
        call()
        filled = Snapshot(self._model)
        call()
        hidden = set()
        for holder, key in self._find_places(filled):
            message = describe_dependence([holder.spell(key)])
            holder.put(key, self.sources.hide_state(message, holder.read().get(key)))
            hidden.add((id(holder.owner), key))
        for holder, key in empty.changes():
            kept = Snapshot([holder.read().get(key)]).find_sizes()
            self.kept_sizes |= dict.fromkeys(kept, holder.spell(key))
        start = Snapshot(self._model)
        yield
        for holder, key in () if modes else start.changes():
            if (id(holder.owner), key) not in hidden:
                self.sources.hide(describe_dependence([holder.spell(key)])).reveal()

    def _find_places(self, snapshot: Snapshot) -> list[tuple[Holder, Any]]:
        """The entries that have changed, or that hold something that has changed as a whole."""
        places, wholes = [], set()
        for holder, key in snapshot.changes():
            is_table = isinstance(holder.owner, dict | list)
            if holder.is_open or (is_table and holder.before.keys() == holder.read().keys()):
                places.append((holder, key))
            else:
                wholes.add(id(holder.owner))
        for holder in Snapshot(self._model).holders:
            places += [(holder, key) for key, x in holder.before.items() if id(x) in wholes]
        return places

    def check_result(self, result: Any) -> None:
        """Also catches a use of an opaque value whose error the model swallowed."""
        if self.sources.uses:
            raise ExportError(self.sources.uses[0])
        for leaf in pytree.tree_leaves(result):
            if isinstance(leaf, Opaque):
                leaf.reveal()


def describe_dependence(names: list[str]) -> str:
    listed = " or ".join(f"'{name}'" for name in [*dict.fromkeys(names)][:3])
    return f"its result depends on {listed}, which an earlier call changes; {_STATE_REMEDY}"


def check_arguments(arguments: list[Snapshot], result: Any) -> None:
    """Refuses a model that hands something back by adding it to a list or a dict that it got."""
    for snapshot in arguments:
        for holder, key in snapshot.changes():
            if isinstance(holder.owner, torch.Tensor) or key not in holder.read():
                continue
            if all(holder.owner is not x.owner for x in Snapshot(result).holders):
                raise ExportError(
                    f"it sets {holder.spell(key)}, which its caller would not see; return the "
                    "value, or change a copy of the argument"
                )
