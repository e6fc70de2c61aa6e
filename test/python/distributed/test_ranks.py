"""Small language models under a policy: the same bits however the work is spread."""

import functools

import pytest
from safetensors.torch import load_file, save_file

from driver import BIN, MPIRUN, command, read_outputs
from models import fp8_rule, tokens
from reference import relative_error, same_bits, with_fp8_channel_weights

# GPT-2's weights are [in, out] and Llama's [out, in], so they shard along different axes.
pytestmark = pytest.mark.parametrize("name", ["gpt2", "llama"])
each_compute = pytest.mark.parametrize("compute", ["fp32", "bf16"])

PROMPTS = [tokens(1, 1), tokens(3, 23)]
GATHERS = ("direct", "collective")


@pytest.fixture(scope="module")
def compiled(small):
    @functools.cache
    def compile_for(name, compute, ranks):
        return small(name)[0].under(fp8_rule(compute)).compile("--ranks", ranks)

    return compile_for


@each_compute
@pytest.mark.parametrize("ranks", [2, 5, 7])
def test_ranks_in_one_process(compiled, name, compute, ranks):
    for inputs in PROMPTS:
        (expected,) = compiled(name, compute, 1).run(inputs)
        for gather in GATHERS:
            options = ("--ranks", ranks, "--gather", gather)
            assert same_bits(compiled(name, compute, ranks).run(inputs, *options)[0], expected)


@pytest.mark.parametrize("gather", GATHERS)
def test_ranks_under_mpirun(small, compiled, name, gather):
    (expected,) = compiled(name, "bf16", 1).run(PROMPTS[1])
    model = small(name)[0].under(fp8_rule("bf16"))
    line, outputs = model.run_line(PROMPTS[1], outputs="rank{rank}")
    launcher = [*MPIRUN, "-n", "2"]
    command(*line, "--gather", gather, launcher=launcher)
    for rank in range(2):
        assert same_bits(read_outputs(outputs.with_stem(f"rank{rank}"))[0], expected)


def test_ranks_with_other_weights_are_refused(small, compiled, name, tmp_path):
    folder = small(name)[0].folder
    weights = load_file(folder / "weights.safetensors")
    changed = next(key for key in weights if "mlp" in key and key.endswith("weight"))
    save_file({**weights, changed: -weights[changed]}, tmp_path / "other.safetensors")
    line, outputs = compiled(name, "bf16", 2).run_line(PROMPTS[0])
    other = [tmp_path / "other.safetensors" if word == folder else word for word in line]
    launcher = [*MPIRUN, "-n", "1", *map(str, [BIN / "diecast", *other]), ":", "-n", "1"]
    message = command(*line, launcher=launcher, status=1).stderr
    assert f"ranks differ in the values of '{changed}'" in message
    assert not outputs.exists()


@each_compute
def test_threads(compiled, name, compute):
    one, three = (compiled(name, compute, 1).run(PROMPTS[1], "--threads", n)[0] for n in (1, 3))
    assert same_bits(one, three)


@pytest.mark.parametrize(("compute", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-2)])
def test_every_path_matches_pytorch(small, compiled, name, compute, tolerance):
    model, module = small(name)
    inputs = PROMPTS[1]
    expected = with_fp8_channel_weights(module)(**inputs).logits
    fused = compiled(name, compute, 1)
    results = {
        "fused": fused.run(inputs),
        "portable": fused.run(inputs, env={"DIECAST_ISA": "portable"}),
        "unfused": model.under(fp8_rule(compute)).run(inputs, "--unfused"),
    }
    for path, (logits,) in results.items():
        assert relative_error(logits, expected) < tolerance, path
