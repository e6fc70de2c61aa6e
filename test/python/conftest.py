"""Fixtures: exported language models, each made once."""

import functools
import gc
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

import models
from diecast.exporter.command import main as export_command
from driver import Model
from once import made_once

GPT2 = "openai-community/gpt2"
_SMALL = {
    "gpt2": models.small_gpt2,
    "llama": models.small_llama,
    "tied-bf16-llama": lambda: models.small_llama(tied=True).bfloat16(),
}


# The references are small, and on a busy machine PyTorch's threads spend their time waiting.
torch.set_num_threads(1)
# Importing and tracing make millions of objects, which the collector would search again and again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _repeatable_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True)
def _no_mode_stays_on():
    yield
    left = [
        torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())
    ]
    assert not left
    assert not torch._C._len_torch_dispatch_stack()


@pytest.fixture(autouse=True, scope="session")
def _own_artifact_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIECAST_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Gives a small model's export and its PyTorch module, by name."""

    def make(name, folder):
        torch.manual_seed(0)
        _SMALL[name]().save_pretrained(folder / "checkpoint")
        assert export_command([str(folder / "checkpoint"), "-o", str(folder / "out")]) == 0

    @functools.cache
    def export(name):
        folder = made_once(tmp_path_factory, name, functools.partial(make, name))
        module = transformers.AutoModelForCausalLM.from_pretrained(folder / "checkpoint")
        return Model(folder / "out"), module

    return export


@pytest.fixture(scope="session")
def pretrained_gpt2(tmp_path_factory):
    """GPT-2's export, made by the installed command, and its PyTorch module."""
    try:
        for file in ("config.json", "model.safetensors"):
            huggingface_hub.hf_hub_download(GPT2, file)
    except OSError as error:
        pytest.skip(f"can't download {GPT2}: {error}")
    script = Path(sys.executable).with_name("diecast-export")

    def export(folder):
        subprocess.run([script, GPT2, "-o", folder / "out"], check=True)

    folder = made_once(tmp_path_factory, "pretrained", export)
    return Model(folder / "out"), transformers.AutoModelForCausalLM.from_pretrained(GPT2)
