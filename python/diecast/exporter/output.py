"""Writes an export's files whole or not at all, and never over files from elsewhere."""

import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from diecast.errors import ExportError

_IR = "model.mlir"
# Not model.safetensors: that is the checkpoint, if the folder is the model's own.
_WEIGHTS = "weights.safetensors"
_POLICY = "policy.yaml"
_IR_HEADER = "// Exported from PyTorch by Diecast.\n"
_WEIGHTS_METADATA = {"format": "pt", "producer": "diecast.export"}


def _is_earlier_export(file: Path) -> bool:
    try:
        if file.name == _IR:
            with file.open(errors="replace") as text:
                return text.readline() == _IR_HEADER
        with safe_open(file, "pt") as weights:
            return bool(weights.metadata() == _WEIGHTS_METADATA)
    except (OSError, SafetensorError):
        return False


def _stamped(policy: bytes) -> bytes:
    digest = hashlib.sha256(policy).hexdigest()[:12]
    return (
        f"# Starter policy {digest}. An export replaces it only while it is unedited.\n".encode()
        + policy
    )


def _is_users_policy(file: Path) -> bool:
    if not file.is_file() or file.is_symlink():
        return file.exists() or file.is_symlink()
    text = file.read_bytes()
    return text != _stamped(text.partition(b"\n")[2])


def check_destination(folder: Path) -> None:
    """Raises if writing to `folder` would replace anything but an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise ExportError(f"expected a folder to write to, found the file {folder}")
    for file in (folder / _IR, folder / _WEIGHTS):
        if file.exists() and not _is_earlier_export(file):
            raise ExportError(
                f"{file} exists and is not from an earlier export; move it or choose another folder"
            )


def _storable(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Contiguous CPU tensors that share no memory, which is all that safetensors takes."""
    result: dict[str, torch.Tensor] = {}
    storages: set[int] = set()
    for name, tensor in weights.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        result[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return result


def write_export(
    folder: Path, ir: str, weights: Mapping[str, torch.Tensor] | None, policy: str
) -> None:
    try:
        folder = folder.resolve()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".diecast-", dir=nearest) as temporary:
            staged = Path(temporary) / "export"
            staged.mkdir()
            (staged / _IR).write_text(_IR_HEADER + ir)
            if not _is_users_policy(folder / _POLICY):
                (staged / _POLICY).write_bytes(_stamped(policy.encode()))
            if weights is not None:
                save_file(_storable(weights), staged / _WEIGHTS, _WEIGHTS_METADATA)
                shutil.copymode(staged / _IR, staged / _WEIGHTS)
            _publish(staged, folder)
    except (OSError, SafetensorError) as error:
        raise ExportError(f"can't write to {folder}: {error}") from error


def _publish(staged: Path, folder: Path) -> None:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(folder)
        return
    # The IR goes first and returns last, so it never lies beside another export's weights.
    for name in (_IR, _WEIGHTS):
        (folder / name).unlink(missing_ok=True)
    for name in (_WEIGHTS, _POLICY, _IR):
        if (staged / name).exists():
            (staged / name).rename(folder / name)
