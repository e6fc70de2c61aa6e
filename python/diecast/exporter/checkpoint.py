"""Loads a transformers or diffusers model by its name on the hub or its folder."""

from collections.abc import Iterable
from typing import Any

import torch

from diecast._hub import DIFFUSERS_STEM, fetch_saved, find_config, import_library
from diecast.errors import ExportError
from diecast.exporter.hints import named_tensors, precision_hints
from diecast.exporter.saved import Saved
from diecast.exporter.signatures import check_denoiser

_QUANTIZATION_KEYS = ("quantization_config", "compression_config")
# transformers knows these too, but drops the scales of some, or needs a GPU or another library.
_FP8_METHODS = ("fp8", "mxfp8", "fbgemm_fp8", "compressed-tensors", "quark")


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
    transformers = import_library("transformers")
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
    methods = import_library("transformers.quantizers.auto").AUTO_QUANTIZER_MAPPING
    options = {"config": config, "dtype": dtype or "auto", "trust_remote_code": False}
    if method in methods and method not in _FP8_METHODS:
        # transformers applies the rest of its own methods, such as mxfp4, or fails.
        return _from_pretrained(loader, source, None, **options)
    saved = Saved(*fetch_saved(source, None, "model"))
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
    loader = getattr(import_library("diffusers"), config["_class_name"])
    saved = Saved(*fetch_saved(source, part, DIFFUSERS_STEM)) if weights else None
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
        config, part = find_config(source)
        if "_class_name" in config:
            return _load_diffusers(source, config, part, dtype or torch.float32, weights)
        return _load_transformers(source, dtype, weights)
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"can't load {source}: {error}") from error
