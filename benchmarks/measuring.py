"""What the benchmarks share: programs, the machine's description, a rule, a text and plots."""

import gzip
import json
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"
FP8_RULE = {"kind": ["weight", "embedding"], "storage": "fp8_e4m3:channel", "compute": "bf16"}
IREE_COMPILE = [
    Path(sys.executable).with_name("iree-compile"),
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O2",
    # With AVX2, GPT-2's norms need more than the default.
    "--iree-llvmcpu-stack-allocation-limit=1048576",
]


def run_command(*command: object) -> str:
    """Returns what a command prints, or exits with its error."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}; see docs/performance.md")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def measure_peak(*command: object) -> float:
    """A command's peak resident MiB. GNU time starts it, as a child's peak counts its parent's."""
    with tempfile.NamedTemporaryFile("r") as report:
        run_command("time", "--format=%M", f"--output={report.name}", *command)
        return int(report.read()) / 1024


def measure_reading(bench: Path) -> tuple[float, str]:
    """The best bytes per second from memory, and the kernels' instruction set."""
    flags = ["filter=^read/", "format=json", "repetitions=3", "min_time=0.2"]
    report = json.loads(run_command(bench, *(f"--benchmark_{f}" for f in flags)))
    runs = [run for run in report["benchmarks"] if run["run_type"] == "iteration"]
    return max(run["bytes_per_second"] for run in runs), report["context"]["isa"]


def describe_processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    if "model name" not in facts or "cpu family" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def read_text() -> str:
    """Ambrose Bierce's The Devil's Dictionary (1911, public domain), as one line."""
    file = Path("/usr/share/dictd/devil.dict.dz")
    if not file.exists():
        sys.exit(f"cannot read {file}; tools/dev build installs Debian's dict-devil")
    text = gzip.decompress(file.read_bytes()).decode()
    return " ".join(text[text.index("ABASEMENT, n.") :].split())


def save_plot(figure: Any, file: Path) -> None:
    """Writes a matplotlib figure so that equal figures give equal SVG files."""
    import matplotlib

    with matplotlib.rc_context({"svg.hashsalt": "diecast", "svg.fonttype": "none"}):
        figure.savefig(file, bbox_inches="tight", metadata={"Date": None})
