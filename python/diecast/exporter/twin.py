"""Keeps a model that can be traced again, and none of its weights."""

import contextlib
import copy
import gc
import types
import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast.compiled.keys import identify
from diecast.errors import ExportError
from diecast.exporter.modes import set_mode
from diecast.exporter.names import name_leaves
from diecast.exporter.opaque import GENERATORS
from diecast.exporter.state import Snapshot

_LARGEST_COPY_BYTES = 1 << 20


def _reach(root: object) -> Iterator[Any]:
    """What `root` keeps alive, other than through a class or a module's globals."""
    pending, seen = [root], {id(root)}
    while pending:
        yield (value := pending.pop())
        if isinstance(value, types.FunctionType):
            parts: Any = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        else:
            is_shared = isinstance(value, type | types.ModuleType | types.FrameType)
            parts = () if is_shared else gc.get_referents(value)
        for part in parts:
            if id(part) not in seen:
                seen.add(id(part))
                pending.append(part)


def _hollow_weights(model: torch.nn.Module, memories: dict[object, torch.Tensor]) -> dict[int, Any]:
    """Tensors on the meta device, by the `id` of each weight. Ties stay ties, by `memories`."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        for name, x in (*module._parameters.items(), *module._buffers.items()):
            if x is None or name in module._non_persistent_buffers_set:
                continue
            empty = memories.setdefault(identify(x), torch.empty_like(x, device="meta"))
            is_parameter = isinstance(x, torch.nn.Parameter)
            copies[id(x)] = torch.nn.Parameter(empty, x.requires_grad) if is_parameter else empty
    return copies


class _CopyingSmallTensors(torch.overrides.TorchFunctionMode):
    """The model's code may read the values of a tensor that is no weight."""

    def __init__(self, memories: Mapping[object, torch.Tensor]) -> None:
        super().__init__()
        self._memories = memories

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.__deepcopy__:
            return func(*args, **(kwargs or {}))
        x = args[0].detach()
        # A weight's `detach()` follows its updates, which a copy would not.
        if x.layout == torch.strided and identify(x) in self._memories:
            return self._memories[identify(x)].detach()
        if x.is_meta or x.numel() * x.itemsize > _LARGEST_COPY_BYTES:
            return torch.empty_like(x, device="meta")
        return x.to("cpu", copy=True)


def _copy_closures(model: torch.nn.Module, copies: dict[int, Any]) -> list[tuple[Any, Any]]:
    """`deepcopy` would share a function such as `lambda x: self.scale * x` with the original.

    Gives the new cells, each with the part of the original whose copy belongs in it.
    """
    own, cells = {*copies, *map(id, model.modules())}, []

    def copy_cell(cell: types.CellType) -> types.CellType:
        for value in gc.get_referents(cell):
            if id(value.__self__ if isinstance(value, types.MethodType) else value) in own:
                cells.append((types.CellType(), value))
                return cells[-1][0]
        return cell

    for old in [x for x in _reach(model) if isinstance(x, types.FunctionType) and x.__closure__]:
        count, closure = len(cells), tuple(map(copy_cell, old.__closure__ or ()))
        if len(cells) > count:
            new = types.FunctionType(old.__code__, old.__globals__, None, old.__defaults__, closure)
            new.__kwdefaults__, copies[id(old)] = old.__kwdefaults__, new
            vars(new).update(vars(old))
    return cells


def _copy_model(model: torch.nn.Module) -> torch.nn.Module:
    memories: dict[object, torch.Tensor] = {}
    copies = _hollow_weights(model, memories)
    cells = _copy_closures(model, copies)
    with _CopyingSmallTensors(memories), warnings.catch_warnings(action="ignore"):
        for cell, value in cells:
            cell.cell_contents = copy.deepcopy(value, copies)
        return copy.deepcopy(model, copies)


class Twin:
    """A copy of a model and its example call, on the meta device."""

    def __init__(
        self, model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], shares: bool
    ) -> None:
        """`shares` tells whether a tensor that is given twice must stay one. Raises ExportError."""
        examples: dict[object, torch.Tensor] = {}

        def hollow(x: torch.Tensor) -> torch.Tensor:
            key = id(x) if shares else len(examples)
            return examples.setdefault(key, torch.empty_like(x, device="meta"))

        with torch.inference_mode(False):
            example = tuple(args), dict(kwargs)
            self.args, self.kwargs = pytree.tree_map_only(torch.Tensor, hollow, example)
            try:
                self.model = _copy_model(model)
            except Exception as error:
                raise ExportError(f"the model cannot be copied ({error})") from None
        snapshot = Snapshot(self.model, is_exact=True)
        originals = set(map(id, (*model.modules(), *model.parameters(), *model.buffers())))
        kept = {id(x): x for x in _reach((self.model, self.args, self.kwargs))}
        # A trace would take the original's tensors for constants, which no update reaches.
        if snapshot.reaches(originals) or not originals.isdisjoint(kept):
            raise ExportError("the model's code reaches its own modules other than through self")
        private = kept.keys() - {id(x) for x in _reach(model)}
        self._shared = [holder for holder in snapshot.holders if id(holder.owner) not in private]
        """The globals, closures and class attributes that the model's code names."""
        self._default_dtype = torch.get_default_dtype()
        self._modules = dict(self.model.named_modules(remove_duplicate=False))
        self.trainable = {name for name, x in self._list_parameters() if x.requires_grad}

    def _list_parameters(self) -> Iterator[tuple[str, torch.nn.Parameter]]:
        return self.model.named_parameters(remove_duplicate=False)

    def get_modes(self) -> dict[str, bool]:
        return {path: module.training for path, module in self._modules.items()}

    def assign_modes(self, modes: Mapping[str, bool]) -> None:
        for path, mode in modes.items():
            if self._modules[path].training != mode:
                self._modules[path].training = mode

    def train(self, path: str, mode: bool) -> None:
        set_mode(self._modules[path], mode)

    @contextlib.contextmanager
    def as_compiled(self) -> Iterator[None]:
        """For a while, gives what the model shares with other code the values that it had."""
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self._default_dtype)
            for holder in self._shared:
                if not (changes := holder.changes()) or isinstance(holder.owner, GENERATORS):
                    continue
                if not holder.is_open and not isinstance(holder.owner, dict | list | set | deque):
                    raise ExportError(f"'{holder.spell(changes[0])}' has changed since the compile")
                stack.callback(holder.write, holder.read())
                holder.write(holder.before)
            yield

    def prepare(self, inputs: Sequence[str], frozen: Sequence[str]) -> None:
        """For a trace in which these `inputs` require a gradient, and those parameters do not."""
        leaves = name_leaves(self.model, self.args, self.kwargs)
        wanting = {id(leaves[name]) for name in inputs}
        for x in filter(torch.is_tensor, leaves.values()):
            x.requires_grad_(id(x) in wanting)
        stopped = {id(x) for name, x in self._list_parameters() if name in frozen}
        for name, x in self._list_parameters():
            x.requires_grad_(name in self.trainable and id(x) not in stopped)
