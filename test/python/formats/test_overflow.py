"""A weight that its format cannot hold is an error, wherever it is encoded."""

import subprocess

import pytest
import torch

from diecast.transfer import Files, Manifest, Sender, TransferError
from driver import BIN, command, read_outputs
from saved import convert_line, holder, save


def encode_everywhere(tmp_path, values, format, **fields):
    """What `run` makes of the values, and the errors of each way to encode them."""
    rule = {"name": "w", "storage": format, "wire": format, **fields}
    model = holder(tmp_path, {"w": values.shape}).under(rule)
    weights, outputs = save(tmp_path, {"w": values}), tmp_path / "outputs.safetensors"
    source = [model.ir, "--policy", model.policy, "--weights", weights]
    errors = {}
    for line in (
        ["run", *source, "--outputs", outputs, "--ranks", "2"],
        convert_line(model, weights, tmp_path / "converted"),
        ["explain", *source],
    ):
        done = subprocess.run([BIN / "diecast", *line], capture_output=True, text=True)
        if done.returncode:
            errors[line[0]] = done.stderr
    command("manifest", model.ir, "--policy", model.policy, "-o", tmp_path / "manifest.json")
    try:
        sender = Sender(Manifest.load(tmp_path / "manifest.json"), Files(tmp_path / "sent"))
        sender.send(1, {"w": values})
    except TransferError as error:
        errors["send"] = str(error)
    return read_outputs(outputs)[0].tolist() if outputs.exists() else None, errors


@pytest.mark.parametrize("fields", [{}, {"overflow": "saturate"}])
@pytest.mark.parametrize("format", ["fp8_e4m3fnuz", "fp8_e4m3:channel", "mxfp8:floor"])
def test_an_infinity_never_becomes_finite(tmp_path, format, fields):
    found, errors = encode_everywhere(tmp_path, torch.tensor([1, -torch.inf]), format, **fields)
    assert found is None
    assert errors.keys() == {"run", "convert", "explain", "send"}
    assert all(f"'w' has 1 infinite value, which {format}" in each for each in errors.values())


@pytest.mark.parametrize(
    ("format", "value"),
    [("fp8_e4m3", 465), ("fp8_e5m2", 61440), ("fp16", 65520), ("bf16", 1e39), ("fp32", 1e39)],
)
def test_a_finite_value_is_not_clipped_by_default(tmp_path, format, value):
    found, errors = encode_everywhere(tmp_path, torch.tensor([1, value], dtype=float), format)
    assert found is None
    assert errors.keys() == {"run", "convert", "send"}
    assert all("clipped 1 value" in e and "`overflow: saturate`" in e for e in errors.values())


@pytest.mark.filterwarnings("ignore:.*clipped")
@pytest.mark.parametrize(
    ("format", "fields", "value", "expected"),
    [
        ("fp8_e4m3", {"overflow": "saturate"}, 1000, 448),
        ("mxfp8:floor", {}, 500, 448),
        ("fp8_e4m3", {}, 464, 448),
        ("fp16", {}, 65519, 65504),
        ("bf16", {}, torch.finfo(torch.float32).min, torch.finfo(torch.bfloat16).min),
        ("fp8_e5m2", {}, torch.inf, torch.inf),
    ],
)
def test_what_is_held_or_asked_for_passes(tmp_path, format, fields, value, expected):
    found = encode_everywhere(tmp_path, torch.tensor([1.0, value]), format, **fields)
    assert found == ([1, expected], {})
