"""The inputs of each kind of Hugging Face model, worked out from its config."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from diecast.errors import ExportError
from diecast.exporter.libraries import comes_from


@dataclass(frozen=True)
class Axis:
    """A dynamic axis, and its size in the example."""

    label: str
    size: int


@dataclass(frozen=True)
class Input:
    shape: tuple[int | Axis, ...]
    dtype: torch.dtype

    def example(self) -> torch.Tensor:
        return torch.ones(
            [n.size if isinstance(n, Axis) else n for n in self.shape], dtype=self.dtype
        )

    def dynamic(self) -> dict[int, str]:
        return {axis: n.label for axis, n in enumerate(self.shape) if isinstance(n, Axis)}


Signature = dict[str, Input]

_BATCH, _LENGTH = Axis("batch", 3), Axis("length", 5)
_TOKENS = Input((_BATCH, _LENGTH), torch.int64)
_TIMESTEP = Input((_BATCH,), torch.float32)
# For convolutional networks, whose configs give no size.
_IMAGE_SIZE = 224


def _pair(size: Any) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size)


def is_causal(model: Any) -> bool:
    """Whether it is a language model that predicts the next token from the earlier ones alone."""
    if not comes_from("transformers", model) or model.main_input_name != "input_ids":
        return False
    return bool(model.can_generate() and not model.config.is_encoder_decoder)


def _encoder_inputs(model: Any) -> Signature | None:
    name, config = model.main_input_name, getattr(model.config, "encoder", model.config)
    shape: tuple[int | Axis, ...]
    if name == "input_ids":
        return {name: _TOKENS, "attention_mask": _TOKENS}
    if name == "pixel_values":
        size = _pair(getattr(config, "image_size", None) or _IMAGE_SIZE)
        frames = (config.num_frames,) if hasattr(config, "num_frames") else ()
        shape = (*frames, getattr(config, "num_channels", 3), *size)
    elif name == "input_features" and hasattr(config, "num_mel_bins"):
        shape = (config.num_mel_bins, 2 * config.max_source_positions)
    elif name == "input_values" and hasattr(config, "conv_stride"):
        shape = (Axis("samples", 16000),)
    else:
        return None
    return {name: Input((_BATCH, *shape), model.dtype)}


def _transformers_inputs(model: Any) -> Signature | None:
    if is_causal(model):
        return {"input_ids": _TOKENS}
    inputs = _encoder_inputs(model)
    if inputs and "decoder_input_ids" in inspect.signature(model.forward).parameters:
        inputs["decoder_input_ids"] = Input((_BATCH, Axis("target", 7)), torch.int64)
    return inputs


def _wan(config: Any, dtype: torch.dtype) -> Signature:
    labels = zip(("frames", "height", "width"), (2, 4, 6), config.patch_size, strict=True)
    video = (Axis(label, patches * patch) for label, patches, patch in labels)
    # Given an image as well, Wan takes the last 512 tokens of its context to be the text.
    length = 512 if config.image_dim else _LENGTH
    inputs = {
        "hidden_states": Input((_BATCH, config.in_channels, *video), dtype),
        "timestep": _TIMESTEP,
        "encoder_hidden_states": Input((_BATCH, length, config.text_dim), dtype),
    }
    if config.image_dim:
        image = (_BATCH, Axis("patches", 7), config.image_dim)
        inputs["encoder_hidden_states_image"] = Input(image, dtype)
    return inputs


def _flux(config: Any, dtype: torch.dtype) -> Signature:
    patches, axes = Axis("patches", 12), len(config.axes_dims_rope)
    return {
        "hidden_states": Input((_BATCH, patches, config.in_channels), dtype),
        "encoder_hidden_states": Input((_BATCH, _LENGTH, config.joint_attention_dim), dtype),
        "pooled_projections": Input((_BATCH, config.pooled_projection_dim), dtype),
        "timestep": _TIMESTEP,
        "img_ids": Input((patches, axes), dtype),
        "txt_ids": Input((_LENGTH, axes), dtype),
        **({"guidance": _TIMESTEP} if config.guidance_embeds else {}),
    }


def _latents(config: Any, dtype: torch.dtype) -> Input:
    return Input((_BATCH, config.in_channels, *_pair(config.sample_size)), dtype)


def _dit(config: Any, dtype: torch.dtype) -> Signature:
    labels = Input((_BATCH,), torch.int64)
    return {"hidden_states": _latents(config, dtype), "timestep": _TIMESTEP, "class_labels": labels}


def _unet(config: Any, dtype: torch.dtype) -> Signature:
    text = Input((_BATCH, _LENGTH, config.cross_attention_dim), dtype)
    return {"sample": _latents(config, dtype), "timestep": _TIMESTEP, "encoder_hidden_states": text}


_DENOISERS: dict[str, Callable[[Any, torch.dtype], Signature]] = {
    "WanTransformer3DModel": _wan,
    "FluxTransformer2DModel": _flux,
    "DiTTransformer2DModel": _dit,
    "UNet2DConditionModel": _unet,
}


def _unknown_inputs(name: str) -> ExportError:
    return ExportError(
        f"expected a text, image or speech model of transformers, or {', '.join(_DENOISERS)}; "
        f"found {name}; call diecast.export with example inputs instead"
    )


def check_denoiser(name: str) -> None:
    """Refuses a diffusers class before its weights are downloaded."""
    # diffusers loads DiT's early checkpoints, which have this class, as the newer one.
    if name not in (*_DENOISERS, "Transformer2DModel"):
        raise _unknown_inputs(name)


def signature(model: Any) -> Signature:
    name = type(model).__name__
    if name in _DENOISERS:
        return _DENOISERS[name](model.config, model.dtype)
    if comes_from("transformers", model) and (inputs := _transformers_inputs(model)):
        return inputs
    raise _unknown_inputs(name)
