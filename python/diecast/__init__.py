"""Applies a precision policy to PyTorch models in place, compiles them, or exports them."""

import importlib
from typing import TYPE_CHECKING, Any

from diecast import _release
from diecast.errors import CompileError, DiecastWarning, Error, ExportError, RunError

if TYPE_CHECKING:
    from diecast import transfer
    from diecast._compile import compile
    from diecast._module import CompiledModule
    from diecast.compiled.loading import load
    from diecast.exporter.api import export
    from diecast.inplace.apply import apply, explain

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "CompiledModule",
    "DiecastWarning",
    "Error",
    "ExportError",
    "RunError",
    "apply",
    "compile",
    "explain",
    "export",
    "load",
    "transfer",
]

# These import PyTorch, which the launchers of the native commands must not wait for.
_LAZY = {
    "apply": "inplace.apply",
    "explain": "inplace.apply",
    "compile": "_compile",
    "CompiledModule": "_module",
    "export": "exporter.api",
    "load": "compiled.loading",
}
_EXPORTING = ("compile", "export")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "transfer":
            return importlib.import_module("diecast.transfer")
        if name not in _LAZY:
            raise AttributeError(f"module 'diecast' has no attribute '{name}'")
        if name in _EXPORTING and not _release.can_export():
            # Looking at the name must work, as in `help(diecast)` or `from diecast import *`.
            return lambda *_, **__: _release.check_exporter()
        return getattr(importlib.import_module(f"diecast.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
