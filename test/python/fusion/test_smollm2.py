"""A pretrained chat model with fp8 weights generates on a simulated H100 what it does on a CPU."""

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file

from diecast.exporter.command import main as export_command
from driver import Model, command
from reference import relative_error

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET = ("--target", "sm_90a")
# The prompt, and a step on its cache. Each takes the simulator about a quarter of a minute.
TOKENS = 2


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    try:
        for file in ("config.json", "model.safetensors", "tokenizer.json"):
            huggingface_hub.hf_hub_download(NAME, file)
    except OSError as error:
        pytest.skip(f"can't download {NAME}: {error}")
    folder = tmp_path_factory.mktemp("smollm2") / "out"
    assert export_command([NAME, "--cache", "--dtype", "fp32", "-o", str(folder)]) == 0
    return Model(folder)


def with_fp8(model, compute):
    return model.under({"kind": "weight", "storage": "fp8_e4m3:channel", "compute": compute})


def generate(model, count, *options):
    """The likeliest tokens, and the logits that each call gave."""
    config = transformers.AutoConfig.from_pretrained(NAME)
    ids = transformers.AutoTokenizer.from_pretrained(NAME)("The capital of France is").input_ids
    empty = torch.zeros(0, 1, config.num_key_value_heads, config.head_dim)
    layers = range(config.num_hidden_layers)
    cache = {f"cache.{layer}.{part}": empty for layer in layers for part in ("keys", "values")}
    new, logits = [], []
    for _ in range(count):
        room = empty.new_zeros(len(ids), *empty.shape[1:])
        inputs = {name: torch.cat([state, room]) for name, state in cache.items()}
        line, outputs = model.run_line({**inputs, "input_ids": torch.tensor([ids])})
        command(*line, *options)
        cache = load_file(outputs)
        logits.append(cache.pop("output0"))
        ids = [logits[-1][0, -1].argmax().item()]
        new += ids
    return new, torch.cat(logits, 1)


def test_fp32_compute_gives_the_cpus_tokens(exported):
    model = with_fp8(exported, "fp32")
    expected, exact = generate(model.compile("--target", "cpu"), TOKENS, "--target", "cpu")
    actual, logits = generate(model.compile(*TARGET), TOKENS, "--simulate", "--ranks", 2)
    assert actual == expected
    assert relative_error(logits, exact) < 1e-5


def test_bf16_compute_is_as_close_as_the_cpus(exported, record_property):
    _, exact = generate(with_fp8(exported, "fp32"), 1, "--target", "cpu")
    model = with_fp8(exported, "bf16")
    cpus, gpus = (
        relative_error(generate(model, 1, *options)[1], exact)
        for options in (("--target", "cpu"), (*TARGET, "--simulate"))
    )
    record_property("errors, the GPU's and the CPU's", (gpus, cpus))
    assert gpus <= 1.5 * cpus
