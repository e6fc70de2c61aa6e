"""Takes a snapshot of the Python state that a model can reach, to find and undo its changes.

That is the attributes of its modules and of the objects in them, and what the user's own functions
name: globals, closures and class attributes. Installed libraries' globals are their own affair.
"""

import argparse
import array
import collections
import contextlib
import dis
import functools
import inspect
import pickle
import random
import sys
import threading
import types
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch

from diecast.exporter.holder import ABSENT, ATOMS, SYMBOLIC, Holder
from diecast.exporter.opaque import GENERATORS, Opaque, is_standard

_RECORDS = (
    *(torch.nn.Module, types.SimpleNamespace, argparse.Namespace, threading.local),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
)
_PACKAGE = str(Path(__file__).parent.parent)
_LARGEST_COPY_BYTES = 1 << 20


@functools.cache
def _find_installed(folder: str) -> tuple[str, ...]:
    """The packages that an installer put in a folder of any name, as `pip --target` does."""
    records = Path(folder).glob("*.dist-info/RECORD")
    tops = {line.split("/")[0] for record in records for line in record.read_text().splitlines()}
    return tuple(f"{Path(folder).absolute() / top}/" for top in tops)


def _is_users(filename: str | None) -> bool:
    if filename is None or is_standard(filename) or "-packages" in filename:
        return False
    folders = (folder for folder in sys.path if filename.startswith(str(folder)))
    return not filename.startswith((_PACKAGE, *(p for f in folders for p in _find_installed(f))))


def _file_of(module: str) -> str | None:
    """A notebook or `python -c` has a main module without a file."""
    default = "<main>" if module == "__main__" or module not in sys.modules else None
    return getattr(sys.modules.get(module), "__file__", default)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _list_globals(code: types.CodeType) -> set[str]:
    steps = (step for each in _codes(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}


def _tests_identity(code: types.CodeType) -> bool:
    """Whether it has an `is` between two values, neither of which is a constant or a global."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    fixed = ("LOAD_CONST", "LOAD_GLOBAL", "LOAD_ATTR")
    return any(name == "IS_OP" and names[i - 1] not in fixed for i, name in enumerate(names))


def _write_entries(read: Callable[[], dict[Any, Any]], put: Any, remove: Any, new: Any) -> None:
    """Touches only the entries that differ, since other threads may be reading the rest."""
    old = read()
    for key in old.keys() - new.keys():
        remove(key)
    for key, value in new.items():
        if old.get(key, ABSENT) is not value:
            put(key, value)


def _refill(container: Any, items: Iterable[Any]) -> None:
    container.clear()
    (container.update if isinstance(container, set | dict) else container.extend)(items)


def _read_cell(cell: types.CellType) -> dict[Any, Any]:
    with contextlib.suppress(ValueError):
        return {0: cell.cell_contents}
    return {}


def _read_version(x: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return 0 if x.is_inference() else x._version


class Snapshot:
    def __init__(self, root: Any, name: str = "self", is_exact: bool = False) -> None:
        """Unless `is_exact`, a global also counts if a function names an attribute so."""
        self._is_exact = is_exact
        self.holders: list[Holder] = []
        self.tests_identity = False
        """Whether the user's code may ask if two tensors are one object."""
        self._memos: list[tuple[Any, int]] = []
        self._seen: dict[Any, Any] = {}
        self._pending = collections.deque([(root, name)])
        while self._pending:
            value, path = self._pending.popleft()
            if type(value) not in ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._enter(value, path)

    def changes(self) -> list[tuple[Holder, Any]]:
        return [(holder, key) for holder in self.holders for key in holder.changes()]

    def restore(self) -> None:
        for holder in self.holders:
            if holder.changes():
                holder.write(holder.before)
        for memo, misses in self._memos:
            # It may now hold the tracer's tensors, and no single entry can be removed.
            if memo.cache_info().misses > misses:
                memo.cache_clear()

    def reaches(self, ids: Container[int]) -> bool:
        return any(id(value) in ids for value in self._seen.values())

    def find_sizes(self) -> set[sympy.Symbol]:
        """The dynamic sizes that it reaches, as numbers or as the shapes of tensors."""
        with torch._C.DisableTorchFunction():
            parts = [x.shape if isinstance(x, torch.Tensor) else [x] for x in self._seen.values()]
        sizes = (size for part in parts for size in part if isinstance(size, SYMBOLIC))
        return {symbol for size in sizes for symbol in size.node.expr.free_symbols}

    def _add(self, holder: Holder) -> None:
        self.holders.append(holder)
        for key, value in holder.before.items():
            if type(value) not in ATOMS and key != "__init__":
                self._pending.append((value, holder.spell(key)))

    def _add_names(self, table: dict[str, Any], prefix: str, names: Any = None) -> None:
        def read() -> dict[Any, Any]:
            return dict(table) if names is None else {n: table[n] for n in names if n in table}

        write = functools.partial(_write_entries, read, table.__setitem__, table.__delitem__)
        self._add(Holder(table, lambda key: f"{prefix}{key}", read, write, is_open=True))

    def _add_globals(
        self, table: dict[str, Any], prefix: str, names: set[str], attributes: set[str]
    ) -> None:
        known = self._seen.setdefault(("globals", id(table)), set())
        self._add_names(table, prefix, names - known)
        known |= names
        for name in names:
            module = table.get(name)
            inner = vars(module) if isinstance(module, types.ModuleType) else {}
            is_new = not attributes <= self._seen.get(("globals", id(inner)), set())
            if is_new and _is_users(inner.get("__file__")):
                self._add_globals(inner, f"{prefix}{name}.", attributes, attributes)

    def _enter(self, value: Any, path: str) -> None:
        kind = type(value)
        if issubclass(kind, Opaque | types.ModuleType):
            return
        if issubclass(kind, types.FunctionType):
            self._enter_function(value)
        elif issubclass(kind, types.MethodType):
            self._pending += [(value.__func__, path), (value.__self__, path)]
        elif issubclass(kind, staticmethod | classmethod):
            self._pending.append((value.__func__, path))
        elif issubclass(kind, property):
            self._pending.append((value.fget, path))
        elif issubclass(kind, functools.partial):
            self._pending += [(x, path) for x in (value.func, value.args, value.keywords)]
        elif issubclass(kind, functools._lru_cache_wrapper):
            self._memos.append((value, value.cache_info().misses))
        elif issubclass(kind, type):
            self._enter_class(value)
        elif issubclass(kind, torch.Tensor):
            self._watch(value, path, functools.partial(_read_version, value))
        elif issubclass(kind, types.BuiltinMethodType):
            self._pending.append((value.__self__, path))
        elif issubclass(kind, GENERATORS) and not issubclass(kind, random.SystemRandom):
            self._watch(value, path, functools.partial(pickle.dumps, value))
        elif issubclass(kind, np.ndarray):
            self._enter_array(value, path)
        else:
            self._enter_container(value, path)
            self._enter_object(value, path)

    def _enter_container(self, x: Any, path: str) -> None:
        def spell(key: Any) -> str:
            return f"{path}[{key!r}]"

        if isinstance(x, tuple):
            self._pending += [(item, spell(i)) for i, item in enumerate(x)]
        elif isinstance(x, dict):
            read: Any = functools.partial(dict, x)
            write = functools.partial(_write_entries, read, x.__setitem__, x.__delitem__)
            self._add(Holder(x, spell, read, write))
        elif isinstance(x, list | collections.deque):
            read_items = lambda: dict(enumerate(list(x)))  # noqa: E731
            self._add(Holder(x, spell, read_items, lambda new: _refill(x, new.values())))
        elif isinstance(x, set):
            self._add(Holder(x, spell, lambda: dict.fromkeys(x), lambda new: _refill(x, new)))
        elif isinstance(x, bytearray | array.array):
            saved: Any = x[:]
            put_back = lambda _: x.__setitem__(slice(None), saved)  # noqa: E731
            self._add(Holder(x, lambda _: path, lambda: {0: bytes(x)}, put_back))

    def _enter_array(self, x: Any, path: str) -> None:
        def write(new: dict[Any, Any]) -> None:
            x[...] = np.frombuffer(new[0], x.dtype).reshape(x.shape)

        if not x.flags.writeable or x.dtype.hasobject or isinstance(x, np.memmap):
            return
        if x.nbytes <= _LARGEST_COPY_BYTES:
            self.holders.append(Holder(x, lambda _: path, lambda: {0: x.tobytes()}, write))
        else:
            self._watch(x, path, lambda: zlib.crc32(np.ascontiguousarray(x).view(np.uint8).data))

    def _watch(self, value: Any, path: str, read: Callable[[], Any]) -> None:
        """Notices a change that cannot be undone."""
        self.holders.append(Holder(value, lambda _: path, lambda: {0: read()}, lambda _: None))

    def _enter_object(self, value: Any, path: str) -> None:
        module = type(value).__module__
        file = _file_of(module)
        is_foreign = not file or is_standard(file) or module.split(".")[0] in ("torch", "diecast")
        if is_foreign and not isinstance(value, _RECORDS):
            return
        self._pending.append((type(value), path))
        if isinstance(table := getattr(value, "__dict__", None), dict):
            if isinstance(value, torch.nn.Module):
                self._pending += [(m, f"{path}.{name}") for name, m in table["_modules"].items()]
            self._add_names(table, f"{path}.")
        if hasattr(type(value), "__slots__"):
            self._enter_slots(value, path)

    def _enter_slots(self, value: Any, path: str) -> None:
        tables = (vars(base) for base in type(value).__mro__ if "__slots__" in vars(base))
        slots = {
            k: v for table in tables for k, v in table.items() if inspect.ismemberdescriptor(v)
        }

        def read() -> dict[Any, Any]:
            found = {}
            for name, slot in slots.items():
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
            return found

        put, remove = (
            functools.partial(f, value) for f in (object.__setattr__, object.__delattr__)
        )
        write = functools.partial(_write_entries, read, put, remove)
        self._add(Holder(value, lambda key: f"{path}.{key}", read, write, is_open=True))

    def _enter_class(self, kind: type) -> None:
        if _is_users(_file_of(kind.__module__)):
            self._pending += [(base, "") for base in kind.__bases__]

            def read() -> dict[Any, Any]:
                return {k: v for k, v in vars(kind).items() if k != "__annotations__"}

            put, remove = functools.partial(setattr, kind), functools.partial(delattr, kind)
            write = functools.partial(_write_entries, read, put, remove)
            self._add(Holder(kind, lambda key: f"{kind.__name__}.{key}", read, write, True))

    def _enter_function(self, function: Any) -> None:
        code = function.__code__
        self._pending.append((vars(function).get("__wrapped__"), ""))
        if not _is_users(code.co_filename):
            return
        self.tests_identity |= any(map(_tests_identity, _codes(code)))
        self._add_names(vars(function), f"{function.__name__}.")
        names = {name for each in _codes(code) for name in each.co_names}
        loaded = _list_globals(code) if self._is_exact else names
        self._add_globals(function.__globals__, "", loaded, names)
        defaults = (function.__defaults__, function.__kwdefaults__)
        self._pending += [(x, f"the defaults of {function.__name__}") for x in defaults]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                self._enter_cell(cell, name)

    def _enter_cell(self, cell: types.CellType, name: str) -> None:
        def write(new: dict[Any, Any]) -> None:
            cell.cell_contents = new.get(0)

        self._add(Holder(cell, lambda _: name, lambda: _read_cell(cell), write, is_open=True))
