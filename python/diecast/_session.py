"""Binds the runtime's session: one rank of a compiled model."""

import ctypes
import itertools
import json
import os
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch

from diecast import _native
from diecast.compiled.differentiable import GRAD
from diecast.compiled.signals import Signals
from diecast.compiled.simulated import SimulatedGpu
from diecast.errors import Error, RunError
from diecast.ranks.collectives import Collectives
from diecast.ranks.job import find_host_group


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
_create_as_rank = _method("CreateAsRank", c_void_p, c_void_p, c_void_p)
_destroy = _native.function("diecastSessionDestroy", None, c_void_p)
_load_weights = _method("LoadWeights", c_char_p)
_set_weights = _method("SetWeights", c_void_p, c_int64, c_void_p)
_replace_weights = _method("ReplaceWeights", c_void_p, c_int64, c_void_p)
_save_weights = _method("SaveWeights", c_char_p)
_share_fault = _method("ShareFault", c_char_p)
_get_inputs = _method("GetInputs", c_void_p, c_void_p)
_set_inputs = _method("SetInputs", c_void_p, c_int64, c_void_p, c_void_p)
_run = _method("Run", c_void_p, c_int64)
_enqueue = _method("Enqueue", c_void_p, c_int64, c_void_p)
_run_forward = _method("RunForward", c_void_p, c_int64, c_void_p)
_run_backward = _method("RunBackward", c_void_p, c_int64, c_void_p, c_int64, c_void_p)
_wait = _method("Wait")
_set_interrupt_check = _method("SetInterruptCheck", c_void_p, c_void_p)
_get_masters = _method("GetMasters", c_void_p, c_void_p)
_get_rows_per_rank = _method("GetRowsPerRank", c_int64, c_void_p)
_move_masters = _method("MoveMasters", c_void_p, c_int64)
_check_masters = _method("CheckMastersOnStream", c_void_p, c_void_p)
_gather_master = _method("GatherMaster", c_int64, c_void_p)
_gather_scales = _method("GatherScales", c_char_p, c_char_p, c_bool, c_void_p)
_get_stats = _method("GetStats", c_void_p)


class Key(NamedTuple):
    """What one key of the original model's state dict sets. JSON can hold it."""

    name: str | None
    """The runtime's name for the weight. A tensor that cannot be replaced alone has none."""
    shape: list[int] | None
    """Extra state has none."""
    dtype: str | None = None
    """Its name in `torch`, if new values are first rounded to it."""
    checksum: str | None = None
    """That of extra state, which is fixed at compile time like the model's other attributes."""


Keys = dict[str, Key]


@dataclass(frozen=True)
class Master:
    """This rank's rows of a trainable parameter."""

    names: list[str]
    data: torch.Tensor
    """The memory that the session encodes from. It is on the session's GPU, if that has one."""
    rows: slice
    whole_shape: torch.Size
    rows_per_rank: int
    """Each rank has so many, until they run out."""


def _check_has_data(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_meta or tensor.is_nested or tensor.layout != torch.strided:
        raise RunError(f"expected a dense tensor with data for '{name}'; convert it")


def _allocate(
    wanted: Sequence[_native.Tensor], device: torch.device | str
) -> dict[str, torch.Tensor]:
    return {each.name.decode(): each.allocate(device) for each in wanted}


def _list_addresses(described: "ctypes.Array[_native.Tensor]") -> tuple[Any, int]:
    """As the runtime takes destinations. The result keeps `described` alive."""
    addresses: Any = (c_void_p * len(described))(*(each.data for each in described))
    addresses.described = described
    return addresses, len(addresses)


def _end(handle: c_void_p, collectives: Collectives | None) -> None:
    if collectives:
        collectives.cancel()
    _destroy(handle)


class Session:
    def __init__(self, files: Sequence[Path], gather: str, threads: int, simulate: bool) -> None:
        """`files` are an artifact's, whose folder may hold others too."""
        self._handle = handle = c_void_p()
        options = _Options(gather.encode(), threads, simulate)
        folder, group = os.fsencode(files[0].parent), find_host_group()
        self._collectives = collectives = Collectives(group) if group else None
        if collectives:
            _create_as_rank(folder, byref(options), byref(collectives.table), byref(handle))
        else:
            _create(folder, byref(options), byref(handle))
        # Ranks on GPUs must end a session together, and their garbage collectors keep no step.
        if (stats := self.stats())["ranks"] == 1 or stats["target"] == "cpu":
            weakref.finalize(self, _end, handle, collectives).atexit = False
        self._signals = Signals(lambda check: _set_interrupt_check(handle, check, None))
        self.device: torch.device | None = None
        """The GPU whose tensors the runtime reads and writes where they lie, if there is one."""
        if stats["target"] != "cpu" and not simulate and torch.cuda.is_available():
            self.device = torch.device("cuda", stats["device_index"])
        self.artifact = {file.name: file.read_bytes() for file in files}
        """The artifact's files, for a save after its folder has gone."""
        self.keys: Keys = {}
        """Those of the original model, for whoever opens the session to fill in."""
        inputs, count = POINTER(_native.Tensor)(), c_int64()
        _get_inputs(handle, byref(inputs), byref(count))
        self._dtypes = {x.name.decode(): _native.DTYPES[x.dtype] for x in inputs[: count.value]}
        self._gradients: list[_native.Tensor] = []
        """Describes the masters', until the next inputs are set."""
        self._moved: dict[str, torch.Tensor] = {}
        """The masters, if they are on a GPU. They are then PyTorch's memory."""
        self._handed_out: dict[str, tuple[weakref.ref[torch.Tensor], int]] = {}
        """Each master's tensor, and the address that it must keep."""
        self._simulated = SimulatedGpu.find(stats)
        if self.device or self._simulated:
            self._move_masters()

    def __reduce__(self) -> NoReturn:
        raise Error("a compiled module cannot be copied or pickled; use its save and diecast.load")

    def _move_masters(self) -> None:
        if not (rows := [master.rows for master in self._list_masters()]):
            return
        with torch.inference_mode(False):
            owners = _allocate(rows, self.device or "cpu")
            self._moved = {name: _native.borrow(x) for name, x in owners.items()}
        self._places = self._lend(owners)
        _move_masters(self._handle, *self._places)

    def _lend(self, tensors: Mapping[str, torch.Tensor]) -> tuple[Any, int]:
        """The addresses of tensors that lie beside the masters, for as long as the result lives.

        Those for a simulated GPU are CPU tensors, so that an optimiser can use them.
        """
        if self._moved and self._simulated and not self.device:
            return _list_addresses(self._simulated.describe(tensors))
        return _list_addresses(_native.describe(tensors, self.device))

    def load_weights(self, path: Path) -> None:
        _load_weights(self._handle, os.fsencode(path))

    def set_weights(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._take_weights(_set_weights, tensors)

    def replace_weights(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Changes these weights alone, or if it raises, none."""
        self._take_weights(_replace_weights, tensors)

    def _take_weights(self, take: Any, tensors: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            _check_has_data(name, tensor)
        dense = {name: _native.as_dense(x, self.device) for name, x in tensors.items()}
        take(self._handle, _native.describe(dense, self.device), len(dense), self._stream())

    def _stream(self) -> int | None:
        """On this stream, PyTorch reuses a tensor's memory only after a run has read it."""
        return torch.cuda.current_stream(self.device).cuda_stream if self.device else None

    def save_weights(self, path: Path | None) -> None:
        """Writes a file from which `load_weights` takes the same bits.

        Every rank must call it, and each that gives a path writes.
        """
        _save_weights(self._handle, os.fsencode(path or ""))

    def share_fault(self, message: str | None) -> None:
        """Waits for every rank, and raises on all of them if any has a message."""
        _share_fault(self._handle, message and message.encode(errors="replace"))

    def as_dense(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """The input itself, unless the runtime cannot read it where it lies."""
        _check_has_data(name, tensor)
        dual = torch.autograd.forward_ad.unpack_dual(tensor)  # type: ignore[no-untyped-call]
        if dual.tangent is not None:
            raise RunError(f"'{name}' has a tangent, but a compiled module has no forward-mode AD")
        # The runtime widens inputs only on the host.
        stays = self.device and tensor.dtype == self._dtypes.get(name)
        return _native.as_dense(tensor, self.device if stays else None)

    def run(
        self,
        inputs: Mapping[str, torch.Tensor],
        states: "ctypes.Array[_native.Tensor]",
        gives_to_device: bool,
    ) -> list[torch.Tensor]:
        """Returns the outputs: new tensors that the runtime writes into.

        Args:
            inputs: Dense tensors.
            states: Further inputs, of exactly the model's dtypes, that take its last results.
            gives_to_device: Whether the outputs go to `device`, and so need not be waited for.
        """
        wanted = self._set_inputs([*_native.describe(inputs, self.device), *states])
        place = self.device if self.device and gives_to_device else "cpu"
        outputs = [each.allocate(place) for each in wanted[: len(wanted) - len(states)]]
        addresses = [*(x.data_ptr() for x in outputs), *(state.data for state in states)]
        destinations = (c_void_p * len(addresses))(*addresses), len(addresses)
        if self.device:
            self._signals.call(_enqueue, self._handle, *destinations, self._stream())
        else:
            self._signals.call(_run, self._handle, *destinations)
        return outputs

    def _set_inputs(self, inputs: Sequence[_native.Tensor]) -> list[_native.Tensor]:
        """Returns descriptions of the results, which last until the next call."""
        given = (_native.Tensor * len(inputs))(*inputs)
        wanted, count = POINTER(_native.Tensor)(), c_int64()
        _set_inputs(self._handle, given, len(given), byref(wanted), byref(count))
        return wanted[: count.value]

    def is_on_device(self, inputs: Mapping[str, torch.Tensor]) -> bool:
        """Whether any is on `device`, so that the outputs belong there too."""
        return self.device is not None and any(x.device == self.device for x in inputs.values())

    def has_input(self, name: str) -> bool:
        return name in self._dtypes

    def run_forward(
        self, inputs: Mapping[str, torch.Tensor], gives_to_device: bool
    ) -> dict[str, torch.Tensor]:
        """Returns the outputs, and the tensors that `run_backward` writes the inputs' gradients to.

        They and the inputs must last until then. The arguments are as for `run`.
        """
        wanted = self._set_inputs([*_native.describe(inputs, self.device)])
        self._gradients = [each for each in wanted if each.name.decode().startswith(GRAD)]
        place = self.device if self.device and gives_to_device else "cpu"
        results = _allocate(wanted[: len(wanted) - len(self._gradients)], place)
        destinations = _list_addresses(_native.describe(results, self.device))
        self._signals.call(_run_forward, self._handle, *destinations, self._stream())
        return results

    def run_backward(self, given: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """From the outputs' gradients, gives the masters', on the masters' device."""
        dense = {name: _native.as_dense(x, self.device) for name, x in given.items()}
        seeds = _native.describe(dense, self.device)
        results = _allocate(self._gradients, next((x.device for x in self._moved.values()), "cpu"))
        arguments = seeds, len(seeds), *self._lend(results), self._stream()
        self._signals.call(_run_backward, self._handle, *arguments)
        return results

    def wait(self) -> None:
        self._signals.call(_wait, self._handle)

    def _list_masters(self) -> list[_Master]:
        masters, count = POINTER(_Master)(), c_int64()
        _get_masters(self._handle, byref(masters), byref(count))
        return masters[: count.value]

    def masters(self) -> list[Master]:
        result = []
        most = c_int64()
        for index, master in enumerate(self._list_masters()):
            own = master.rows
            data = self._moved[own.name.decode()] if self._moved else own.view(owner=self)
            names = [master.rows.name, *itertools.takewhile(bool, master.aliases)]
            self._handed_out[own.name.decode()] = weakref.ref(data), data.data_ptr()
            rows = slice(master.first_row, master.first_row + (len(data) if data.dim() else 1))
            shape = torch.Size([master.num_rows, *data.shape[1:]] if data.dim() else [])
            _get_rows_per_rank(self._handle, index, byref(most))
            result.append(Master([name.decode() for name in names], data, rows, shape, most.value))
        return result

    def _check_in_place(self, name: str) -> None:
        """PyTorch can swap the memory under a tensor, whose changes the runtime would not see."""
        find, address = self._handed_out[name]
        if (data := find()) is not None and data.data_ptr() != address:
            raise RunError(
                f"'{name}' has left the module's memory, as by share_memory_() or by being sent to "
                "another process; send a clone(), and load state_dict() into a new module"
            )

    def check_masters(self) -> bool:
        """Whether this rank's masters have changed, by any means. The next run then sees that."""
        for name in self._handed_out:
            self._check_in_place(name)
        changed = c_bool()
        _check_masters(self._handle, self._stream(), byref(changed))
        return changed.value

    def gather_master(self, index: int, master: Master) -> torch.Tensor:
        self._check_in_place(master.names[0])
        whole = master.data.new_empty(master.whole_shape, device="cpu")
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
