"""What release 0.1.0 wrote still opens, and gives what it gave then."""

import os
import shutil
import tarfile

import pytest
import torch
from safetensors.torch import load_file

from diecast.transfer import Files, Manifest, Receiver
from driver import ROOT, command, read_outputs
from reference import relative_error

SAMPLES = ROOT / "test/Inputs/release-0.1.0"
EXPORT, CONVERTED = SAMPLES / "export", SAMPLES / "converted"
INPUTS = SAMPLES / "inputs.safetensors"
SHARD = "model-00001-of-00001.safetensors"


def assert_same_tensors(found, expected):
    torch.testing.assert_close(load_file(found), load_file(expected), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("version", "weights", "outputs"),
    [(2, EXPORT, ["0"]), (2, CONVERTED, ["0"]), (3, EXPORT, ["0", "1"])],
)
def test_a_gpu_artifact_gives_the_same_bits(version, weights, outputs, tmp_path):
    with tarfile.open(SAMPLES / f"artifact-version{version}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    assert f'"version": {version},' in (tmp_path / "schedule.json").read_text()
    found = tmp_path / ("found{rank}" if len(outputs) > 1 else "found0")
    files = ["--weights", weights, "--inputs", INPUTS, "--outputs", found]
    command("run", tmp_path, *files, "--simulate")
    for rank in outputs:
        assert_same_tensors(tmp_path / f"found{rank}", tmp_path / f"outputs{rank}.safetensors")


def test_an_export_compiles(tmp_path):
    command("run", EXPORT, "--weights", EXPORT, "--inputs", INPUTS, "--outputs", tmp_path / "out")
    weights, ids = load_file(EXPORT / "weights.safetensors"), load_file(INPUTS)["ids"]
    y = (weights["embed.weight"][ids] @ weights["fc.weight"].T + weights["fc.bias"]).relu()
    torch.testing.assert_close(read_outputs(tmp_path / "out"), [y.square().mean(), y])


def test_converting_again_replaces_a_conversion_with_the_same_tensors(tmp_path):
    folder = shutil.copytree(CONVERTED, tmp_path / "converted")
    # It has no checksums, so times tell that nothing was edited, and a checkout changes those.
    for file in folder.iterdir():
        os.utime(file, (0, 100))
    command("convert", EXPORT, "--policy", SAMPLES / "fp8.yaml", "--weights", EXPORT, "-o", folder)
    assert "diecast_checksums" in (folder / "model.safetensors.index.json").read_text()
    assert_same_tensors(folder / SHARD, CONVERTED / SHARD)


def test_a_receiver_reads_a_transfer_folder(tmp_path):
    folder = shutil.copytree(SAMPLES / "transfer", tmp_path / "transfer")
    manifest = Manifest.load(SAMPLES / "manifest.json")
    receiver = Receiver(manifest, Files(folder), senders=2, timeout=5)
    assert receiver.receive() == 7
    original, encoded = load_file(EXPORT / "weights.safetensors"), load_file(CONVERTED / SHARD)
    found = {name: torch.zeros_like(tensor) for name, tensor in original.items()}
    receiver.fill(found)
    expected = {
        "embed.weight": original["embed.weight"].bfloat16().float(),
        "fc.weight": encoded["fc.weight"].float() * encoded["fc.weight_scale"],
        "fc.bias": original["fc.bias"].bfloat16().float(),
    }
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert relative_error(found["fc.weight"], original["fc.weight"]) < 0.05
