"""Writes the GPU kit: its script, its program and libraries, and models compiled ahead."""

import argparse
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
from suites import Model

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]
COMPUTES = ["fp32", "bf16"]
MOST_BYTES = 40 << 20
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


def list_models(quick: bool) -> dict[str, Model]:
    """By the name of the artifact, which tells the script what to do with it."""
    models = {"gemms-quick": suites.build_quick_suite()}
    if not quick:
        models |= {f"gemms-{name}": suite for name, suite in suites.build_full_suites().items()}
        models |= {f"model-{compute}": build_transformer(compute) for compute in COMPUTES}
        for axis, name in suites.ORIENTATIONS.items():
            models[f"time-{name}"] = suites.build_chain(axis)
    return models


def compile_model(build: Path, model: Model, artifact: Path, *options: str) -> None:
    artifact.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        mlir, policy = Path(scratch, "model.mlir"), Path(scratch, "policy.json")
        mlir.write_text(model.mlir)
        policy.write_text(model.policy)
        call(build / "bin/diecast", "compile", mlir, f"--policy={policy}", *options, "-o", artifact)
    if model.layers:
        artifact.with_suffix(".layers").write_text(model.layers)


def write_artifacts(build: Path, kit: Path, targets: list[str], quick: bool) -> None:
    """Packs each target's artifacts, since PTX is large and repeats itself."""
    (kit / "artifacts").mkdir()
    # Cubins spare a GPU machine the time to compile, which for few kernels is short.
    options = ["--ptx-only"] if quick else []

    def write(target: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, model in list_models(quick).items():
                print(f"compiling {name} for {target}", flush=True)
                compile_model(build, model, Path(scratch, name), f"--target={target}", *options)
            with tarfile.open(kit / f"artifacts/{target}.tar.gz", "w:gz", compresslevel=6) as tar:
                for path in sorted(Path(scratch).iterdir()):
                    tar.add(path, path.name)

    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(write, targets))


def record_logits(build: Path, kit: Path) -> None:
    for compute in COMPUTES:
        with tempfile.TemporaryDirectory() as scratch:
            artifact = Path(scratch, "artifact")
            compile_model(build, build_transformer(compute), artifact)
            logits = kit / f"artifacts/model-{compute}.safetensors"
            call(build / "bin/diecast-gpu-kit", "record", artifact, logits)


def copy_programs(build: Path, kit: Path) -> None:
    program = build / "bin/diecast-gpu-kit"
    needed = re.findall(r"(\S+) => (/.*) \(0x", call("ldd", program))
    files = {
        "run": HERE / "run",
        "README.md": ROOT / "docs/gpu-kit.md",
        "LICENSE": ROOT / "LICENSE",
        "bin/diecast-gpu-kit": program,
        "lib/libDiecastSimulator.so": build / "lib/libDiecastSimulator.so",
        **{f"lib/{name}": Path(path) for name, path in needed if not SYSTEM_LIBRARIES.match(name)},
        **{f"src/{name}": HERE / name for name in ("Baseline.cu", "Baseline.h")},
    }
    for name, source in files.items():
        (kit / name).parent.mkdir(exist_ok=True)
        shutil.copy(source, kit / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the CMake folder")
    parser.add_argument("kit", type=Path, help="a new folder, or an earlier kit to replace")
    parser.add_argument("--quick", action="store_true", help="hold only what `run --quick` needs")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    arguments = parser.parse_args()
    build, destination = arguments.build.resolve(), arguments.kit.resolve()
    if destination.exists() and not (destination / "src/Baseline.cu").exists():
        sys.exit(f"gpu-kit: expected {destination} to be new or a kit; choose another folder")

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        kit = Path(scratch, "kit")
        kit.mkdir()
        copy_programs(build, kit)
        write_artifacts(build, kit, arguments.target or TARGETS, arguments.quick)
        if not arguments.quick:
            record_logits(build, kit)
        size = sum(file.stat().st_size for file in kit.rglob("*"))
        if size >= MOST_BYTES:
            sys.exit(f"gpu-kit: expected under {MOST_BYTES} bytes, found {size}")
        shutil.rmtree(destination, ignore_errors=True)
        kit.rename(destination)
    print(f"Wrote {size / 2**20:.1f} MiB. Copy {destination} to a GPU machine, and run its ./run")


if __name__ == "__main__":
    main()
