"""Loads a transformers or diffusers model by its name on the hub or its folder."""

import importlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.hints import named_tensors, precision_hints
from diecast.exporter.saved import Saved
from diecast.exporter.signatures import check_denoiser

_CONFIG, _PIPELINE = "config.json", "model_index.json"
_DIFFUSERS_STEM = "diffusion_pytorch_model"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.safetensors)(?<!\.json)")
_QUANTIZATION_KEYS = ("quantization_config", "compression_config")
# transformers knows these too, but drops the scales of some, or needs a GPU or another library.
_FP8_METHODS = ("fp8", "mxfp8", "fbgemm_fp8", "compressed-tensors", "quark")


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ExportError(f"loading this model needs {name}; install it with pip") from None


def _fetch(source: str, name: str) -> Path:
    if Path(source).is_dir():
        return Path(source) / name
    return Path(_library("huggingface_hub").hf_hub_download(source, name))


def _read_json(source: str, name: str) -> Any:
    return json.loads(_fetch(source, name).read_text())


def _fetch_if_there(source: str, name: str) -> Path | None:
    try:
        path = _fetch(source, name)
    except (_library("huggingface_hub.errors").EntryNotFoundError, FileNotFoundError):
        return None
    return path if path.exists() else None


def _fetch_saved(source: str, part: str | None, stem: str) -> tuple[Path, Path | None]:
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


def _find_config(source: str) -> tuple[dict[str, Any], str | None]:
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
        config, part = _find_config(source)
        stem = _DIFFUSERS_STEM if "_class_name" in config else "model"
        _, weights = _fetch_saved(source, part, stem)
    except (OSError, ValueError) as error:
        raise ExportError(f"'{source}' is no file or folder, and the hub says: {error}") from error
    if weights is None:
        raise ExportError(f"expected {stem}.safetensors or its index in {source}, found neither")
    return weights


def _check_keys(
    source: str, model: Any, saved: Saved | None, missing: Iterable[str], unused: Iterable[str]
) -> None:
    if saved:
        saved.check_unused(model, unused)
    if name := min(missing, default=None):
        raise ExportError(f"the checkpoint in {source} lacks {name}")


def _from_pretrained(loader: Any, source: str, saved: Saved | None, **options: Any) -> Any:
    path = None if "state_dict" in options else source
    model, report = loader.from_pretrained(path, output_loading_info=True, **options)
    _check_keys(source, model, saved, report["missing_keys"], report["unexpected_keys"])
    return model


def _widen_as_loading_does(model: Any, dtype: torch.dtype) -> None:
    kinds = ("fp32", "fp32 beside fp16") if dtype == torch.float16 else ("fp32",)
    tensors = named_tensors(model)
    for name in (
        name for hint in precision_hints(model) if hint.kind in kinds for name in hint.names
    ):
        tensors[name].data = tensors[name].data.float()


def _load_transformers(source: str, dtype: torch.dtype | None, weights: bool) -> Any:
    transformers = _library("transformers")
    transformers.utils.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    loader = getattr(transformers, (config.architectures or [""])[0], None)
    loader = loader or _guess_class(transformers, config)
    if weights:
        return _load_transformers_weights(loader, source, config, dtype)
    dtype = dtype or config.dtype or torch.float32
    with torch.device("meta"):
        model = loader._from_config(config, dtype=dtype)
    _widen_as_loading_does(model, dtype)
    return model


def _load_transformers_weights(
    loader: Any, source: str, config: Any, dtype: torch.dtype | None
) -> Any:
    method = (getattr(config, "quantization_config", None) or {}).get("quant_method")
    methods = _library("transformers.quantizers.auto").AUTO_QUANTIZER_MAPPING
    options = {"config": config, "dtype": dtype or "auto", "trust_remote_code": False}
    if method in methods and method not in _FP8_METHODS:
        # transformers applies the rest of its own methods, such as mxfp4, or fails.
        return _from_pretrained(loader, source, None, **options)
    saved = Saved(*_fetch_saved(source, None, "model"))
    for section in (config, *(getattr(config, name) for name in config.sub_configs)):
        for key in _QUANTIZATION_KEYS:
            getattr(section, "__dict__", {}).pop(key, None)
    if saved.has_fp8:
        dtype = dtype or config.dtype or saved.find_wide_dtype()
        options |= {"dtype": dtype, "state_dict": saved.dequantize(dtype)}
    return _from_pretrained(loader, source, saved, **options)


def _guess_class(transformers: Any, config: Any) -> Any:
    """The class for a config that names none of this release."""
    tables = [transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING]
    # Encoders such as BERT have a causal class too, which is seldom what a checkpoint holds.
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        tables.append(transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    table = next((t for t in tables if type(config) in t), transformers.MODEL_MAPPING)
    return table[type(config)]


def _load_diffusers(
    source: str, config: dict[str, Any], part: str | None, dtype: torch.dtype, weights: bool
) -> Any:
    check_denoiser(config["_class_name"])
    loader = getattr(_library("diffusers"), config["_class_name"])
    saved = Saved(*_fetch_saved(source, part, _DIFFUSERS_STEM)) if weights else None
    if saved and not saved.has_fp8:
        return _from_pretrained(loader, source, saved, subfolder=part, torch_dtype=dtype)
    with torch.device("cpu" if saved else "meta"):
        model = loader.from_config({k: v for k, v in config.items() if k not in _QUANTIZATION_KEYS})
    # Loading leaves the buffers that no checkpoint holds as they are.
    for tensor in model.state_dict(keep_vars=True).values():
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype)
    _widen_as_loading_does(model, dtype)
    if saved:
        _check_keys(
            source,
            model,
            saved,
            *model.eval().load_state_dict(saved.dequantize(dtype), strict=False),
        )
    return model


def load(source: str, dtype: torch.dtype | None, *, weights: bool) -> Any:
    """Without `weights`, reads the config alone and builds the model on the meta device."""
    try:
        config, part = _find_config(source)
        if "_class_name" in config:
            return _load_diffusers(source, config, part, dtype or torch.float32, weights)
        return _load_transformers(source, dtype, weights)
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"can't load {source}: {error}") from error
