"""Writes an export's files whole or not at all, and never over files from elsewhere or edits."""

import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from diecast._temporary import prepare_to_replace, temporary_folder
from diecast.errors import ExportError
from diecast.exporter import stamps

_IR = "model.mlir"
# Not model.safetensors: that is the checkpoint, if the folder is the model's own.
_WEIGHTS = "weights.safetensors"
_POLICY = "policy.yaml"


def _in_the_way(file: Path, reason: str) -> ExportError:
    return ExportError(f"{file} {reason}; move it or choose another folder")


def check_destination(folder: Path) -> None:
    """Raises if writing to `folder` would replace anything but an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise ExportError(f"expected a folder to write to, found the file {folder}")
    tests = {_IR: stamps.is_exported_ir, _WEIGHTS: stamps.are_exported_weights}
    for name, is_exported in tests.items():
        if (folder / name).exists() and not is_exported(folder / name):
            raise _in_the_way(folder / name, "exists and is not from an earlier export")


def _check_edits(folder: Path, ir: bytes, replaces_weights: bool) -> None:
    weights, policy = folder / _WEIGHTS, folder / _POLICY
    later = [weights, *([] if stamps.is_users_policy(policy) else [policy])]
    if (folder / _IR).exists() and stamps.is_edited_ir(
        folder / _IR, ir, next(filter(Path.exists, later), None)
    ):
        raise _in_the_way(folder / _IR, "has changed since it was exported")
    if replaces_weights and weights.exists() and stamps.are_edited_weights(weights):
        raise _in_the_way(weights, "has changed since it was exported")


def _list_shards(index: Path) -> list[Path]:
    # Whoever loads an index that can't be read reports it.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        return [index.parent / shard for shard in shards]
    return []


def _differ(saved: torch.Tensor, new: torch.Tensor) -> bool:
    """Whether neither is the other, rounded. Codes of one byte mean nothing without scales."""
    if saved.shape != new.shape or saved.dtype.itemsize == 1:
        return False
    pairs = ((saved.to(new.dtype), new), (saved, new.to(saved.dtype)))
    return not any(torch.allclose(a, b, rtol=0, atol=0, equal_nan=True) for a, b in pairs)


def _check_not_hidden(folder: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """`--weights FOLDER` reads only what an index lists, so that must be the same model."""
    for index in folder.glob("*.safetensors.index.json"):
        for shard in _list_shards(index):
            with suppress(OSError, SafetensorError), safe_open(shard, "pt") as saved:
                for name in sorted(tensors.keys() & saved.keys()):
                    if _differ(saved.get_tensor(name), tensors[name]):
                        reason = f"lists another {name}, which would be read in place of the new"
                        raise _in_the_way(index, reason)


def _checkpoint_files(source: Path) -> list[Path]:
    """The files of weights that a library may load from this folder, or from a pipeline's part."""
    files = []
    for file in (*source.glob("*"), *source.glob("*/*")):
        if file.name.endswith(".index.json"):
            files += _list_shards(file)
        elif file.suffix in (".safetensors", ".bin") and "model" in file.stem:
            files.append(file)
    return [file for file in files if file.is_file()]


@contextmanager
def exporting_from(source: str, folder: Path) -> Iterator[None]:
    """Protects the checkpoint in the folder `source` while a command exports it to `folder`.

    It narrows the process's umask, so that no new file is more readable than the checkpoint.
    """
    denied = 0
    for file in _checkpoint_files(Path(source)):
        if file.resolve() == folder.resolve() / _WEIGHTS:
            raise _in_the_way(folder / _WEIGHTS, f"is part of the checkpoint in {source}")
        status = file.stat()
        if not status.st_mode & stat.S_IROTH:
            group_reads = status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid()
            denied |= 0o007 if group_reads else 0o077
    mask = os.umask(0o077)
    os.umask(mask | denied)
    try:
        yield
    finally:
        os.umask(mask)


def _storable(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Contiguous CPU tensors that share no memory, which is all that safetensors takes."""
    result: dict[str, torch.Tensor] = {}
    storages: set[int] = set()
    for name in sorted(weights):
        tensor = weights[name].detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        result[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return result


def write_export(
    folder: Path, ir: str, weights: Mapping[str, torch.Tensor] | None, policy: str
) -> None:
    """Without `weights`, those of an earlier export stay."""
    try:
        check_destination(folder)
        _check_edits(folder, ir.encode(), replaces_weights=weights is not None)
        folder = folder.resolve()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        with temporary_folder(nearest) as temporary:
            staged = temporary / "export"
            staged.mkdir()
            (staged / _IR).write_bytes(stamps.stamped_ir(ir.encode()))
            if not stamps.is_users_policy(folder / _POLICY):
                (staged / _POLICY).write_bytes(stamps.stamped_policy(policy.encode()))
            if weights is not None:
                tensors = _storable(weights)
                _check_not_hidden(folder, tensors)
                save_file(tensors, staged / _WEIGHTS, stamps.weights_metadata(tensors.items()))
                shutil.copymode(staged / _IR, staged / _WEIGHTS)
            _publish(staged, folder)
    except (OSError, SafetensorError) as error:
        raise ExportError(f"can't write to {folder}: {error}") from error


def _publish(staged: Path, folder: Path) -> None:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(folder)
        return
    names = [name for name in (_WEIGHTS, _POLICY, _IR) if (staged / name).exists()]
    for name in names:
        if (folder / name).exists():
            prepare_to_replace(folder / name, staged / name)
    # The earlier IR goes first and the new one comes last, so no reader finds half of each export.
    (folder / _IR).unlink(missing_ok=True)
    for name in names:
        (staged / name).rename(folder / name)
