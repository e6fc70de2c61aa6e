"""A compiled module takes its original's place: in `generate`, in pipelines, and once loaded."""

import copy
import functools
import gc
import inspect
import io
import shutil
import weakref

import diffusers
import pytest
import tokenizers
import torch
import transformers

import diecast
from models import VOCABULARY, randomized, tokens
from reference import relative_error

BATCH = {"input_ids": {0: "batch"}}
PROMPTS = {
    **tokens(2, 5),
    "attention_mask": torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]]),
}


def gpt2():
    """Its positions are absolute, so a padded prompt needs the right ones."""
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, n_positions=32)
    config.update({"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0})
    config.update({"pad_token_id": 0, "initializer_range": 0.3, "tie_word_embeddings": False})
    return randomized(transformers.GPT2LMHeadModel(config))


@functools.cache
def compiled():
    model = gpt2()
    return diecast.compile(model, (), {**PROMPTS, "use_cache": True}, dynamic=BATCH), model


def tokenizer():
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w1")
    inner = tokenizers.Tokenizer(words)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="w0", padding_side="left"
    )


def check_generates_alike(fast, model, *args, **options):
    results = []
    for module in (fast, model):
        torch.manual_seed(1)
        results.append(
            module.generate(
                *args, **options, max_new_tokens=6, return_dict_in_generate=True, output_logits=True
            )
        )
    ours, theirs = results
    assert torch.equal(ours["sequences"], theirs["sequences"])
    assert relative_error(torch.stack(ours["logits"]), torch.stack(theirs["logits"])) < 1e-5
    return ours


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_k": 20, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"use_cache": False},
        {"prefill_chunk_size": 3},
    ],
    ids=str,
)
def test_generate_gives_the_tokens_and_logits_of_the_original(options):
    check_generates_alike(*compiled(), **PROMPTS, **options)


def test_generate_streams_speculates_and_goes_on_from_its_cache():
    (fast, model), ids = compiled(), tokens(1, 4)["input_ids"]
    streamer = transformers.TextIteratorStreamer(tokenizer())
    first = fast.generate(ids, max_new_tokens=3, streamer=streamer, return_dict_in_generate=True)
    assert "".join(streamer) == tokenizer().decode(first.sequences[0])
    whole = model.generate(ids, max_new_tokens=7)
    more = fast.generate(first.sequences, past_key_values=first.past_key_values, max_new_tokens=4)
    assert torch.equal(more, whole)
    # The original guesses every token right, and another model hardly any.
    for assistant in (model, gpt2(), fast):
        assert torch.equal(fast.generate(ids, max_new_tokens=7, assistant_model=assistant), whole)
    other = gpt2()
    assisted = other.generate(ids, max_new_tokens=7, assistant_model=fast)
    assert torch.equal(assisted, other.generate(ids, max_new_tokens=7))


def test_a_call_without_positions_counts_them_as_the_original_does():
    fast, model = compiled()
    seen = PROMPTS["attention_mask"].bool()
    ours, theirs = (x(**PROMPTS, use_cache=True).logits[seen] for x in (fast, model))
    assert relative_error(ours, theirs) < 1e-5


def test_generate_refuses_what_the_graph_cannot_do():
    config = transformers.OPTConfig(
        num_hidden_layers=1, hidden_size=16, ffn_dim=16, num_attention_heads=2
    )
    config.update({"vocab_size": VOCABULARY, "word_embed_proj_dim": 16})
    model = randomized(transformers.OPTForCausalLM(config))
    # OPT counts positions by the mask, so the exporter must not give it others.
    fast = diecast.compile(model, (), {**PROMPTS, "use_cache": True, "logits_to_keep": 1})
    ours, theirs = (x(**PROMPTS, use_cache=True, logits_to_keep=1).logits for x in (fast, model))
    assert relative_error(ours, theirs) < 1e-5
    for options, message in [
        (PROMPTS, "with 'position_ids' in the example"),
        ({"past_key_values": transformers.DynamicCache()}, "found a DynamicCache"),
        ({"cache_implementation": "static"}, "has its own cache"),
        ({"logits_to_keep": 2}, "needs logits_to_keep=2"),
        ({"num_beams": 2}, "name the batch in dynamic"),
        ({"output_hidden_states": True}, "'output_hidden_states'"),
    ]:
        with pytest.raises(diecast.RunError, match=message):
            fast.generate(**{**tokens(2, 3), **options}, max_new_tokens=2)


def test_a_module_without_a_cache_or_a_mask_generates_from_unpadded_prompts():
    model, ids = gpt2(), tokens(2, 3)["input_ids"]
    fast = diecast.compile(model, ids, dynamic={"input_ids": {1: "length"}})
    check_generates_alike(fast, model, ids)
    with pytest.raises(diecast.RunError, match="padded, so compile the model with 'attention_m"):
        fast.generate(**PROMPTS, max_new_tokens=2)


def test_a_loaded_module_stands_in_too(tmp_path):
    fast, model = compiled()
    settings = fast.generation_config
    fast.generation_config = copy.deepcopy(settings)
    fast.generation_config.repetition_penalty = 3.0
    fast.save(tmp_path)
    fast.generation_config = settings
    again = diecast.load(tmp_path)
    assert (again.config.n_embd, again.dtype) == (32, torch.float32)
    expected = model.generate(**PROMPTS, max_new_tokens=6, repetition_penalty=3.0)
    assert torch.equal(again.generate(**PROMPTS, max_new_tokens=6), expected)


def test_it_has_the_signature_and_attributes_but_nothing_that_would_do_nothing():
    fast, model = compiled()
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert transformers.utils.find_labels(type(fast)) == ["labels"]
    assert fast.config == model.config
    assert (fast.dtype, fast.device) == (model.dtype, model.device)
    assert fast.num_parameters() == model.num_parameters()
    assert fast.transformer.h[0].attn.head_dim == 16
    assert fast.get_input_embeddings().num_embeddings == VOCABULARY
    for name in ("tie_weights", "save_pretrained", "resize_token_embeddings", "misspelt"):
        assert not hasattr(fast, name)
    with pytest.raises(AttributeError, match="runtime holds the weights"):
        fast.lm_head.weight.zero_()
    with pytest.raises(diecast.RunError, match="cannot be called alone"):
        fast.transformer(PROMPTS["input_ids"])
    for owner, name in ((fast.transformer.h[0].attn, "head_dim"), (fast, "dtype")):
        with pytest.raises(diecast.RunError, match=f"'{name}' was fixed"):
            setattr(owner, name, 8)
    with pytest.raises(diecast.Error, match=r"use its save and diecast\.load"):
        torch.save(fast, io.BytesIO())


def test_a_setting_that_the_graph_has_read_cannot_change(tmp_path):
    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 1, "vocab_size": 8}
    config = transformers.GPT2Config(**sizes, pad_token_id=0, bos_token_id=1, eos_token_id=1)
    model, ids = transformers.GPT2ForSequenceClassification(config), torch.tensor([[1, 2, 3]])
    (fast := diecast.compile(model.eval(), ids, train=True)).save(tmp_path)
    assert fast.get_input_embeddings().weight is fast.transformer.wte.weight
    for module in fast, diecast.load(tmp_path):
        module.config.eos_token_id, module.config.use_cache = 2, False
        torch.testing.assert_close(module(ids).logits, model(ids).logits)
        module.config.pad_token_id = 3
        with pytest.raises(diecast.RunError, match=r"'config\.pad_token_id' was fixed"):
            module(ids)


def test_it_keeps_no_weight_alive_and_converts_only_to_what_it_is():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4)).bfloat16()
    model.sizes, model.held, model.call = {"width": [4]}, [model[0].weight], model[0].forward
    fast = diecast.compile(model, torch.ones(1, 4).bfloat16())
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None
    assert (fast.sizes, fast.training) == ({"width": [4]}, False)
    assert fast.to("cpu", torch.bfloat16).cpu().bfloat16() is fast
    for convert in (fast.float, fast.half, torch.nn.Sequential(fast).double):
        with pytest.raises(diecast.RunError, match=r"from torch\.bfloat16 to"):
            convert()
    with pytest.raises(diecast.RunError, match="from cpu to meta"):
        fast.to("meta")


def test_whisper_keeps_a_cache_through_new_weights_and_a_save(tmp_path):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        **{f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()},
        **{f"{name}_token_id": i for i, name in enumerate(("pad", "bos", "eos", "decoder_start"))},
        vocab_size=64,
        num_mel_bins=8,
        d_model=16,
        max_source_positions=10,
        begin_suppress_tokens=None,
        init_std=0.3,
    )
    old, new = (randomized(transformers.WhisperForConditionalGeneration(config)) for _ in range(2))
    sound, ids = torch.randn(2, 8, 20), tokens(2, 3, 64)["input_ids"]
    call = {"decoder_input_ids": ids, "use_cache": True}
    fast = diecast.compile(old, sound, call, dynamic={"input_features": {0: "batch"}})
    ours, theirs = fast(sound, **call), old(sound, **call)
    for name in ("logits", "encoder_last_hidden_state"):
        assert relative_error(ours[name], theirs[name]) < 1e-5
    assert ours.past_key_values.get_seq_length() == 3
    check_generates_alike(fast, old, sound, attention_mask=torch.ones(2, 20).tril(9).long())
    fast.save(tmp_path / "old")
    fast.load_state_dict(new.state_dict())
    fast.save(tmp_path / "new")
    check_generates_alike(diecast.load(tmp_path / "new"), new, sound, num_beams=2)
    # This is what a save leaves if it is killed after the encoder.
    shutil.copytree(tmp_path / "new/encoder", tmp_path / "old/encoder", dirs_exist_ok=True)
    with pytest.raises(diecast.RunError, match="encoder is from another save"):
        diecast.load(tmp_path / "old")


def test_llava_keeps_a_cache_after_its_image(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "initializer_range": 0.3}
    config = transformers.LlavaConfig(
        vision_config={
            **sizes,
            "model_type": "clip_vision_model",
            "image_size": 8,
            "patch_size": 4,
        },
        text_config={**sizes, "model_type": "llama", "vocab_size": 64},
        image_token_index=63,
        vision_feature_layer=-1,
    )
    model = randomized(transformers.LlavaForConditionalGeneration(config))
    ids, image = torch.tensor([[5, 63, 63, 63, 63, 6, 7]]), torch.randn(1, 3, 8, 8)
    fast = diecast.compile(model, (ids[:, :6], torch.zeros_like(image)), {"use_cache": True})
    check_generates_alike(fast, model, ids, pixel_values=image)
    check_generates_alike(fast, model, ids[:, 5:])
    fast.load_state_dict(randomized(model).state_dict())
    fast.save(tmp_path)
    check_generates_alike(diecast.load(tmp_path), model, ids, pixel_values=image)


def test_a_transformers_pipeline():
    ours, theirs = (
        transformers.pipeline("text-generation", x, tokenizer=tokenizer(), device="cpu")(
            ["w5 w6 w7", "w8"], batch_size=2, max_new_tokens=5, do_sample=False
        )
        for x in compiled()
    )
    assert ours == theirs


def test_a_diffusers_pipeline():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(
        4,
        block_out_channels=[8],
        layers_per_block=1,
        norm_num_groups=2,
        mid_block_type=None,
        **blocks,
    )
    fast = diecast.compile(unet, (torch.randn(1, 3, 4, 4), torch.tensor(1)))
    ours, theirs = (
        diffusers.DDIMPipeline(x, diffusers.DDIMScheduler())
        .to("cpu")(generator=torch.manual_seed(1), num_inference_steps=3, output_type="np")
        .images
        for x in (fast, unet)
    )
    assert relative_error(torch.tensor(ours), torch.tensor(theirs)) < 1e-4
