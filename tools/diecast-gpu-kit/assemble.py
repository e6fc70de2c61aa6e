"""Writes the GPU kit: its runner, its program and libraries, and models compiled ahead."""

import argparse
import itertools
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import suites
from gpu_kit import TARGETS
from gpu_kit.steps import Setting, list_steps, select
from suites import Model

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
COMPUTES = ["fp32", "bf16"]
MOST_BYTES = 48 << 20
# What every Linux has, and what has to match its driver and its nvcc.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def call(*command: str | Path) -> str:
    result = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"gpu-kit: status {result.returncode} from {' '.join(map(str, command))}")
    return result.stdout


def build_transformer(compute: str) -> Model:
    mlir = (ROOT / "docs/examples/transformer.mlir").read_text()
    return Model(mlir, suites.write_fp8_policy(compute, "weight", "embedding"))


def list_models() -> dict[str, Model]:
    """Those that are written as IR, by the name of the artifact. modules.py has the others."""
    models = {
        "gemms-quick": suites.build_quick_suite(),
        "merged-quick": suites.build_quick_merged_suite(),
        "merged-all": suites.build_merged_suite(),
        **{f"gemms-{name}": suite for name, suite in suites.build_full_suites().items()},
        **{f"model-{compute}": build_transformer(compute) for compute in COMPUTES},
    }
    for axis, name in suites.ORIENTATIONS.items():
        models[f"time-{name}"] = suites.build_chain(axis)
        models[f"time-{name}-small"] = suites.build_chain(axis, size=64, weights=2, gemms=3)
    return models


def list_artifacts(patterns: list[str], quick: bool) -> list[str]:
    """What the chosen steps need. A full kit has their small forms too."""
    forms = [True] if quick else [True, False]
    lists = ([*list_steps(Setting(is_quick=quick, is_small=small))] for small in forms)
    return sorted(
        {name for steps in lists for s in select(steps, patterns) for name in s.artifacts}
    )


def compile_model(build: Path, model: Model, artifact: Path, *options: str) -> None:
    artifact.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        mlir, policy = Path(scratch, "model.mlir"), Path(scratch, "policy.json")
        mlir.write_text(model.mlir)
        policy.write_text(model.policy)
        call(build / "bin/diecast", "compile", mlir, f"--policy={policy}", *options, "-o", artifact)
    if model.layers:
        artifact.with_suffix(".layers").write_text(model.layers)


def write_artifacts(
    build: Path, kit: Path, names: list[str], targets: list[str], quick: bool
) -> None:
    """Packs each target's artifacts, since PTX is large and repeats itself."""
    (kit / "artifacts").mkdir()
    # Cubins spare a GPU machine the time to compile, which for few kernels is short.
    options = ["--ptx-only"] if quick else []
    models = list_models()
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        exported = {}
        for name in (name for name in names if name not in models):
            # This imports PyTorch, which a kit of other steps does without.
            from modules import prepare

            print(f"exporting {name}", flush=True)
            exported[name] = prepare(name, Path(scratch, "exports", name))

        def write(job: tuple[str, str]) -> None:
            target, name = job
            print(f"compiling {name} for {target}", flush=True)
            folder = Path(scratch, target, name)
            if name in exported:
                exported[name].compile(folder, target, *options)
            else:
                compile_model(build, models[name], folder, f"--target={target}", *options)

        def pack(target: str) -> None:
            if quick:
                Path(scratch, target, "quick").touch()
            with tarfile.open(kit / f"artifacts/{target}.tar.xz", "w:xz", preset=2) as tar:
                for path in sorted(Path(scratch, target).iterdir()):
                    tar.add(path, path.name)

        list(pool.map(write, itertools.product(targets, names)))
        list(pool.map(pack, targets))


def record_logits(build: Path, kit: Path) -> None:
    for compute in COMPUTES:
        with tempfile.TemporaryDirectory() as scratch:
            artifact = Path(scratch, "artifact")
            compile_model(build, build_transformer(compute), artifact)
            logits = kit / f"artifacts/model-{compute}.safetensors"
            call(build / "bin/diecast-gpu-kit", "record", artifact, logits)


def copy_programs(build: Path, kit: Path) -> None:
    program = build / "bin/diecast-gpu-kit"
    runtime = build / "lib/libDiecastRuntimeC.so"
    needed = re.findall(r"(\S+) => (/.*) \(0x", call("ldd", program, runtime))
    files = {
        "run": HERE / "run",
        "README.md": ROOT / "docs/gpu-kit.md",
        "LICENSE": ROOT / "LICENSE",
        "bin/diecast-gpu-kit": program,
        "lib/libDiecastRuntimeC.so": runtime,
        "lib/libDiecastSimulator.so": build / "lib/libDiecastSimulator.so",
        **{f"lib/{name}": Path(path) for name, path in needed if not SYSTEM_LIBRARIES.match(name)},
        **{f"src/{name}": HERE / name for name in ("Baseline.cu", "Baseline.h")},
    }
    # Running a saved module needs no exporter.
    unneeded = shutil.ignore_patterns("__pycache__", "exporter", "native")
    for package in (HERE / "gpu_kit", ROOT / "python/diecast"):
        shutil.copytree(package, kit / "python" / package.name, ignore=unneeded)
    for name, source in files.items():
        (kit / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, kit / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the CMake folder")
    parser.add_argument("kit", type=Path, help="a new folder, or an earlier kit to replace")
    parser.add_argument("--quick", action="store_true", help="hold only what `run --quick` needs")
    parser.add_argument("--target", action="append", choices=TARGETS.values(), help="default: all")
    parser.add_argument("steps", nargs="*", help="hold only what these steps need, as for `run`")
    arguments = parser.parse_intermixed_args()
    build, destination = arguments.build.resolve(), arguments.kit.resolve()
    if destination.exists() and not (destination / "src/Baseline.cu").exists():
        sys.exit(f"gpu-kit: expected {destination} to be new or a kit; choose another folder")

    os.environ["DIECAST_BUILD_DIR"] = str(build)
    names = list_artifacts(arguments.steps, arguments.quick)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        kit = Path(scratch, "kit")
        kit.mkdir()
        copy_programs(build, kit)
        write_artifacts(build, kit, names, arguments.target or [*TARGETS.values()], arguments.quick)
        if any(name.startswith("model-") for name in names):
            record_logits(build, kit)
        size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
        if size >= MOST_BYTES:
            sys.exit(
                f"gpu-kit: expected under {MOST_BYTES} bytes, found {size}; name fewer targets"
            )
        shutil.rmtree(destination, ignore_errors=True)
        kit.rename(destination)
    print(f"Wrote {size / 2**20:.1f} MiB. Copy {destination} to a GPU machine, and run its ./run")


if __name__ == "__main__":
    main()
