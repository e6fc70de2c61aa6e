"""Finds the tensors of a module or a dictionary, and which of their rows this process holds."""

import ctypes
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from diecast import _native
from diecast.errors import TransferError
from diecast.transfer._adapters import fold_adapters
from diecast.transfer._manifest import Manifest

Weights = torch.nn.Module | Mapping[str, torch.Tensor]

# What torch.compile and activation checkpointing add to names.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module)\.")


@dataclass
class Shard:
    tensor: torch.Tensor
    first_row: int = -1
    """Negative for a plain tensor, which does not say."""


def _unwrap(module: torch.nn.Module) -> torch.nn.Module:
    return (
        module.module if isinstance(module, torch.nn.parallel.DistributedDataParallel) else module
    )


def list_parts(source: Weights) -> dict[str, torch.nn.Module]:
    """A model's modules, by the prefixes of their tensors' names. A dict has none."""
    if not isinstance(source, torch.nn.Module):
        return {}
    return {
        _WRAPPERS.sub("", f"{path}.".removeprefix(".")): part
        for path, part in _unwrap(source).named_modules(remove_duplicate=False)
    }


def _list_module(module: torch.nn.Module, names: Iterable[str]) -> dict[str, torch.Tensor]:
    module = _unwrap(module)
    if fsdp := sys.modules.get("torch.distributed.fsdp"):
        # After a forward pass, FSDP2 may show gathered copies in its compute dtype.
        for part in module.modules():
            if isinstance(part, fsdp.FSDPModule):
                part.reshard()
    # The exporter makes a buffer of a plain attribute that `forward` reads.
    wanted = set(names)
    attributes = {
        name: value
        for path, part in module.named_modules(remove_duplicate=False)
        for key, value in vars(part).items()
        if torch.is_tensor(value)
        and (name := _WRAPPERS.sub("", f"{path}.{key}".removeprefix("."))) in wanted
    }
    return {
        **attributes,
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def _localize(name: str, tensor: torch.Tensor, manifest: Manifest) -> Shard:
    # Importing it takes long, and without it there is no such tensor.
    distributed = sys.modules.get("torch.distributed.tensor")
    if not distributed or not isinstance(tensor, distributed.DTensor):
        return Shard(tensor.detach())
    # The library sees only this rank's rows, which would fit a longer tensor too.
    if name in manifest._tensors and (shape := manifest._tensors[name]["shape"]) != [*tensor.shape]:
        raise TransferError(f"expected '{name}' to be {shape}, found {[*tensor.shape]}")
    mesh, placements = tensor.device_mesh, tensor.placements
    if not all(
        p.is_replicate() or (type(p) is distributed.Shard and p.dim == 0) for p in placements
    ):
        raise TransferError(
            f"expected '{name}' to be replicated or sharded by rows, found {placements}; "
            "redistribute it, or pass its full_tensor()"
        )
    _, offsets = distributed._utils.compute_local_shape_and_global_offset(
        tensor.shape, mesh, placements
    )
    return Shard(tensor.detach().to_local(), offsets[0] if offsets else 0)


def find_shards(
    sources: Sequence[Weights], manifest: Manifest, merges_adapters: bool = False
) -> dict[str, Shard]:
    """A later source takes the place of an earlier one, under any name of a tied tensor."""

    def identify(name: str) -> str:
        return str(manifest._tensors[name]["name"]) if name in manifest._tensors else name

    tensors: dict[str, torch.Tensor] = {}
    for source in sources:
        if not isinstance(source, torch.nn.Module | Mapping):
            raise TransferError(
                f"expected a module or a dict of tensors, found {type(source).__name__}"
            )
        found = (
            _list_module(source, manifest.formats)
            if isinstance(source, torch.nn.Module)
            else source
        )
        found = {_WRAPPERS.sub("", name): tensor for name, tensor in found.items()}
        replaced = set(map(identify, found))
        tensors = {n: x for n, x in tensors.items() if identify(n) not in replaced} | found
    if merges_adapters:
        for source in sources:
            tensors = fold_adapters(list_parts(source), tensors, manifest)
    for name, tensor in tensors.items():
        if not torch.is_tensor(tensor) or tensor.is_meta or tensor.layout != torch.strided:
            raise TransferError(f"expected a dense tensor with data for '{name}'")
    return {name: _localize(name, tensor, manifest) for name, tensor in tensors.items()}


def check_filled_whole(module: torch.nn.Module, names: Iterable[str], manifest: Manifest) -> None:
    """Raises if writing to `names` would leave a part of `module` with its old weights.

    A module may lack whole submodules of the manifest's model, as a stage of a pipeline does.
    """
    names = list(names)
    # A compiled module has no submodules, but its tensors' names tell which its original had.
    parts = {*list_parts(module), *(name[: name.rfind(".") + 1] for name in names)}
    filled = {manifest._tensors[name]["name"] for name in names if name in manifest._tensors}
    for name, tensor in manifest._tensors.items():
        if tensor["name"] in filled:
            continue
        if tensor["kind"] == "parameter" and name[: name.rfind(".") + 1] in parts:
            raise TransferError(
                f"the module has no tensor '{name}' to fill, though it has the submodule that "
                "holds it in the manifest; pass a dict to fill only some tensors"
            )


def describe(shards: Mapping[str, Shard], dense: Mapping[str, torch.Tensor]) -> tuple[object, ...]:
    """The C API's tensors, first rows and count. `dense` has each shard's memory on the host."""
    first_rows = (ctypes.c_int64 * len(shards))(*(shard.first_row for shard in shards.values()))
    return _native.describe(dense), first_rows, len(shards)
