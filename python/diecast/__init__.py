"""Exports PyTorch models for the Diecast precision compiler."""

from diecast.errors import ExportError
from diecast.exporter.api import export

__all__ = ["ExportError", "export"]
