"""The kit's steps, in the order in which they run: times first."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

GROUPS = ("times", "slow-times", "checks")
SUITES = [
    f"gemms-{compute}-{axes}" for compute in ("bf16", "fp16", "fp32") for axes in ("nk", "kn")
]
_GATHERS = ("direct", "staged", "collective")

Command = list[str | Path]


@dataclass(frozen=True)
class Setting:
    """What the steps of one run share."""

    kit: Path = Path()
    artifacts: Path = Path()
    """Where the target's artifacts are unpacked."""
    results: Path = Path()
    gpus: int = 1
    simulates: bool = False
    is_quick: bool = False
    is_small: bool = False
    """Whether the timed models have their small forms."""

    def call_program(self, *words: str | Path) -> Command:
        return [self.kit / "bin/diecast-gpu-kit", *words, *["--simulate"] * self.simulates]

    def name_form(self, model: str) -> str:
        return f"{model}-small" if self.is_small else model


@dataclass(frozen=True)
class Step:
    name: str
    group: str
    seconds: int
    """Its time limit on a GPU."""
    artifacts: Sequence[str]
    command: Callable[[], Command]
    find_obstacle: Callable[[], str | None] = lambda: None
    """Gives what this machine lacks for it."""
    uses_toolkit: bool = False

    def matches(self, pattern: str) -> bool:
        return pattern == self.group or fnmatchcase(self.name, pattern)


def find_toolkit() -> Path:
    return Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")


def _lacks_tool(setting: Setting, tool: str) -> str | None:
    if setting.simulates:
        return f"{tool} is for a real GPU"
    return None if shutil.which(tool) else f"{tool} is not on the PATH; set CUDA_HOME"


def _lacks_packages(*packages: str) -> str | None:
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    if missing or sys.version_info[:2] < (3, 11):
        return f"it needs Python 3.11 with {', '.join(packages)}; name one in PYTHON"
    return None


def _lacks_processes(setting: Setting) -> str | None:
    if setting.gpus < 2:
        return "there is one GPU"
    if not shutil.which("mpirun") or "Open MPI" not in subprocess.getoutput("mpirun --version"):
        return "Open MPI's mpirun is not on the PATH"
    return None


def _python(setting: Setting, name: str, group: str, seconds: int, *models: str) -> Step:
    command: Command = [sys.executable, "-m", "gpu_kit.pytorch", name]
    command += [setting.artifacts, setting.results / f"{name}.jsonl"]
    command += [*["--simulate"] * setting.simulates, *["--small"] * setting.is_small]
    packages = ["torch", "numpy", *(["transformers"] if {"llama", "trainee"} & {*models} else [])]
    artifacts = [*map(setting.name_form, models)]
    return Step(
        name, group, seconds, artifacts, lambda: command, lambda: _lacks_packages(*packages)
    )


def _time_chains(setting: Setting) -> Iterator[Step]:
    library = setting.artifacts / "baseline.so"
    chains = {name: setting.name_form(name) for name in ("time-nk", "time-kn")}
    build: Command = ["nvcc", "-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
    build += [setting.kit / "src/Baseline.cu", "-lcublas", "-o", library]
    yield Step(
        "time-baselines",
        "times",
        90,
        [chains["time-nk"]],
        lambda: build,
        lambda: _lacks_tool(setting, "nvcc"),
    )

    def time_chain(name: str) -> Step:
        options = [f"--benchmark_out={setting.results / name}.json"]
        options += [f"--benchmark_min_time={1e-6 if setting.simulates else 0.2:f}"]
        options += ["--benchmark_filter=/(1|64)/"] * setting.simulates

        def command() -> Command:
            baseline = [library] if library.exists() else []
            return setting.call_program(
                "time", setting.artifacts / chains[name], *baseline, *options
            )

        return Step(name, "times", 90, [chains[name]], command, uses_toolkit=True)

    yield from map(time_chain, chains)


def _check(setting: Setting, artifact: str, suffix: str = "", *options: str) -> Step:
    folder = setting.artifacts / artifact
    words: Command = ["gemms", folder, f"{folder}.layers"]
    if artifact.startswith("model-"):
        logits = (f"artifacts/{name}.safetensors" for name in ("model-fp32", artifact))
        words = ["model", folder, *(setting.kit / name for name in logits)]
    command = setting.call_program(*words, *options)
    return Step(artifact + suffix, "checks", 60, [artifact], lambda: command)


def _check_gemms(setting: Setting, artifact: str) -> Iterator[Step]:
    yield _check(setting, artifact)
    for gather in _GATHERS:
        yield _check(setting, artifact, f"-{gather}", "--ranks=3", f"--gather={gather}")


def _launch(step: Step, launcher: Command, seconds: int, lacks: Callable[[], str | None]) -> Step:
    def command() -> Command:
        return [*launcher, *step.command()]

    return Step(step.name, step.group, seconds, step.artifacts, command, lacks, uses_toolkit=True)


def _check_processes(setting: Setting, artifact: str) -> Iterator[Step]:
    mpirun: Command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(setting.gpus)]
    for gather in _GATHERS:
        step = _check(setting, artifact, f"-mpi-{gather}", f"--gather={gather}")
        yield _launch(step, mpirun, 60, lambda: _lacks_processes(setting))


def _sanitize(setting: Setting) -> Iterator[Step]:
    for tool in ("memcheck", "synccheck", "racecheck"):
        step = _check(setting, "gemms-quick", f"-{tool}", "--ranks=2", "--gather=direct")
        launcher: Command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        yield _launch(step, launcher, 90, lambda: _lacks_tool(setting, "compute-sanitizer"))


def list_steps(setting: Setting) -> Iterator[Step]:
    yield _python(setting, "generate", "times", 200, "llama")
    yield _python(setting, "attention", "times", 60, "prompt-attention", "token-attention")
    yield _python(setting, "mlp", "times", 120, "mlp")
    yield _python(setting, "experts", "times", 120, "experts")
    yield _python(setting, "ops", "times", 60, "ops")
    yield from _time_chains(setting)
    yield _python(setting, "generate-compiled", "slow-times", 330, "llama")
    yield _python(setting, "train", "slow-times", 200, "trainee")

    yield _python(setting, "streams", "checks", 60, "mlp")
    yield _python(setting, "weights", "checks", 90, "mlp")
    yield _python(setting, "masters", "checks", 90, "trainee")
    yield from _check_gemms(setting, "gemms-quick")
    yield from _check_gemms(setting, "merged-quick")
    yield from _check_processes(setting, "gemms-quick")
    if setting.is_quick:
        return
    for suite in ("merged-all", *SUITES):
        yield from _check_gemms(setting, suite)
    for model in ("model-fp32", "model-bf16"):
        yield _check(setting, model)
        yield _check(setting, model, "-ranks", "--ranks=4")
    yield from _check_processes(setting, "model-bf16")
    yield from _sanitize(setting)


def select(steps: Sequence[Step], patterns: Sequence[str]) -> list[Step]:
    """The steps that any pattern names, or all of them. Exits if a pattern names none."""
    for pattern in patterns:
        if not any(step.matches(pattern) for step in steps):
            names = " ".join(step.name for step in steps)
            sys.exit(f"gpu-kit: found no step '{pattern}'; there are: {names}")
    return [step for step in steps if not patterns or any(map(step.matches, patterns))]
