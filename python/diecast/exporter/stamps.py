"""Stamps an export's files with checksums, by which a later export tells if they were edited."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

_IR_HEADER = b"// Exported from PyTorch by Diecast."
_PRODUCER = {"format": "pt", "producer": "diecast.export"}


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest()[:12].encode()


def stamped_ir(ir: bytes) -> bytes:
    return b"%s Checksum %s.\n%s" % (_IR_HEADER, _digest(ir), ir)


def stamped_policy(policy: bytes) -> bytes:
    header = b"# Starter policy %s. An export replaces it only while it is unedited.\n"
    return header % _digest(policy) + policy


def weights_metadata(tensors: Iterable[tuple[str, torch.Tensor]]) -> dict[str, str]:
    """`tensors` are contiguous, and sorted by name."""
    checksum = 0
    for name, tensor in tensors:
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
        checksum = zlib.crc32(data.numpy().data, checksum)
    return {**_PRODUCER, "checksum": f"{checksum:08x}"}


def _metadata(file: Path) -> dict[str, str]:
    try:
        with safe_open(file, "pt") as weights:
            return dict(weights.metadata() or {})
    except (OSError, SafetensorError):
        return {}


def is_exported_ir(file: Path) -> bool:
    try:
        with file.open("rb") as text:
            return text.read(len(_IR_HEADER)) == _IR_HEADER
    except OSError:
        return False


def are_exported_weights(file: Path) -> bool:
    return _metadata(file).items() >= _PRODUCER.items()


def is_edited_ir(file: Path, new: bytes, later: Path | None) -> bool:
    """Whether an exported IR has changes that replacing it with `new` would lose.

    `later` is a file that its export wrote after it. Its time decides if the IR has no checksum.
    """
    text = file.read_bytes().replace(b"\r\n", b"\n")
    header, _, ir = text.partition(b"\n")
    if header != _IR_HEADER:
        return text != stamped_ir(ir) and ir != new
    return ir != new and (later is None or file.stat().st_mtime_ns > later.stat().st_mtime_ns)


def are_edited_weights(file: Path) -> bool:
    if (metadata := _metadata(file)) == _PRODUCER:
        return False
    with safe_open(file, "pt") as weights:
        names = sorted(weights.keys())
        return metadata != weights_metadata((name, weights.get_tensor(name)) for name in names)


def is_users_policy(file: Path) -> bool:
    if not file.is_file() or file.is_symlink():
        return file.exists() or file.is_symlink()
    text = file.read_bytes()
    return text != stamped_policy(text.partition(b"\n")[2])
