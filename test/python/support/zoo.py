"""Tiny random models of common families, built by their own libraries, with example inputs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

import diffusers
import torch
import transformers
from torch import nn
from torch.utils._pytree import tree_leaves

from driver import Model
from models import TOKENS, VOCABULARY, randomized, small_gpt2, small_llama, tokens
from once import made_once
from reference import through_scaled_e4m3, with_fp8_channel_weights


@dataclass(frozen=True)
class Family:
    build: Callable[[], nn.Module]
    example: Callable[[], dict[str, torch.Tensor]]
    dynamic: dict = field(default_factory=dict)

    def module(self, dtype=torch.float32):
        """The same weights at every call. Buffers keep their dtype, as in `from_pretrained`."""
        torch.manual_seed(0)
        module = randomized(self.build())
        for parameter in module.parameters():
            parameter.data = parameter.data.to(dtype)
        return module

    def inputs(self, dtype=torch.float32):
        torch.manual_seed(1)
        # A timestep of 999 has no bf16 value.
        return {
            name: x.to(dtype) if x.is_floating_point() and name != "timestep" else x
            for name, x in self.example().items()
        }


def outputs(module, inputs):
    """The tensors of the module's result, in the order of an export's outputs."""
    caches = hasattr(getattr(module, "config", None), "use_cache")
    result = module(**inputs, **({"use_cache": False} if caches else {}))
    return [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]


def with_fp8_weights(module):
    """A copy whose matrices, tables, kernels and stacks went through fp8_e4m3:channel."""
    module = with_fp8_channel_weights(module)
    for part in module.modules():
        kind = type(part).__name__
        for weight in part.parameters(recurse=False):
            if weight.dim() > 1 and kind.endswith(("MultiheadAttention", "Router", "Experts")):
                weight.data = through_scaled_e4m3(weight.data, -1)
            elif weight.dim() > 1 and isinstance(part, nn.Conv1d | nn.Conv2d | nn.Conv3d):
                weight.data = through_scaled_e4m3(weight.data, list(range(1, weight.dim())))
    return module


class Observed(nn.Module):
    """Returns the first output of `model`, then those of each submodule whose path has `suffix`."""

    def __init__(self, model, suffix):
        super().__init__()
        self.model, self.suffix = model, suffix

    def forward(self, **inputs):
        seen = []
        with contextlib.ExitStack() as stack:
            for path, part in self.model.named_modules():
                if path.endswith(self.suffix):
                    stack.enter_context(part.register_forward_hook(lambda *io: seen.append(io[2])))
            return [outputs(self.model, inputs)[0], *tree_leaves(seen)]


_LAYERS = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
}
_TEXT = {**_LAYERS, "vocab_size": VOCABULARY, "max_position_embeddings": 64}
_DECODER = {**_TEXT, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
_IMAGES = {"image_size": 16, "patch_size": 4}
_SEQ2SEQ = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    **{
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
    },
}
_MASKED = {**TOKENS, "attention_mask": TOKENS["input_ids"]}
_TARGET = {"decoder_input_ids": {0: "batch", 1: "target"}}


def _transformers(name, **options):
    def build():
        model = getattr(transformers, name)
        return model(model.config_class(**options))

    return build


def _diffusers(name, **options):
    return lambda: getattr(diffusers, name)(**options)


def _prompt():
    return tokens(2, 13)


def _padded():
    return {**_prompt(), "attention_mask": (torch.arange(13) < torch.tensor([[13], [9]])).long()}


def _target():
    return {"decoder_input_ids": tokens(2, 6)["input_ids"]}


def _normal(**shapes):
    return lambda: {name: torch.randn(shape) for name, shape in shapes.items()}


def _denoising(**shapes):
    return lambda: {**_normal(**shapes)(), "timestep": torch.tensor([999.0, 20.0])}


def _causal(name, **options):
    return Family(_transformers(name, **{**_DECODER, **options}), _prompt, TOKENS)


def _encoder(name, **options):
    return Family(_transformers(name, **{**_TEXT, **options}), _padded, _MASKED)


def _seq2seq(name, **options):
    build = _transformers(name, **options)
    return Family(build, lambda: {**_padded(), **_target()}, {**_MASKED, **_TARGET})


def _vision(name, **options):
    images = _normal(pixel_values=(2, 3, 16, 16))
    return Family(_transformers(name, **options), images, {"pixel_values": {0: "batch"}})


FAMILIES = {
    "attention-combined": Family(
        lambda: nn.MultiheadAttention(64, 4, batch_first=True),
        _normal(query=(2, 7, 64), key=(2, 9, 64), value=(2, 9, 64)),
    ),
    "attention-separate": Family(
        lambda: nn.MultiheadAttention(64, 4, kdim=48, vdim=32, batch_first=True),
        _normal(query=(2, 7, 64), key=(2, 9, 48), value=(2, 9, 32)),
    ),
    "encoder-layer": Family(
        lambda: nn.TransformerEncoderLayer(64, 4, 96, batch_first=True),
        _normal(src=(2, 9, 64)),
        {"src": {0: "batch", 1: "length"}},
    ),
    "gpt2": Family(small_gpt2, _prompt, TOKENS),
    "llama": Family(small_llama, _prompt, TOKENS),
    "tied-llama": Family(lambda: small_llama(tied=True), _prompt, TOKENS),
    "t5": _seq2seq(
        "T5ForConditionalGeneration",
        vocab_size=VOCABULARY,
        d_model=64,
        d_kv=16,
        d_ff=96,
        num_layers=2,
        num_heads=4,
    ),
    "bert": _encoder("BertModel"),
    "vit": _vision("ViTForImageClassification", **_LAYERS, **_IMAGES, num_labels=40),
    "qwen3-moe": _causal(
        "Qwen3MoeForCausalLM",
        num_experts=8,
        num_experts_per_tok=3,
        moe_intermediate_size=32,
        norm_topk_prob=True,
    ),
    "mixtral": _causal("MixtralForCausalLM", num_local_experts=4, num_experts_per_tok=2),
    "wan": Family(
        _diffusers(
            "WanTransformer3DModel",
            num_attention_heads=2,
            attention_head_dim=32,
            in_channels=4,
            out_channels=4,
            text_dim=32,
            freq_dim=32,
            ffn_dim=96,
            num_layers=2,
            rope_max_seq_len=16,
        ),
        _denoising(hidden_states=(2, 4, 2, 4, 6), encoder_hidden_states=(2, 5, 32)),
    ),
}
"""The twelve models that Diecast is measured on."""

RELATIVES = {
    "mistral": _causal("MistralForCausalLM", num_hidden_layers=1, sliding_window=8),
    "qwen2": _causal("Qwen2ForCausalLM", num_hidden_layers=1),
    "gemma2": _causal("Gemma2ForCausalLM", num_hidden_layers=1, head_dim=16, sliding_window=8),
    "olmoe": _causal("OlmoeForCausalLM", num_hidden_layers=1, num_experts=4, num_experts_per_tok=2),
    "deepseek-v3": _causal(
        "DeepseekV3ForCausalLM",
        num_hidden_layers=1,
        num_key_value_heads=4,
        first_k_dense_replace=0,
        n_routed_experts=8,
        n_group=4,
        topk_group=2,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        q_lora_rank=32,
        kv_lora_rank=16,
        qk_rope_head_dim=8,
        qk_nope_head_dim=8,
        v_head_dim=16,
    ),
    "roberta": _encoder("RobertaModel", num_hidden_layers=1),
    "distilbert": _encoder("DistilBertModel", num_hidden_layers=1, hidden_dim=96),
    "bart": _seq2seq("BartForConditionalGeneration", **_SEQ2SEQ, max_position_embeddings=64),
    "whisper": Family(
        _transformers(
            "WhisperForConditionalGeneration",
            **_SEQ2SEQ,
            **{f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")},
            num_mel_bins=8,
            max_source_positions=10,
            max_target_positions=32,
        ),
        lambda: {"input_features": torch.randn(2, 8, 20), **_target()},
        {"input_features": {0: "batch"}, **_TARGET},
    ),
    # Its positions are for larger images, so it interpolates them.
    "dinov2": _vision(
        "Dinov2Model", **{**_LAYERS, "num_hidden_layers": 1}, image_size=28, patch_size=4
    ),
    "resnet": _vision(
        "ResNetForImageClassification", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]
    ),
    "dit": Family(
        _diffusers(
            "DiTTransformer2DModel",
            num_attention_heads=2,
            attention_head_dim=16,
            num_layers=1,
            sample_size=8,
            num_embeds_ada_norm=10,
        ),
        lambda: {**_denoising(hidden_states=(2, 4, 8, 8))(), "class_labels": torch.tensor([3, 7])},
    ),
    "flux": Family(
        _diffusers(
            "FluxTransformer2DModel",
            in_channels=8,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=24,
            pooled_projection_dim=16,
            axes_dims_rope=(4, 6, 6),
        ),
        lambda: {
            **_normal(
                hidden_states=(2, 12, 8),
                encoder_hidden_states=(2, 5, 24),
                pooled_projections=(2, 16),
                img_ids=(12, 3),
                txt_ids=(5, 3),
            )(),
            "timestep": torch.tensor([0.5, 0.03125]),
        },
    ),
}
"""Models that share their ops, and add a few."""


ALL = {**FAMILIES, **RELATIVES}


def exported(tmp_path_factory, name, dtype=torch.float32):
    """A family's export, made once for all tests."""
    family = ALL[name]

    def export(folder):
        Model.export(family.module(dtype), family.inputs(dtype), folder / "out", family.dynamic)

    return Model(made_once(tmp_path_factory, f"{name}-{dtype}", export) / "out")
