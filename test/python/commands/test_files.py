"""No command loses a file, opens one to others, leaves weights behind, or runs a stale artifact."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import diecast
from diecast.exporter.output import exporting_from
from driver import BIN, command, read_outputs
from saved import INDEX, snapshot

X = torch.linspace(-1, 1, 8).view(2, 4)
RUN = ["--inputs", "in.safetensors", "--outputs", "out.safetensors"]


def net(activation=nn.ReLU):
    return nn.Sequential(nn.Linear(4, 3), activation())


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


def make_newer(file, than):
    os.utime(file, (0, than.stat().st_mtime + 10))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An export called `m` in the current folder, beside an input for it."""
    monkeypatch.chdir(tmp_path)
    mask = os.umask(0o022)
    diecast.export(net(), X, path="m")
    save_file({"input": X}, "in.safetensors")
    yield tmp_path / "m"
    os.umask(mask)


def test_no_command_replaces_its_input(folder, tmp_path):
    (tmp_path / "hf").mkdir()
    shutil.copy(folder / "weights.safetensors", "hf/shard")
    files = {
        "base.yaml": "version: 1",
        "p.yaml": "{version: 1, extends: base.yaml}",
        "hf/config.json": "{}",
        f"hf/{INDEX}": json.dumps({"weight_map": dict.fromkeys(load_file("hf/shard"), "shard")}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("hf/shard")
    (tmp_path / "compiled").mkdir()
    (tmp_path / "compiled/schedule.json").symlink_to("../base.yaml")
    before = snapshot(tmp_path)
    given = ["m", "--policy", "p.yaml", "--weights", "hf"]
    for target in (*files, "link", "m/model.mlir", "m/weights.safetensors"):
        for name, *options in (
            ["explain", "-o"],
            ["manifest", "-o"],
            ["run", *RUN[:-1]],
            ["run", *RUN, "--stats"],
        ):
            assert "an input of" in command(name, *given, *options, target, status=1).stderr
    assert "an input of" in command("compile", *given, "-o", "compiled", status=1).stderr
    assert "file of tensors" in command("explain", "m", "-o", "hf/shard", status=1).stderr
    line = ["run", "m", "--weights", "m", *RUN[:-1], "hf/shard"]
    assert "a model's weights" in command(*line, status=1).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("line", [["diecast", "explain", "-"], ["diecast-opt"]])
def test_no_command_replaces_its_standard_input(folder, line):
    with (folder / "model.mlir").open() as ir:
        line = [BIN / line[0], *line[1:], "-o", ir.name]
        assert (
            "an input of" in subprocess.run(line, stdin=ir, capture_output=True, text=True).stderr
        )


def test_no_rank_replaces_an_input(folder, tmp_path):
    (tmp_path / "p1").write_text("version: 1")
    line = ["run", "m", "--weights", "m", "--policy", "p1", "--ranks", 2, *RUN[:-1], "p{rank}"]
    assert "an input of" in command(*line, status=1).stderr


def test_outputs_may_lie_among_the_weights(folder):
    for _ in range(2):
        command("run", "m", "--weights", "m", *RUN[:-1], "m/out.safetensors")
    assert read_outputs(folder / "out.safetensors")[0].shape == (2, 3)


def test_the_pass_driver_replaces_no_input_and_nothing_when_it_fails(folder, tmp_path):
    def opt(passes, output):
        line = [BIN / "diecast-opt", "m/model.mlir", *passes, "-o", output]
        return subprocess.run(line, capture_output=True, text=True)

    (tmp_path / "p.yaml").write_text("{version: 1, extends: m/policy.yaml}")
    passes = ["--diecast-import", "--diecast-apply-policy=policy=p.yaml"]
    nested = ["--pass-pipeline=builtin.module(diecast-pipeline{policy='p.yaml' ranks=2})"]
    assert opt(passes, "out.mlir").returncode == 0
    assert "diecast.use" in (tmp_path / "out.mlir").read_text()
    before = snapshot(tmp_path)
    for target in ("m/model.mlir", "p.yaml", "m/policy.yaml"):
        assert "an input of" in opt(passes, target).stderr
    assert "an input of" in opt(nested, "p.yaml").stderr
    assert opt(["--diecast-fuse"], "out.mlir").returncode == 1
    assert snapshot(tmp_path) == before


def test_an_index_never_hides_an_exports_weights(folder, tmp_path):
    model = net()
    diecast.export(model, X, path="other")
    (tmp_path / "p.yaml").write_text('{version: 1, rules: [{name: "*", storage: bf16}]}')
    command("convert", "m", "--policy", "p.yaml", "--weights", "other", "-o", "m")
    diecast.export(model, X, path=folder)
    before = snapshot(tmp_path)
    with pytest.raises(diecast.ExportError, match=f"{INDEX} lists another 0.bias"):
        diecast.export(net(), X, path=folder)
    assert snapshot(tmp_path) == before


def test_an_export_without_weights_keeps_the_earlier_ones(folder):
    before = (folder / "weights.safetensors").read_bytes()
    diecast.export(net(nn.Tanh).to("meta"), X.to("meta"), path=folder)
    assert "math.tanh" in (folder / "model.mlir").read_text()
    assert (folder / "weights.safetensors").read_bytes() == before


@pytest.mark.parametrize("name", ["model.mlir", "weights.safetensors"])
def test_an_export_keeps_an_edited_file(folder, name):
    if name == "model.mlir":
        (folder / name).write_text((folder / name).read_text() + "// mine\n")
    else:
        with safe_open(folder / name, "pt") as weights:
            metadata = weights.metadata()
        save_file({k: x * 2 for k, x in load_file(folder / name).items()}, folder / name, metadata)
    before = snapshot(folder)
    with pytest.raises(diecast.ExportError, match=f"{name} has changed since"):
        diecast.export(net(), X, path=folder)
    assert snapshot(folder) == before


def test_an_export_without_checksums_goes_by_its_times(folder):
    ir, weights = folder / "model.mlir", folder / "weights.safetensors"
    ir.write_text("// Exported from PyTorch by Diecast.\n" + ir.read_text().partition("\n")[2])
    save_file(load_file(weights), weights, {"format": "pt", "producer": "diecast.export"})
    make_newer(ir, than=weights)
    with pytest.raises(diecast.ExportError, match="has changed since"):
        diecast.export(net(nn.Tanh), X, path=folder)
    make_newer(weights, than=ir)
    diecast.export(net(nn.Tanh), X, path=folder)
    assert "math.tanh" in ir.read_text()


def test_an_export_protects_the_checkpoint_that_it_reads(folder, tmp_path):
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/model.safetensors").symlink_to(folder / "weights.safetensors")
    with pytest.raises(diecast.ExportError, match="part of the"), exporting_from("hf", folder):
        pass
    (folder / "weights.safetensors").chmod(0o600)
    with exporting_from("hf", tmp_path / "new"):
        diecast.export(net(), X, path="new")
    assert {mode(file) for file in (tmp_path / "new").iterdir()} == {0o600}


def test_modes_are_the_sources_and_then_the_earlier_outputs(folder, tmp_path):
    modes = {"weights.safetensors": 0o640, "model.mlir": 0o600, "policy.yaml": 0o666}
    for name, value in modes.items():
        (folder / name).chmod(value)
    diecast.export(net(), X, path=folder)
    assert {file.name: mode(file) for file in folder.iterdir()} == modes

    command("compile", "m", "-o", "compiled")
    assert {mode(file) for file in (tmp_path / "compiled").iterdir()} == {0o600}
    for expected in (0o640, 0o664):
        command("run", "compiled", "--weights", "m", *RUN)
        assert mode(tmp_path / "out.safetensors") == expected
        (tmp_path / "out.safetensors").chmod(0o664)


def test_an_artifact_runs_only_beside_the_ir_that_it_knows(folder, tmp_path):
    ir, schedule = folder / "model.mlir", folder / "schedule.json"
    line = ["run", "m", "--weights", "m", *RUN]
    command("compile", "m", "-o", "compiled")
    shutil.copytree("compiled", folder, dirs_exist_ok=True)
    models = [net(activation) for activation in (nn.ReLU, nn.Tanh)]
    diecast.export(models[0], X, path=folder)
    make_newer(ir, than=schedule)
    command(*line)
    torch.testing.assert_close(read_outputs(tmp_path / "out.safetensors")[0], models[0](X))

    diecast.export(models[1], X, path=folder)
    make_newer(schedule, than=ir)
    assert "compile the model again" in command(*line, status=1).stderr
    command("compile", "m", "-o", "m")
    command(*line)
    torch.testing.assert_close(read_outputs(tmp_path / "out.safetensors")[0], models[1](X))

    document = json.loads(schedule.read_text())
    del document["checksums"]["model"]
    schedule.write_text(json.dumps(document))
    make_newer(schedule, than=ir)
    command(*line)
    make_newer(ir, than=schedule)
    assert "is older than" in command(*line, status=1).stderr


def test_an_artifact_of_0_1_0_survives_a_copy_and_no_later_export(folder):
    ir, schedule = folder / "model.mlir", folder / "schedule.json"
    line = ["run", "m", "--weights", "m", *RUN]
    command("compile", "m", "-o", "m")
    document = json.loads(schedule.read_text())
    del document["checksums"]["model"]
    schedule.write_text(json.dumps(document | {"version": 3}))
    make_newer(schedule, than=ir)
    assert "is not compiled from" in command(*line, status=1).stderr

    ir.write_text("// Exported from PyTorch by Diecast.\n" + ir.read_text().partition("\n")[2])
    os.utime(schedule, (0, 100))
    os.utime(ir, (0, 100.5))
    command(*line)
    make_newer(ir, than=schedule)
    assert "is older than" in command(*line, status=1).stderr

    # A slow copy wrote the schedule, then the weights for ten seconds, and then the IR.
    weights = folder / "weights.safetensors"
    os.utime(schedule, (0, weights.stat().st_mtime - 0.9))
    make_newer(weights, than=weights)
    os.utime(ir, (0, weights.stat().st_mtime + 0.01))
    command(*line)


_HOLD = """
import pathlib, sys
from diecast._temporary import temporary_folder
with temporary_folder(pathlib.Path(sys.argv[1]) if sys.argv[1:] else None) as folder:
    (folder / "weights.safetensors").touch()
    print(folder, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("by", ["compile", "export", "command"])
def test_the_next_run_removes_what_a_killed_one_left(folder, tmp_path, monkeypatch, by):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", None)
    run = {
        "compile": lambda: diecast.compile(net(), X),
        "export": lambda: diecast.export(net(), X, path=folder),
        "command": lambda: command("explain", "m", "-o", "m/report"),
    }[by]
    line = [sys.executable, "-c", _HOLD, *([] if by == "compile" else [folder])]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        held = tmp_path / other.stdout.readline().strip()
        run()
        assert (held / "weights.safetensors").exists()
        assert mode(held) == 0o700
        other.kill()
    run()
    assert not [*tmp_path.rglob("*.partial")]
