"""The GPU kit, with the simulator in a GPU's place."""

import json
import os
import re
import runpy
import subprocess
import sys
import tarfile

import pytest

from driver import BIN, ROOT, command
from simulator import LIBRARY, SHIM_FOLDER

SOURCES = ROOT / "tools" / "diecast-gpu-kit"


def call(*line, status=0, **env):
    done = subprocess.run(
        list(map(str, line)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        timeout=600,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """A quick kit, moved from where it was made."""
    folder = tmp_path_factory.mktemp("kit")
    targets = [f"--target={target}" for target in ("sm_80", "sm_86", "sm_90a")]
    call(sys.executable, SOURCES / "assemble.py", BIN.parent, folder / "made", "--quick", *targets)
    return (folder / "made").rename(folder / "moved kit")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_checks_pass_and_reach_every_gather(kit, target, tmp_path):
    output = call(kit / "run", "--simulate", target, "--quick", "--results", tmp_path)
    assert "7 passed, 0 failed, 0 skipped" in output
    assert "ok      gemms-quick in 2 processes collective" in output
    assert (tmp_path / "summary.txt").read_text() == output


def test_it_picks_the_target_of_a_single_card(kit, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(LIBRARY)
    card = {"LD_LIBRARY_PATH": tmp_path, "DIECAST_SIM_CAPABILITY": 86}
    output = call(kit / "run", "--quick", "--results", tmp_path, **card)
    assert output.startswith("sm_86 on simulated sm_86")
    assert "4 passed, 0 failed, 1 skipped" in output


def test_a_wrong_kernel_fails_it(kit, tmp_path):
    # Reads fp16 operands as bf16, which breaks no rule of the machine.
    plant = {"PLANT_FROM": r"\.f32\.f16\.f16\.f32", "PLANT_TO": ".f32.bf16.bf16.f32"}
    line = [kit / "run", "--simulate", "sm_80", "--quick", "--results", tmp_path]
    output = call(*line, status=1, LD_LIBRARY_PATH=SHIM_FOLDER, **plant)
    assert "0 passed, 7 failed" in output
    assert set(re.findall(r"(\w+), \d+ rows, rank \d: \d+ values are wrong", output)) == {
        "fp8_e5m2_tensor_fp16_kn_37x77"
    }


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_rows_reach_every_tile(kit, target):
    with tarfile.open(kit / "artifacts" / f"{target}.tar.gz") as tar:
        ptx = tar.extractfile("gemms-quick/kernels.ptx").read().decode()
    tiles = sorted({int(rows) for rows in re.findall(r"\.entry gemm(\d+)_", ptx)})
    listed = re.search(r"rowCounts\[\] = \{(.*)\}", (SOURCES / "GemmCheck.cpp").read_text())
    rows = json.loads(f"[{listed[1]}]")
    assert len(tiles) >= 3
    assert {next((tile for tile in tiles if count <= tile), None) for count in rows} == {
        *tiles,
        None,
    }


def test_it_bundles_what_a_plain_machine_lacks(kit):
    listing = call("ldd", kit / "bin" / "diecast-gpu-kit", LD_LIBRARY_PATH=kit / "lib")
    outside = {name for name, path in re.findall(r"(\S+) => (.*)", listing) if str(kit) not in path}
    assert outside == {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"}


def test_the_benchmark_runs_its_chain(tmp_path):
    suites = runpy.run_path(str(SOURCES / "suites.py"))
    chain = suites["build_chain"](0, size=64, weights=2, gemms=3)
    (tmp_path / "model.mlir").write_text(chain.mlir)
    (tmp_path / "policy.json").write_text(chain.policy)
    options = ["--policy", tmp_path / "policy.json", "--target", "sm_80"]
    command("compile", tmp_path, *options, "-o", tmp_path / "chain")
    brief = ["--benchmark_filter=/16/", "--benchmark_min_time=0.001"]
    output = call(BIN / "diecast-gpu-kit", "time", tmp_path / "chain", "--simulate", *brief)
    assert "linears: 3" in output
    assert re.search(r"^ +16 +[\d.]+ +- +-$", output, re.MULTILINE)
