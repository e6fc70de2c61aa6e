"""Binds the runtime's session: one rank of a compiled model."""

import ctypes
import itertools
import json
import os
import weakref
from collections.abc import Mapping
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

from diecast import _native
from diecast.errors import Error, RunError


class _Options(ctypes.Structure):
    _fields_ = (("gather", c_char_p), ("threads", c_int64), ("simulate", c_bool))


class _Master(ctypes.Structure):
    _fields_ = (
        ("rows", _native.Tensor),
        ("first_row", c_int64),
        ("num_rows", c_int64),
        ("aliases", POINTER(c_char_p)),
    )


def _method(name: str, *parameters: Any) -> Any:
    return _native.fallible(f"diecastSession{name}", c_void_p, *parameters, raises=RunError)


_create = _method("Create", c_void_p, c_void_p)
_destroy = _native.function("diecastSessionDestroy", None, c_void_p)
_load_weights = _method("LoadWeights", c_char_p)
_set_inputs = _method("SetInputs", c_void_p, c_int64, c_void_p, c_void_p)
_run = _method("Run", c_void_p, c_int64)
_get_masters = _method("GetMasters", c_void_p, c_void_p)
_check_masters = _method("CheckMasters", c_void_p)
_gather_master = _method("GatherMaster", c_int64, c_void_p)
_gather_scales = _method("GatherScales", c_char_p, c_char_p, c_bool, c_void_p)
_get_stats = _method("GetStats", c_void_p)


@dataclass(frozen=True)
class Master:
    """This rank's rows of a trainable parameter."""

    names: list[str]
    data: torch.Tensor
    """The session's own memory."""
    rows: slice
    whole_shape: torch.Size


class Session:
    def __init__(self, artifact: Path, gather: str, threads: int, simulate: bool) -> None:
        self._handle = c_void_p()
        options = _Options(gather.encode(), threads, simulate)
        _create(os.fsencode(artifact), byref(options), byref(self._handle))
        # Ranks on GPUs must end a session together, and their garbage collectors keep no step.
        if (stats := self.stats())["ranks"] == 1 or stats["target"] == "cpu":
            weakref.finalize(self, _destroy, self._handle).atexit = False

    def __reduce__(self) -> NoReturn:
        raise Error("a compiled module cannot be copied or pickled; save its state_dict instead")

    def load_weights(self, path: Path) -> None:
        _load_weights(self._handle, os.fsencode(path))

    def run(
        self, inputs: Mapping[str, torch.Tensor], states: "ctypes.Array[_native.Tensor]"
    ) -> list[torch.Tensor]:
        """Returns the outputs, then the gradients: new tensors that the runtime wrote into.

        `states` are further inputs, of exactly the model's dtypes, that take its last results.
        """
        described = _native.describe(inputs)
        given = (_native.Tensor * (len(inputs) + len(states)))(*described, *states)
        wanted, count = POINTER(_native.Tensor)(), c_int64()
        _set_inputs(self._handle, given, len(given), byref(wanted), byref(count))
        outputs = [each.allocate() for each in wanted[: count.value - len(states)]]
        addresses = [*(x.data_ptr() for x in outputs), *(state.data for state in states)]
        _run(self._handle, (c_void_p * len(addresses))(*addresses), len(addresses))
        return outputs

    def masters(self) -> list[Master]:
        masters, count = POINTER(_Master)(), c_int64()
        _get_masters(self._handle, byref(masters), byref(count))
        result = []
        for master in masters[: count.value]:
            data = master.rows.view(owner=self)
            names = [master.rows.name, *itertools.takewhile(bool, master.aliases)]
            rows = slice(master.first_row, master.first_row + (len(data) if data.dim() else 1))
            shape = torch.Size([master.num_rows, *data.shape[1:]] if data.dim() else [])
            result.append(Master([name.decode() for name in names], data, rows, shape))
        return result

    def check_masters(self) -> bool:
        """Whether this rank's masters have changed, by any means. The next run then sees that."""
        changed = c_bool()
        _check_masters(self._handle, byref(changed))
        return changed.value

    def gather_master(self, index: int, master: Master) -> torch.Tensor:
        whole = master.data.new_empty(master.whole_shape)
        _gather_master(self._handle, index, whole.data_ptr())
        return whole

    def gather_scales(self, name: str, layout: str, backward: bool) -> torch.Tensor:
        scales = _native.Tensor()
        _gather_scales(self._handle, name.encode(), layout.encode(), backward, byref(scales))
        return scales.view().clone()

    def stats(self) -> dict[str, Any]:
        text = c_char_p()
        _get_stats(self._handle, byref(text))
        return dict(json.loads(text.value or b""))
