"""Compiles a module's model again, for other modes or gradients, with the module's weights."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from diecast._compiler import Compiler
from diecast._module import Program
from diecast._temporary import temporary_folder
from diecast.compiled.conditions import Conditions
from diecast.errors import DiecastWarning
from diecast.exporter.api import TRACING, Variant, export_model
from diecast.exporter.interface import find_interface
from diecast.exporter.trace import Dynamic
from diecast.exporter.twin import Twin


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _list_masters(program: Program) -> dict[str, object]:
    return {x.names[0]: (x.names, x.whole_shape, x.data.dtype) for x in program.masters}


class VariantMaker:
    def __init__(self, twin: Twin, dynamic: Dynamic, compiler: Compiler, keeps_formats: bool):
        """`keeps_formats` tells that a checkpoint decided some formats, and not the policy."""
        self.twin, self._compiler, self._keeps_formats = twin, compiler, keeps_formats
        self._dynamic = {name: dict(axes) for name, axes in dynamic.items()}
        self._unread: dict[str, torch.Tensor] = {}

    def keep_unread(self, own: Program, tensors: Mapping[str, torch.Tensor]) -> None:
        """Another mode may read frozen weights that this one does not, which no session holds."""
        unread = json.loads(own.session.artifact["schedule.json"])["schedule"]["unread"]
        held = {name for master in own.masters for name in master.names}
        self._unread = {n: _copy(tensors[n]) for n in tensors.keys() & set(unread) - held}

    def note_weights(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._unread |= {n: _copy(tensors[n]) for n in tensors.keys() & self._unread.keys()}

    def _write_weights(self, own: Program, folder: Path) -> Path:
        folder.mkdir()
        own.session.save_weights(folder / "held.safetensors")
        if self._unread:
            safetensors.torch.save_file(self._unread, folder / "unread.safetensors")
        return folder

    def load_weights(self, own: Program, variant: Program) -> None:
        with temporary_folder() as folder:
            variant.session.load_weights(self._write_weights(own, folder / "weights"))

    def make(self, own: Program, conditions: Conditions, known: set[str]) -> Program:
        """The variant follows `conditions` only in what the model is `known` to ask about."""
        twin, autocast = self.twin, own.interface.autocast
        train = bool(own.trainer or conditions.requires_grad)
        usual = Conditions(True, False, conditions.requires_grad, [])
        conditions = usual._replace(**{name: getattr(conditions, name) for name in known})
        # A policy treats trainable parameters in its own way, so they stay the same.
        variant = Variant(conditions, known, twin.trainable if own.trainer else set())
        with (
            temporary_folder() as folder,
            torch.inference_mode(False),
            torch.autocast("cpu", autocast, enabled=autocast is not None),
        ):
            with TRACING, twin.as_compiled():
                twin.prepare(conditions.requires_grad, conditions.frozen)
                call = twin.model, twin.args, twin.kwargs
                result = export_model(
                    *call, self._dynamic, folder, train, weights={}, variant=variant
                )
                result.check()
                interface = find_interface(*call, result)
            weights = self._write_weights(own, folder / "weights")
            options = [f"--weights={weights}"] if self._keeps_formats else []
            session, messages = self._compiler.open(folder, options)
            session.load_weights(weights)
            program = Program(session, interface, own)
        is_alike = _list_masters(program) == _list_masters(own)
        session.share_fault(None if is_alike else "the policy gives it other masters")
        for message in messages:
            warnings.warn(message, DiecastWarning, stacklevel=1)
        return program
