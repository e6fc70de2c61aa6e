"""`diecast convert`: its bytes, its folder, and what a failure leaves."""

import os
import pty
import signal
import subprocess
import termios
import time

import pytest
import torch

from driver import BIN, command
from handwritten import write
from quantized import encode, rounded
from reference import same_bits
from saved import convert, convert_line, decode, holder, load, read_config, save, snapshot


def stored_as(model, format, **fields):
    return model.under({"name": "*", "storage": format, **fields})


@pytest.mark.parametrize(
    "format",
    [
        *("bf16", "fp16", "fp8_e4m3", "fp8_e5m2:tensor", "fp8_e4m3fnuz:channel"),
        *("fp8_e4m3:tensor", "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8", "mxfp8:floor"),
    ],
)
def test_bytes_are_pytorchs_on_any_number_of_threads(tmp_path, format):
    # With many threads, the first is more than one task may hold.
    tensors = {"a.weight": torch.randn(300, 1030).bfloat16(), "b.weight": torch.randn(5, 40)}
    model = stored_as(holder(tmp_path, {k: v.shape for k, v in tensors.items()}), format)
    weights = save(tmp_path, tensors)
    for options in (["--threads", 1], ["--threads", 256, "--shard-size", "1kB"]):
        found = load(convert(model, weights, *options)[0])
        for name, weight in tensors.items():
            codes, scales = encode(weight, format)
            assert same_bits(found.pop(name), codes)
            if scales is not None:
                saved = found.pop(f"{name}_scale", None)
                saved = found.pop(f"{name}_scale_inv") if saved is None else saved
                saved = (saved - 127.0).exp2() if saved.dtype == torch.uint8 else saved
                assert torch.equal(saved.flatten(), scales.flatten())
        assert not found


STACK = """func.func @forward(%x: [2, 1, 130]f32, %y: [2, 1, 256]f32,
    %w: [2, 256, 130]f32 {diecast.param = "mlp.experts.gate_up_proj"}) -> [2, 1, 256]f32 {
  %r = linalg.contract indexing_maps = [affine_map<(e, m, n, k) -> (e, m, k)>,
      affine_map<(e, m, n, k) -> (e, n, k)>, affine_map<(e, m, n, k) -> (e, m, n)>]
      ins(%x, %w : [2, 1, 130]f32, [2, 256, 130]f32) outs(%y : [2, 1, 256]f32) -> [2, 1, 256]f32
  return %r : [2, 1, 256]f32
}"""


@pytest.mark.parametrize(
    "format", ["fp8_e4m3:tensor", "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"]
)
def test_experts_stay_one_by_one_and_are_then_copied(tmp_path, format):
    model, stack = write(tmp_path, STACK), torch.randn(2, 256, 130)
    names = [f"mlp.experts.{i}.{part}_proj.weight" for i in (0, 1) for part in ("gate", "up")]
    weights = save(tmp_path, dict(zip(names, stack.view(4, 128, 130), strict=True)))
    output, _ = convert(stored_as(model, format), weights)
    found, again = load(output), load(convert(model, output)[0])
    assert len(found) == 8
    assert again.keys() == found.keys()
    assert all(same_bits(found[name].flatten(), x.flatten()) for name, x in again.items())
    assert same_bits(torch.cat([found[n] for n in names]), encode(stack, format)[0].view(512, 130))
    values = decode(model, output)
    assert torch.equal(torch.cat([values[n] for n in names]), rounded(stack, format).view(512, 130))


def test_the_wire_role_narrows_only_what_the_rule_narrows(tmp_path):
    bias = torch.tensor([7.0, 7.01])
    tensors = {"w": torch.randn(4), "router.bias": bias, "expert_bias": bias}
    buffer = {"expert_bias": 'diecast.buffer = "expert_bias"'}
    model = holder(tmp_path, {k: v.shape for k, v in tensors.items()}, buffer)
    model = model.under({"name": "router.bias", "storage": "fp32"})
    weights = save(tmp_path, tensors)
    for role, w in (("storage", tensors["w"]), ("wire", tensors["w"].bfloat16())):
        found = load(convert(model, weights, "--role", role)[0])
        assert all(same_bits(found[name], x) for name, x in {**tensors, "w": w}.items())

    del tensors["expert_bias"]
    assert "lacks the buffers 'expert_bias'" in convert(model, save(tmp_path, tensors))[1]


@pytest.fixture
def single(tmp_path):
    """A model of one matrix, and its weights."""
    weights = save(tmp_path, {"fc.weight": torch.randn(130, 64) * 200, "extra": torch.ones(1)})
    return holder(tmp_path, {"fc.weight": (130, 64)}), weights


def test_it_says_what_other_loaders_lack(single):
    model, weights = single
    output, warnings = convert(stored_as(model, "fp8_e5m2:tensor"), weights)
    assert "no convention for 'fp8_e5m2:tensor'" in warnings
    assert not (output / "config.json").exists()
    assert "[no-loader]" in convert(stored_as(model, "fp8_e4m3:block"), weights)[1]


def test_a_folders_other_files_come_along(single):
    model, weights = single
    (weights / "config.json").write_text('{"limit": Infinity, "quantization_config": {}}')
    (weights / "tokenizer.json").write_text("{}")
    output, _ = convert(stored_as(model, "bf16"), weights)
    assert read_config(output) == {"limit": float("inf")}
    assert (output / "tokenizer.json").read_text() == "{}"


@pytest.mark.parametrize("is_current", [False, True])
def test_a_new_output_replaces_only_the_earlier_one(tmp_path, is_current):
    model, output = holder(tmp_path, {"a": (4,), "b": (4,)}), tmp_path / "new" / "out"
    weights = save(tmp_path, {"a": torch.ones(4), "b": torch.ones(4), "c": torch.ones(1)})
    printed = command(*convert_line(model, weights, output), "--shard-size", 1).stdout
    assert "3 tensors (36 bytes) in 3 shards" in printed
    assert "does not have: 'c'" in printed
    (output / "notes").mkdir()
    (output / "notes.txt").write_text("mine")
    launcher = ["env", "--chdir", str(output)] if is_current else []
    command(*convert_line(stored_as(model, "bf16"), weights, output), launcher=launcher)
    assert sorted(file.name for file in output.parent.rglob("*")) == [
        *("model-00001-of-00001.safetensors", "model.safetensors.index.json"),
        *("notes", "notes.txt", "out"),
    ]
    assert load(output)["a"].dtype == torch.bfloat16


def test_no_input_or_stranger_is_replaced(single, tmp_path):
    model, weights = single
    converted, _ = convert(model, weights)
    other = save(tmp_path, {})
    (tmp_path / "link").symlink_to(weights)
    before = snapshot(tmp_path)
    for source, output, words in [
        (weights, weights, "an input of this command"),
        (weights / "model.safetensors", tmp_path / "link", "an input of this command"),
        (converted, converted, "an input of this command"),
        (weights, other, "did not write"),
        (weights, model.ir, "expected a folder"),
    ]:
        assert words in command(*convert_line(model, source, output), status=1).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("fields", "options", "launcher", "words"),
    [
        ({}, [], ["prlimit", "--fsize=4096"], "file too large"),
        ({"overflow": "error"}, [], [], "`overflow: error`"),
        ({}, ["--strict"], [], "--strict"),
        ({}, ["--shard-size", "big"], [], "expected a size such as"),
    ],
)
def test_a_failure_leaves_the_earlier_output(single, fields, options, launcher, words):
    model, weights = single
    output, _ = convert(model, weights)
    before = snapshot(output.parent)
    line = convert_line(stored_as(model, "fp8_e4m3", **fields), weights, output)
    assert words in command(*line, *options, launcher=launcher, status=1).stderr
    assert snapshot(output.parent) == before


def drain(terminal):
    shown = b""
    try:
        while chunk := os.read(terminal, 1 << 16):
            shown += chunk
    except OSError:
        # That is how a terminal says that its other end is closed.
        pass
    return shown.decode()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 1), (None, 0)]
)
def test_progress_and_a_signal_in_the_middle(single, number, status):
    model, weights = single
    output, _ = convert(model, weights)
    before = snapshot(output)
    line = convert_line(stored_as(model, "bf16"), weights, output)
    terminal, stderr = pty.openpty()
    # On a stopped terminal, the first drawing of the bar blocks: the work can't end by itself.
    termios.tcflow(stderr, termios.TCOOFF)
    with subprocess.Popen([BIN / "diecast", *line], stderr=stderr) as process:
        while not any(output.parent.glob(".*/*/*.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        if number:
            process.send_signal(number)
        termios.tcflow(stderr, termios.TCOON)
        os.close(stderr)
        shown = drain(terminal)
    os.close(terminal)

    assert process.returncode == status
    if number is None:
        assert "#] 100% of 16.64 kB" in shown
    else:
        assert snapshot(output) == before
    if number == signal.SIGKILL:
        command(*line)
    assert list(output.parent.iterdir()) == [output]
