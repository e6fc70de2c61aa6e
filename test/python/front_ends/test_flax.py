"""A Flax transformer, with and without `scan`, by the recipe of docs/jax.md."""

import json
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import ml_dtypes
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load_file, save_file

from driver import BIN, command
from once import made_once

LAYERS, WIDTH, HEADS, VOCABULARY = 3, 32, 2, 48
DENSES = ["attn.query", "attn.key", "attn.value", "attn.out", "up", "down"]
IDS = np.random.default_rng(0).integers(0, VOCABULARY, (2, 8), np.int32)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, mask):
        x += nn.MultiHeadDotProductAttention(HEADS, name="attn")(nn.LayerNorm()(x), mask=mask)
        x += nn.Dense(WIDTH, name="down")(nn.gelu(nn.Dense(64, name="up")(nn.LayerNorm()(x))))
        return x, x


class Transformer(nn.Module):
    """Gives its logits, and each layer's result."""

    scans: bool

    @nn.compact
    def __call__(self, ids):
        x, mask = nn.Embed(VOCABULARY, WIDTH, name="embed")(ids), nn.make_causal_mask(ids)
        if self.scans:
            x, results = nn.scan(
                nn.remat(Block),
                variable_axes={"params": 0},
                split_rngs={"params": True},
                in_axes=nn.broadcast,
                length=LAYERS,
            )(name="layers")(x, mask)
        else:
            results = []
            for i in range(LAYERS):
                x, result = Block(name=f"layers_{i}")(x, mask)
                results.append(result)
            results = jax.numpy.stack(results)
        return nn.Dense(VOCABULARY, name="head")(nn.LayerNorm(name="norm")(x)), results


def to_variables(weights, scans):
    """Flax's variables from flat, stacked weights."""
    if not scans:
        weights = {
            name.replace("layers.", f"layers_{i}."): x[i] if name.startswith("layers.") else x
            for name, x in weights.items()
            for i in range(LAYERS)
        }
    return {"params": unflatten_dict(weights, sep=".")}


def round_kernel(name, values):
    """As the preset stores it: fp8, with a scale for each layer and output feature."""
    if not (name.startswith("layers.") and name.endswith(".kernel")):
        return values
    summed = (1, 2) if name == "layers.attn.out.kernel" else 1
    scale = np.abs(values).max(summed, keepdims=True) / np.float32(448)
    codes = (values / scale).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    return codes.astype(np.float32) * scale


def export(model, variables, folder):
    text = jax.jit(model.apply).lower(variables, IDS).as_text(debug_info=True)
    options = ["--iree-stablehlo-input-transformation-pipeline", "--mlir-print-debuginfo"]
    iree_opt = Path(sys.executable).with_name("iree-opt")
    subprocess.run(
        [iree_opt, *options, "-o", folder / "model.mlir"], input=text, text=True, check=True
    )
    save_file(flatten_dict(variables["params"], sep="."), folder / "weights.safetensors")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Has both forms of one model, its inputs, and Flax's results for the rounded weights."""

    def make(folder):
        model, random = Transformer(scans=True), np.random.default_rng(1)
        shapes = jax.eval_shape(model.init, jax.random.key(0), IDS)["params"]
        weights = {
            name: random.standard_normal(x.shape, np.float32) / 5 + name.endswith("scale")
            for name, x in flatten_dict(shapes, sep=".").items()
        }
        for form in ["plain", "scan"]:
            (folder / form).mkdir()
            scans = form == "scan"
            export(Transformer(scans), to_variables(weights, scans), folder / form)
        save_file({"input0": IDS}, folder / "inputs.safetensors")
        rounded = {name: round_kernel(name, x) for name, x in weights.items()}
        results = jax.jit(model.apply)(to_variables(rounded, scans=True), IDS)
        expected = {f"output{i}": np.asarray(x) for i, x in enumerate(results)}
        save_file(expected, folder / "expected.safetensors")

    return made_once(tmp_path_factory, "flax", make)


def run(exports, form, tmp_path, *options):
    """Gives the outputs, and the largest relative distance of one from Flax's."""
    file = tmp_path / "outputs.safetensors"
    files = ["--weights", exports / form / "weights.safetensors", "--outputs", file]
    files += ["--inputs", exports / "inputs.safetensors"]
    command("run", exports / form / "model.mlir", *files, *options)
    actual, expected = load_file(file), load_file(exports / "expected.safetensors")
    assert actual.keys() == expected.keys()
    errors = [np.linalg.norm(actual[k] - x) / np.linalg.norm(x) for k, x in expected.items()]
    return actual, np.max(errors)


@pytest.mark.parametrize("form", ["plain", "scan"])
def test_every_dense_is_found_and_fused(exports, form):
    ir = exports / form / "model.mlir"
    assert ("scf.for" in ir.read_text()) == (form == "scan")
    line = ["explain", ir, "--policy", "fp8-inference", "--strict", "--format", "json"]
    report = json.loads(command(*line).stdout)
    blocks = ["layers"] if form == "scan" else [f"layers_{i}" for i in range(LAYERS)]
    weights = {p["name"]: p for p in report["parameters"] if p["kind"] == "weight"}
    assert weights.keys() == {"head.kernel", *(f"{b}.{d}.kernel" for b in blocks for d in DENSES)}
    uses = [use for weight in weights.values() for use in weight["uses"]]
    assert [use["fused"] for use in uses] == [True] * (LAYERS * len(DENSES) + 1)
    assert weights.pop("head.kernel")["storage"] == "fp32"
    assert {weight["storage"] for weight in weights.values()} == {"fp8_e4m3:channel"}

    path = "layers.attn[{}]" if form == "scan" else "layers_{}.attn"
    attentions = [unit for unit in report["units"] if unit["attention"]]
    assert [unit["path"] for unit in attentions] == [path.format(i) for i in range(LAYERS)]
    assert {(unit["compute"], len(unit["parameters"])) for unit in attentions} == {("bf16", 8)}


def test_both_forms_give_the_same_bits_under_the_preset(exports, tmp_path):
    plain, error = run(exports, "plain", tmp_path, "--policy", "fp8-inference")
    assert error < 1e-2
    scanned, _ = run(exports, "scan", tmp_path, "--policy", "fp8-inference", "--ranks", "2")
    np.testing.assert_equal(scanned, plain)


def test_the_scan_runs_on_a_simulated_gpu(exports, tmp_path):
    options = ["--policy", "fp8-inference", "--target", "sm_90a", "--simulate"]
    assert run(exports, "scan", tmp_path, *options)[1] < 1e-2


def test_with_fp32_compute_only_the_weights_are_rounded(exports, tmp_path):
    """bf16's roundings could hide a scale that two layers or features share."""
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        "{version: 1, extends: fp8-inference, rules: [{kind: weight, compute: fp32}]}"
    )
    assert run(exports, "scan", tmp_path, "--policy", policy)[1] < 1e-5


@pytest.mark.parametrize("form", ["plain", "scan"])
def test_each_layers_attention_is_one_step(exports, form):
    passes = ["import", "apply-policy=policy=fp8-inference", "layerwise-cast", "shard", "fuse"]
    line = [BIN / "diecast-opt", exports / form / "model.mlir"]
    line += [f"--diecast-{name}" for name in [*passes, "schedule"]]
    steps = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    assert steps.count("= diecast.attention ") == LAYERS
