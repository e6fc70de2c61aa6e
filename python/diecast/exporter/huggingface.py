"""Loads a transformers text model by name or folder, and exports it with dynamic inputs."""

from pathlib import Path
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.api import export_submodule
from diecast.exporter.output import check_destination

_EXAMPLE_SHAPE = (3, 5)


class _CausalLM(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> Any:
        # Without a mask, transformers looks for packed sequences at every call.
        mask = torch.ones_like(input_ids, dtype=torch.bool)
        return self.model(input_ids=input_ids, attention_mask=mask, use_cache=False).logits


class _Encoder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)


def _load(source: str, dtype: torch.dtype | None) -> Any:
    try:
        import transformers
    except ImportError:
        raise ExportError("loading a model needs transformers; install it with pip") from None
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    is_local = Path(source).exists() or source.startswith((".", "/"))
    if is_local and not (Path(source) / "config.json").is_file():
        raise ExportError(f"expected a folder with a config.json, found none in {source}")
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        name = (config.architectures or ["AutoModelForCausalLM"])[0]
        loader: Any = getattr(transformers, name, transformers.AutoModelForCausalLM)
        model, report = loader.from_pretrained(
            source, dtype=dtype or "auto", trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise ExportError(f"can't load {source}: {error}") from error
    if report["missing_keys"]:
        raise ExportError(f"the checkpoint in {source} lacks {min(report['missing_keys'])}")
    return model


def export_pretrained(source: str, folder: Path, dtype: torch.dtype | None) -> None:
    check_destination(folder)
    model = _load(source, dtype)
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        raise ExportError(
            f"expected a causal language model or a text encoder, found {type(model).__name__}; "
            "call diecast.export with example inputs instead"
        )
    names = ["input_ids"] if model.can_generate() else ["input_ids", "attention_mask"]
    wrapper = _CausalLM(model) if model.can_generate() else _Encoder(model)
    examples = {name: torch.ones(_EXAMPLE_SHAPE, dtype=torch.int64) for name in names}
    dynamic = {name: {0: "batch", 1: "length"} for name in names}
    export_submodule(wrapper, "model", (), examples, dynamic, folder)
