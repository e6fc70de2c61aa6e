"""Finds a model's files by its name on the hub or its folder."""

import importlib
import json
import os
import re
from pathlib import Path
from typing import Any

from diecast.errors import ExportError

_CONFIG, _PIPELINE = "config.json", "model_index.json"
DIFFUSERS_STEM = "diffusion_pytorch_model"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.safetensors)(?<!\.json)")


def import_library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ExportError(f"loading this model needs {name}; install it with pip") from None


def _fetch(source: str, name: str) -> Path:
    if Path(source).is_dir():
        return Path(source) / name
    return Path(import_library("huggingface_hub").hf_hub_download(source, name))


def _read_json(source: str, name: str) -> Any:
    return json.loads(_fetch(source, name).read_text())


def _fetch_if_there(source: str, name: str) -> Path | None:
    try:
        path = _fetch(source, name)
    except (import_library("huggingface_hub.errors").EntryNotFoundError, FileNotFoundError):
        return None
    return path if path.exists() else None


def fetch_saved(source: str, part: str | None, stem: str) -> tuple[Path, Path | None]:
    """Downloads what `from_pretrained` would. Gives the folder, and the weights or their index."""
    place = f"{part}/" if part else ""
    _fetch_if_there(source, f"{place}hf_quant_config.json")
    weights = _fetch_if_there(source, f"{place}{stem}.safetensors")
    if not weights and (
        weights := _fetch_if_there(source, f"{place}{stem}.safetensors.index.json")
    ):
        for shard in set(json.loads(weights.read_bytes())["weight_map"].values()):
            _fetch(source, place + shard)
    return _fetch(source, place + _CONFIG).parent, weights


def find_config(source: str) -> tuple[dict[str, Any], str | None]:
    """The model's config, and its subfolder if it is the denoiser of a diffusers pipeline."""
    is_local = Path(source).exists() or source.startswith((".", "/"))
    if is_local and not any((Path(source) / name).is_file() for name in (_CONFIG, _PIPELINE)):
        raise ExportError(f"expected a folder with a {_CONFIG}, found none in {source}")
    try:
        return _read_json(source, _CONFIG), None
    except OSError as error:
        try:
            parts = _read_json(source, _PIPELINE)
        except OSError:
            raise error from None
    part = next((name for name in ("transformer", "unet") if any(parts.get(name, ()))), None)
    if part is None:
        raise ExportError(f"expected a transformer or a unet in the pipeline {source}, found none")
    return _read_json(source, f"{part}/{_CONFIG}"), part


def find_checkpoint(source: str | os.PathLike[str]) -> Path:
    """A file or folder as it is, or else the weights of the hub's model with that name."""
    if Path(source).exists():
        return Path(source).absolute()
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source):
        raise ExportError(f"expected a checkpoint at '{source}', found no such file or folder")
    try:
        config, part = find_config(source)
        stem = DIFFUSERS_STEM if "_class_name" in config else "model"
        _, weights = fetch_saved(source, part, stem)
    except (OSError, ValueError) as error:
        raise ExportError(f"'{source}' is no file or folder, and the hub says: {error}") from error
    if weights is None:
        raise ExportError(f"expected {stem}.safetensors or its index in {source}, found neither")
    return weights
