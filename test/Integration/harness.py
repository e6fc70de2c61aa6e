"""Runs `diecast` on NumPy's arrays, for the `check.py` part of each test in this folder.

Those parts are scripts of a few lines, which import all of this. The references are NumPy's and
ml_dtypes' arithmetic. PyTorch is not imported, since that takes longer than any of these tests.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

import ml_dtypes
import numpy as np
import safetensors.numpy

f64, f32, f16, bf16 = np.float64, np.float32, np.float16, ml_dtypes.bfloat16
e4m3, e5m2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
random = np.random.default_rng(0)

_DTYPES = {"F64": f64, "F32": f32, "F16": f16, "BF16": bf16, "BOOL": bool}
_DTYPES |= {"I8": np.int8, "I32": np.int32, "I64": np.int64}


def save(file, tensors):
    safetensors.numpy.save_file({k: np.array(x, order="C") for k, x in tensors.items()}, file)


def load(file):
    """safetensors' own reader for NumPy has no bf16."""
    return {
        name: np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(Path(file).read_bytes())
    }


def new_file(name):
    return Path(tempfile.mkdtemp(dir="."), name)


def substitute(file, **values):
    """A copy of the file, with a value in place of each $name."""
    copy = new_file(file)
    copy.write_text(Template(Path(file).read_text()).substitute(values))
    return copy


def execute(*line, status=0, **environment):
    line = list(map(str, line))
    done = subprocess.run(
        line, capture_output=True, text=True, env=os.environ | environment, timeout=600
    )
    assert done.returncode == status, f"{' '.join(line)}\n{done.stderr}"
    return done


@dataclass(frozen=True)
class Model:
    """A file of IR or an artifact. Inputs are a dict by name, or a list for unnamed arguments."""

    source: str | Path
    weights: dict | None = None
    options: tuple = ()

    def under(self, *rules):
        policy = new_file("policy.yaml")
        policy.write_text(json.dumps({"version": 1, "rules": rules}))
        return replace(self, options=("--policy", policy))

    def save_weights(self):
        file = new_file("weights.safetensors")
        save(file, self.weights or {})
        return file

    def explain(self, *options):
        line = ["diecast", "explain", self.source, *self.options, "--format=json", *options]
        return json.loads(execute(*line).stdout)

    def compile(self, *options):
        artifact = new_file("artifact")
        execute("diecast", "compile", self.source, *self.options, *options, "-o", artifact)
        return Model(artifact, self.weights)

    def simulated(self):
        return replace(self.compile("--target=sm_80"), options=("--simulate",))

    def run_line(self, inputs, outputs):
        if not isinstance(inputs, dict):
            inputs = {f"input{i}": x for i, x in enumerate(inputs)}
        save(given := new_file("inputs.safetensors"), inputs)
        files = ["--weights", self.save_weights(), "--inputs", given, "--outputs", outputs]
        return ["diecast", "run", self.source, *self.options, *files]

    def run_named(self, inputs, *options, **environment):
        outputs = new_file("outputs.safetensors")
        execute(*self.run_line(inputs, outputs), *options, **environment)
        return load(outputs)

    def run(self, inputs, *options, **environment):
        outputs = self.run_named(inputs, *options, **environment)
        return [outputs[f"output{i}"] for i in range(len(outputs))]

    def fail(self, inputs, *options):
        """Expects exit status 1 and no output, and returns the message."""
        outputs = new_file("outputs.safetensors")
        message = execute(*self.run_line(inputs, outputs), *options, status=1).stderr
        assert not outputs.exists()
        return message


def randn(*shape):
    return random.standard_normal(shape, f32)


def through_e4m3(values, over=None):
    """Rounds to fp8, with a scale for each slice that spans the axes `over`, if there are any."""
    scale = f32(1) if over is None else np.abs(values).max(over, keepdims=True) / f32(448)
    return (values / scale).clip(-448, 448).astype(e4m3).astype(f32) * scale


def assert_same(actual, expected):
    """Two lists of arrays have the same types and bits, but for the payload of a NaN."""
    assert len(actual) == len(expected) > 0
    for i, (got, wanted) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (i, got, wanted)
        with np.errstate(invalid="ignore"):
            both_nan = np.isnan(got) & np.isnan(wanted)
        bits = f"u{got.itemsize}"
        assert (both_nan | (got.view(bits) == wanted.view(bits))).all(), (i, got, wanted)


def assert_close(actual, expected, rtol=1.3e-6, atol=1e-5, equal_nan=False):
    np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan, strict=True)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = actual.astype(f64), expected.astype(f64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def make_stored(shape, element=e4m3, group=None, scale_type=f32):
    """A weight's planes and its values, which fp32 sums exactly in any order.

    `group` has the extent on each axis of the values that share a scale, which is a power of two.
    """
    codes = (random.integers(-7, 8, shape) / 8).astype(element)
    if group is None:
        return (codes,), codes.astype(f32)
    exponents = random.integers(-2, 3, [-(-n // g) for n, g in zip(shape, group, strict=True)])
    factors = f32(2.0**exponents)
    scales = factors if scale_type == f32 else np.uint8(exponents + 127)
    for axis, extent in enumerate(group):
        factors = factors.repeat(extent, axis).take(range(shape[axis]), axis)
    return (codes, scales), codes.astype(f32) * factors


def whole_numbers(*shape):
    return f32(random.integers(-4, 5, shape))
