"""Pretrained GPT-2 with fp8 weights and embeddings: fusion, accuracy and memory."""

import copy
import re
import subprocess
import time
from pathlib import Path

import pytest

from driver import BIN
from models import fp8_rule, tokens
from reference import relative_error, with_fp8_channel_weights

LENGTHS = (1, 7, 128)


@pytest.fixture(scope="module")
def rounded(pretrained_gpt2):
    """PyTorch's model, in fp32, with the weights that the policy leaves."""
    return with_fp8_channel_weights(pretrained_gpt2[1])


@pytest.fixture(scope="module")
def bf16_artifact(pretrained_gpt2):
    return pretrained_gpt2[0].under(fp8_rule("bf16")).compile()


def prompt(length):
    return tokens(1, length, vocabulary=50257)


def test_every_weight_contraction_is_fused(pretrained_gpt2):
    parameters = pretrained_gpt2[0].under(fp8_rule("bf16")).explain()["parameters"]
    weights = [p for p in parameters if p["kind"] == "weight"]
    uses = [use for p in weights for use in p["uses"] if use["module"] != "transformer.wte"]
    assert [use["fused"] for use in uses] == [True] * 49
    assert {p["storage"] for p in parameters if len(p["shape"]) == 2} == {"fp8_e4m3:channel"}


def test_fp32_compute_matches_pytorch(pretrained_gpt2, rounded, record_property):
    artifact = pretrained_gpt2[0].under(fp8_rule("fp32")).compile()
    for length in LENGTHS:
        (logits,) = artifact.run(prompt(length))
        error = relative_error(logits, rounded(**prompt(length)).logits)
        record_property(f"error at length {length}", error)
        assert error < 1e-4


def test_bf16_compute_is_as_close_as_pytorchs(bf16_artifact, rounded, record_property):
    narrow = copy.deepcopy(rounded).bfloat16()
    for length in LENGTHS:
        exact = rounded(**prompt(length)).logits
        ours = relative_error(bf16_artifact.run(prompt(length))[0], exact)
        pytorchs = relative_error(narrow(**prompt(length)).logits, exact)
        record_property(f"errors at length {length}, ours and PyTorch's", (ours, pytorchs))
        assert ours <= 1.5 * pytorchs


def peak_anonymous_bytes(model, inputs, repeats):
    """Samples a run's private and shared memory, since Linux's own peak counts mapped files."""
    line, _ = model.run_line(inputs)
    peak = 0
    with subprocess.Popen([BIN / "diecast", *line, "--repeat", str(repeats)]) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+) kB", status))))
            time.sleep(0.001)
    assert process.returncode == 0
    return peak * 1024


def test_no_weight_is_widened_in_memory(bf16_artifact, rounded, small, record_property):
    stored = sum(p.numel() * (1 if p.ndim == 2 else 4) for p in rounded.parameters())
    tiny = small("gpt2")[0].under(fp8_rule("bf16")).compile()
    baseline = peak_anonymous_bytes(tiny, tokens(1, 8), repeats=200)
    used = peak_anonymous_bytes(bf16_artifact, prompt(8), repeats=10) - baseline
    record_property("anonymous bytes per stored byte", used / stored)
    # The lower bound shows that sampling saw the weights at all.
    assert 0.9 * stored < used < 1.3 * stored
