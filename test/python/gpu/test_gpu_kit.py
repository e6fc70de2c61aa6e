"""The GPU kit, with the simulator in a GPU's place."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from driver import BIN, ROOT
from simulator import LIBRARY, SHIM_FOLDER

SOURCES = ROOT / "tools" / "diecast-gpu-kit"


def call(*line, status=0, **env):
    env["PYTHON"] = sys.executable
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


def assemble(folder, *options):
    """A quick kit, moved from where it was made."""
    call(sys.executable, SOURCES / "assemble.py", BIN.parent, folder / "made", "--quick", *options)
    return (folder / "made").rename(folder / "moved kit")


def read_archive(archive):
    with tarfile.open(archive) as tar:
        return {Path(file.name).name: tar.extractfile(file).read().decode() for file in tar}


def read_artifact(kit, target, name):
    with tarfile.open(kit / "artifacts" / f"{target}.tar.xz") as tar:
        return tar.extractfile(name).read().decode()


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    targets = ["--target=sm_86", "--target=sm_90a"]
    return assemble(tmp_path_factory.mktemp("kit"), *targets, "gemms-quick")


@pytest.mark.parametrize("target", ["sm_86", "sm_90a"])
def test_the_checks_pass_and_reach_every_gather_and_tile(kit, target, tmp_path):
    (tmp_path / "notes.txt").write_text("not this run's")
    output = call(kit / "run", "--simulate", target, "--quick", "--results", tmp_path)
    assert "7 passed, 0 failed, 0 skipped" in output
    assert "ok      gemms-quick-mpi-collective" in output
    (archive,) = tmp_path.glob("*.tar.gz")
    files = read_archive(archive)
    assert output == f"{files['summary.txt']}The results are in {archive}\n"
    assert len(files) == 1 + 7

    runs = re.findall(r"ran (\d+) rows (.*)", files["gemms-quick.log"])
    launched = {name for _, counters in runs for name in json.loads(counters)["kernels"]}
    ptx = read_artifact(kit, target, "gemms-quick/kernels.ptx")
    kernels = dict(re.findall(r"\.entry (gemm(\d+)_\w+)", ptx))
    assert len(set(kernels.values())) >= 3
    assert launched >= kernels.keys()
    assert max(int(rows) for rows, _ in runs) > max(map(int, kernels.values()))


def test_it_picks_the_target_of_a_single_gpu(kit, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(LIBRARY)
    gpu = {"LD_LIBRARY_PATH": tmp_path, "DIECAST_SIM_CAPABILITY": 86}
    output = call(kit / "run", "gemms-quick", "--quick", "*-mpi-*", "--results", tmp_path, **gpu)
    assert output.startswith("sm_86 on simulated sm_86")
    assert "1 passed, 0 failed, 3 skipped" in output


def test_a_wrong_kernel_fails_it(kit, tmp_path):
    # Reads fp16 operands as bf16, which breaks no rule of the machine.
    plant = {"PLANT_FROM": r"\.f32\.f16\.f16\.f32", "PLANT_TO": ".f32.bf16.bf16.f32"}
    line = [kit / "run", "--simulate", "sm_86", "--quick", "--results", tmp_path]
    output = call(*line, "gemms-quick", "*direct", status=1, LD_LIBRARY_PATH=SHIM_FOLDER, **plant)
    assert "0 passed, 3 failed" in output
    assert set(re.findall(r"(\w+), \d+ rows, rank \d: \d+ values are wrong", output)) == {
        "fp8_e5m2_tensor_fp16_kn_37x77"
    }


@pytest.fixture
def hanging(kit, tmp_path):
    """A run in which each step under mpirun hangs, but for one. It leaves a deaf child behind."""
    mpirun = tmp_path / "mpirun"
    mpirun.write_text(f"""#!/bin/sh
case $* in *--version*) exec echo Open MPI ;; *collective*) exit ;; esac
echo '> a figure'
(trap '' TERM; exec sleep 600) &
echo $! > {tmp_path}/child.partial && mv {tmp_path}/child.partial {tmp_path}/child
wait
""")
    mpirun.chmod(0o755)
    line = [kit / "run", "--simulate=sm_86", "--quick", "--results", tmp_path / "results"]
    line += ["--archive", tmp_path / "all.tar.gz", "*-mpi-direct", "*-mpi-collective"]
    yield line, {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    child = Path("/proc", (tmp_path / "child").read_text().strip(), "cmdline")
    wait_until(lambda: not child.exists() or not child.read_bytes())


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("waited in vain")


def test_a_step_that_hangs_costs_only_its_own_time(hanging, tmp_path):
    call(*hanging[0], "--limit=2", status=1, **hanging[1])
    summary = read_archive(tmp_path / "all.tar.gz")["summary.txt"]
    assert re.search(
        r"FAILED .*-direct: stopped after 2 s.*\n +a figure\nok .*-collective", summary
    )


def test_the_budget_ends_a_run_and_names_what_is_left(hanging):
    output = call(*hanging[0], "--budget=3", status=1, **hanging[1])
    assert "1 not run: gemms-quick-mpi-collective\n0 passed, 1 failed" in output


def test_a_run_that_is_cut_short_has_its_archive(hanging, tmp_path):
    with subprocess.Popen(hanging[0], env={**os.environ, **hanging[1]}) as process:
        wait_until(lambda: (tmp_path / "child").exists() and (tmp_path / "all.tar.gz").exists())
        process.send_signal(signal.SIGTERM)
    files = read_archive(tmp_path / "all.tar.gz")
    assert (process.returncode, files["gemms-quick-mpi-direct.log"]) == (1, "> a figure\n")
    assert "interrupted\n2 not run" in files["summary.txt"]


def test_a_step_that_the_kit_lacks_is_an_error(kit, tmp_path):
    line = [kit / "run", "--simulate=sm_86", "--quick", "--results", tmp_path]
    assert "found no step 'generate'; there are: gemms-quick " in call(*line, "generate", status=1)


def test_it_bundles_what_a_plain_machine_lacks(kit):
    programs = kit / "bin/diecast-gpu-kit", *kit.rglob("libDiecast*.so")
    listing = call("ldd", *programs, LD_LIBRARY_PATH=kit / "lib")
    outside = {name for name, path in re.findall(r"(\S+) => (.*)", listing) if str(kit) not in path}
    assert outside == {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"}


STEPS = ["generate", "attention", "experts", "ops", "time-nk", "streams", "weights", "merged-quick"]


@pytest.fixture(scope="module")
def timing_kit(tmp_path_factory):
    return assemble(tmp_path_factory.mktemp("timing"), "--target=sm_80", *STEPS)


def test_the_small_forms_pass_with_times_first(timing_kit, tmp_path):
    line = [timing_kit / "run", "--simulate=sm_80", "--quick", "--results", tmp_path]
    output = call(*line, *sorted(STEPS))
    assert re.findall(r"^ok +(\S+)", output, re.MULTILINE) == STEPS
    assert re.search(r"^ +64 +[\d.]+ +- +-$", output, re.MULTILINE)
    steps = json.loads(read_artifact(timing_kit, "sm_80", "merged-quick/schedule.json"))[
        "schedule"
    ]["steps"]
    assert sorted(len(step["reads"]) for step in steps if step.get("reads", [])[1:]) == [2, 3]
    records = map(json.loads, (tmp_path / "generate.jsonl").read_text().splitlines())
    decoding = {each["method"]: each for each in records if each["case"] == "decoding after 5"}
    assert [*decoding] == ["diecast", "eager"]
    assert 0 < decoding["diecast"]["error"] <= decoding["diecast"]["limit"] < 0.05


def test_a_time_with_a_wrong_result_fails(timing_kit, tmp_path):
    plant = {"PLANT_FROM": r"\.f32\.bf16\.bf16\.f32", "PLANT_TO": ".f32.f16.f16.f32"}
    line = [timing_kit / "run", "--simulate=sm_80", "--quick", "--results", tmp_path]
    output = call(*line, "attention", "time-nk", status=1, LD_LIBRARY_PATH=SHIM_FOLDER, **plant)
    assert "0 passed, 2 failed" in output
    assert set(re.findall(r"(\S+) +microseconds.*WRONG", output)) == {"diecast"}
    assert "diecast/64: expected an error of at most 0.02" in output
