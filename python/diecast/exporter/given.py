"""Decides where `diecast.compile` takes its weights from: the model, a checkpoint or a dict."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from diecast._session import Session
from diecast.errors import ExportError
from diecast.exporter.checkpoint import find_checkpoint
from diecast.exporter.compressed import is_compressed, unwrap_compressed

Weights = str | os.PathLike[str] | Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Given:
    model: torch.nn.Module
    """The one to trace."""
    weights: Path | Mapping[str, torch.Tensor] | None
    """What takes the place of its own."""

    @staticmethod
    def find(model: torch.nn.Module, weights: Weights | None, folder: Path) -> "Given":
        """`folder` is for files that must last until `load`."""
        if not isinstance(weights, str | os.PathLike | Mapping | None):
            raise ExportError(
                "expected a checkpoint, a name on the hub or a dict of tensors as weights, found "
                f"{type(weights).__name__}"
            )
        found = find_checkpoint(weights) if isinstance(weights, str | os.PathLike) else weights
        if is_compressed(model):
            model, own = unwrap_compressed(model, folder / "weights" if found is None else None)
            found = own or found
        is_module = isinstance(model, torch.nn.Module)
        if found is None and is_module and any(x.is_meta for x in _list_tensors(model)):
            raise ExportError(
                "expected a model with weights, found one on the meta device; pass weights="
            )
        return Given(model, found)

    @property
    def options(self) -> list[str]:
        """With these the compiler keeps the formats of a quantised checkpoint."""
        return [f"--weights={self.weights}"] if isinstance(self.weights, Path) else []

    def load(self, session: Session, own: Mapping[str, torch.Tensor]) -> None:
        """`own` are the traced model's tensors. A checkpoint is read and encoded piece by piece."""
        if isinstance(self.weights, Path):
            session.load_weights(self.weights)
        else:
            tensors = own if self.weights is None else self.weights
            session.set_weights({name: x for name, x in tensors.items() if torch.is_tensor(x)})


def _list_tensors(model: torch.nn.Module) -> list[torch.Tensor]:
    attributes = (x for module in model.modules() for x in vars(module).values())
    return [*model.parameters(), *model.buffers(), *filter(torch.is_tensor, attributes)]
