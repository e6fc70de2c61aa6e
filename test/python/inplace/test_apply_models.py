"""`diecast.apply` on unmodified models, against PyTorch, `diecast explain` and other libraries."""

import json

import accelerate.big_modeling
import diffusers
import pytest
import torch
import transformers

import diecast
import zoo
from models import VOCABULARY, fp8_rule, tokens
from reference import worst_error

FP8 = torch.float8_e4m3fn
_TEXT = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
_TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY}
_TEXT |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}


def qwen2_vl():
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 64, "num_heads": 2, "patch_size": 4}
    config = transformers.Qwen2VLConfig(
        text_config={**_TEXT, "rope_parameters": rope},
        vision_config=vision,
        image_token_id=1,
        video_token_id=2,
        vision_start_token_id=3,
        vision_end_token_id=4,
    )
    return transformers.Qwen2VLForConditionalGeneration(config)


def picture_and_text():
    ids = torch.tensor([[9, 3, 1, 1, 1, 1, 4, 17, 30]])
    image = {"pixel_values": torch.randn(16, 96), "image_grid_thw": torch.tensor([[1, 4, 4]])}
    return {"input_ids": ids, "mm_token_type_ids": (ids == 1).int(), **image}


def phi3_with_longrope():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    lengths = {"max_position_embeddings": 64, "original_max_position_embeddings": 8}
    config = transformers.Phi3Config(
        **_TEXT, **lengths, rope_parameters={**rope, "rope_theta": 1e4}
    )
    return transformers.Phi3ForCausalLM(config)


def unet():
    return diffusers.UNet2DConditionModel(
        block_out_channels=(16, 32),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=24,
        norm_num_groups=4,
    )


def latents():
    shapes = {"sample": (1, 4, 8, 8), "encoder_hidden_states": (1, 5, 24)}
    return {name: torch.randn(x) for name, x in shapes.items()} | {"timestep": torch.tensor([20.0])}


MODELS = {
    **zoo.ALL,
    "qwen2-vl": zoo.Family(qwen2_vl, picture_and_text),
    "phi3-longrope": zoo.Family(phi3_with_longrope, lambda: tokens(2, 13)),
    "unet": zoo.Family(unet, latents),
}


def policy(*rules):
    return {"version": 1, "rules": list(rules)}


@pytest.mark.filterwarnings("ignore:.*narrowed-router")
@pytest.mark.parametrize("name", MODELS)
def test_fp8_weights_match(name):
    family = MODELS[name]
    module, inputs = family.module(), family.inputs()
    expected = zoo.outputs(zoo.with_fp8_weights(module), inputs)
    assert diecast.apply(module, policy(fp8_rule("fp32")), kwargs=inputs) is module
    assert worst_error(zoo.outputs(module, inputs), expected) < 1e-4


def summarize(report):
    """What a report says of each parameter, without the rules' places and repeated uses."""
    fields = ("kind", "storage", "gather", "reduce", "wire", "bytes", "channels")
    tensors = {
        frozenset([p["name"], *p["aliases"]]): (
            [p[field] for field in fields],
            {(use["unit"], use["kind"], use["compute"], use["output"]) for use in p["uses"]},
        )
        for p in report["parameters"]
        if p["kind"] != "buffer"
    }
    attentions = {unit["path"]: unit.get("attention_compute") for unit in report["units"]}
    return tensors, {path: x for path, x in attentions.items() if x}, report["warnings"]


# It has a field for each kind, a choice that spreads over attention, and a skip that does.
MIXED = [
    {"kind": "weight", "storage": "fp8_e4m3:channel", "compute": "bf16"},
    {"kind": "embedding", "storage": "fp8_e4m3:block", "optional": True},
    {"kind": "bias", "storage": "fp16", "optional": True},
    {"module": "*.{k_proj,to_k,k,key}", "compute": "fp16", "optional": True},
    {"module": "*.1.*.{v_proj,to_v,v,value}", "skip": True, "optional": True},
    {"module": "*.gate", "skip": True, "optional": True},
]


@pytest.mark.filterwarnings("ignore::diecast.DiecastWarning")
@pytest.mark.parametrize("name", zoo.ALL)
def test_formats_are_those_of_the_export(name, tmp_path_factory):
    family, exported = zoo.ALL[name], zoo.exported(tmp_path_factory, name).under(*MIXED)
    module, expected = family.module(), summarize(exported.explain())
    called = diecast.explain(module, exported.policy, kwargs=family.inputs(), format="json")
    assert summarize(json.loads(called)) == expected
    from_types = diecast.explain(module, exported.policy, format="json")
    formats = [
        {k: x[0] for k, x in y[0].items()} for y in (summarize(json.loads(from_types)), expected)
    ]
    assert formats[0] == formats[1]


@pytest.mark.filterwarnings("ignore:.*underflow")
@pytest.mark.parametrize("name", ["llama", "bert", "mixtral", "resnet", "unet"])
def test_accelerate_gives_what_its_hooks_give(name):
    family = MODELS[name]
    ours, theirs, inputs = (
        *(family.module().bfloat16() for _ in "ab"),
        family.inputs(torch.bfloat16),
    )
    accelerate.big_modeling.attach_layerwise_casting_hooks(theirs, FP8, torch.bfloat16)
    check_within_rounding(diecast.apply(ours, "accelerate"), theirs, family, inputs)


@pytest.mark.filterwarnings("ignore:.*underflow")
@pytest.mark.parametrize("name", ["wan", "flux", "dit", "unet"])
def test_diffusers_gives_what_its_hooks_give(name):
    family = MODELS[name]
    ours, theirs, inputs = (
        *(family.module().bfloat16() for _ in "ab"),
        family.inputs(torch.bfloat16),
    )
    # The preset leaves embeddings alone, as diffusers did before 0.37.
    skips = {"skip_modules_classes": (torch.nn.Embedding,)}
    theirs.enable_layerwise_casting(FP8, torch.bfloat16, **skips)
    listed = [*(ours._skip_layerwise_casting_patterns or ()), *(ours._keep_in_fp32_modules or ())]
    rules = policy({"module": [f"re:{x}" for x in listed], "skip": True, "optional": True})
    diecast.apply(ours, {**rules, "extends": "diffusers"})
    check_within_rounding(ours, theirs, family, inputs)


def check_within_rounding(ours, theirs, family, inputs):
    """A few steps of bf16 apart, and much nearer to each other than to the uncast model."""
    expected = zoo.outputs(theirs, inputs)
    error = worst_error(zoo.outputs(ours, inputs), expected)
    assert error < 2**-6
    assert error < worst_error(zoo.outputs(family.module().bfloat16(), inputs), expected) / 3
