"""Writes and reads the folder of a saved module.

The artifact and the weights are named after their contents, and module.json lists them. Replacing
that one file thus replaces the module, so a save that is killed leaves the earlier one whole.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diecast._temporary import prepare_to_replace, temporary_folder
from diecast.errors import RunError

_INDEX = "module.json"
_FORMAT, _VERSION = "diecast-module", 1
_ARTIFACT_FILE = re.compile(r"artifact-[0-9a-f]+/\w[\w.]*")
_WEIGHTS_FILE = re.compile(r"weights-[0-9a-f]+\.safetensors")


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_json(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def describe_damage(folder: Path, cause: str) -> RunError:
    return RunError(
        f"the saved module '{folder}' is damaged: {cause}; copy it again, or save a new one"
    )


@dataclass(frozen=True)
class Saved:
    folder: Path
    module: Mapping[str, Any]
    """How it is called, and the keys of its state dict."""
    files: Mapping[str, str]
    """The SHA-256 of each."""

    def _check(self, name: str) -> Path:
        path = self.folder / name
        try:
            if _hash_file(path) != self.files[name]:
                raise describe_damage(self.folder, f"{name} does not match its checksum")
        except FileNotFoundError:
            raise describe_damage(self.folder, f"{name} is missing") from None
        except OSError as error:
            raise RunError(f"cannot read '{path}': {error.strerror}") from None
        return path

    def find_artifact(self) -> list[Path]:
        return [self._check(name) for name in self.files if _ARTIFACT_FILE.fullmatch(name)]

    def find_weights(self) -> Path | None:
        return next(map(self._check, filter(_WEIGHTS_FILE.fullmatch, self.files)), None)


def read_folder(folder: Path) -> Saved:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
    except NotADirectoryError:
        raise RunError(f"expected a saved module's folder, found the file '{folder}'") from None
    except FileNotFoundError:
        raise RunError(
            f"'{folder}' is not a saved module: it has no {_INDEX}; make one with "
            "diecast.compile(...).save(folder)"
        ) from None
    except OSError as error:
        raise RunError(f"cannot read '{folder / _INDEX}': {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise describe_damage(folder, f"{_INDEX} is not JSON ({error})") from None
    if not isinstance(index, dict) or index.get("format") != _FORMAT:
        raise describe_damage(folder, f"expected the format '{_FORMAT}' in {_INDEX}")
    if isinstance(version := index.get("version"), int) and version > _VERSION:
        raise RunError(
            f"the saved module '{folder}' has format version {version}, and this Diecast reads "
            f"up to version {_VERSION}; upgrade Diecast, or compile and save the model again"
        )
    if index.pop("checksum", None) != _hash_json(index):
        raise describe_damage(folder, f"{_INDEX} does not match its checksum")
    files = index.get("files")
    names = files if isinstance(files, dict) else ()
    parts = [name for name in names if not _WEIGHTS_FILE.fullmatch(name)]
    if "module" not in index or not parts or not all(map(_ARTIFACT_FILE.fullmatch, parts)):
        raise describe_damage(folder, f"expected a module and its files in {_INDEX}")
    return Saved(folder, index["module"], index["files"])


def identify_saved(folder: Path) -> str:
    """A checksum of all that `folder` holds of a module."""
    saved = read_folder(folder)
    return _hash_json([saved.module, saved.files])


def _stage(
    staged: Path, artifact: Mapping[str, bytes], write_weights: Callable[[Path], None] | None
) -> dict[str, str]:
    """Writes the artifact and the weights under their final names, and gives their checksums."""
    hashes = {name: hashlib.sha256(artifact[name]).hexdigest() for name in sorted(artifact)}
    place = staged / f"artifact-{_hash_json(hashes)[:12]}"
    place.mkdir()
    for name, content in artifact.items():
        (place / name).write_bytes(content)
    files = {f"{place.name}/{name}": checksum for name, checksum in hashes.items()}
    if write_weights:
        write_weights(weights := staged / "weights.safetensors")
        # The safetensors library ignores the umask.
        shutil.copymode(place / next(iter(artifact)), weights)
        checksum = _hash_file(weights)
        files[weights.rename(staged / f"weights-{checksum[:12]}.safetensors").name] = checksum
    return files


def _read_earlier(folder: Path) -> Mapping[str, str]:
    if not os.path.lexists(folder / _INDEX):
        return {}
    try:
        return read_folder(folder).files
    except RunError:
        raise RunError(
            f"'{folder / _INDEX}' is not as this Diecast saved it, and would be replaced; move it "
            "or choose another folder"
        ) from None


def _check_has_no_weights(folder: Path, earlier: Mapping[str, str]) -> None:
    """They may be the only copy, and left behind they would be shipped with a bare module."""
    for name in filter(_WEIGHTS_FILE.fullmatch, earlier):
        if (folder / name).exists():
            raise RunError(
                f"'{folder / name}' holds the earlier save's weights, which a save without weights "
                "would lose; move or delete that file, or choose another folder"
            )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _publish(staged: Path, folder: Path, files: Mapping[str, str]) -> None:
    earlier = _read_earlier(folder)
    present = [name for name in files if os.path.lexists(folder / name)]
    if edited := next((name for name in present if _hash_file(folder / name) != files[name]), None):
        raise RunError(
            f"'{folder / edited}' has changed since it was saved, and would be replaced; move it "
            "or choose another folder"
        )
    if not any(map(_WEIGHTS_FILE.fullmatch, files)):
        _check_has_no_weights(folder, earlier)
    # Whoever could not read a file must not read the one that takes its place.
    before = {_get_role(name): folder / name for name in (*earlier, _INDEX)}
    for name in (*(name for name in files if name not in present), _INDEX):
        if (old := before.get(_get_role(name))) and old.exists():
            prepare_to_replace(old, staged / name)
        _flush(staged / name)
        (folder / name).parent.mkdir(exist_ok=True)
        (staged / name).replace(folder / name)
    _flush(folder)

    for name in earlier.keys() - files.keys():
        with suppress(OSError):
            if _hash_file(folder / name) == earlier[name]:
                (folder / name).unlink()
                if "/" in name:
                    (folder / name).parent.rmdir()


def _get_role(name: str) -> str:
    """A file's name without its checksum."""
    return re.sub(r"-[0-9a-f]+", "", name, count=1)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes the processes that save to one folder take turns, where the file system can."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_folder(
    folder: Path,
    module: Mapping[str, Any],
    artifact: Mapping[str, bytes],
    write_weights: Callable[[Path], None] | None,
) -> None:
    """Replaces an earlier save, and touches nothing else in `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with temporary_folder(folder) as staged:
            files = _stage(staged, artifact, write_weights)
            index = {"format": _FORMAT, "version": _VERSION, "files": files, "module": module}
            text = json.dumps({**index, "checksum": _hash_json(index)}, indent=1)
            (staged / _INDEX).write_text(text + "\n", encoding="ascii")
            with _locked(folder):
                _publish(staged, folder, files)
    except OSError as error:
        raise RunError(f"cannot save to '{folder}': {error}") from None
