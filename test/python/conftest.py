"""Fixtures: exported language models, each made once."""

import functools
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

GPT2 = "openai-community/gpt2"
_SMALL = {
    "gpt2": models.small_gpt2,
    "llama": models.small_llama,
    "tied-bf16-llama": lambda: models.small_llama(tied=True).bfloat16(),
}


# The references are small, and on a busy machine PyTorch's threads spend their time waiting.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _repeatable_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True, scope="session")
def _own_artifact_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIECAST_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Gives a small model's export and its PyTorch module, by name."""

    @functools.cache
    def export(name):
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(name)
        _SMALL[name]().save_pretrained(folder / "checkpoint")
        assert export_command([str(folder / "checkpoint"), "-o", str(folder / "out")]) == 0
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
    folder = tmp_path_factory.mktemp("pretrained") / "out"
    script = Path(sys.executable).with_name("diecast-export")
    subprocess.run([script, GPT2, "-o", folder], check=True)
    return Model(folder), transformers.AutoModelForCausalLM.from_pretrained(GPT2)
