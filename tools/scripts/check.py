"""Runs the build, the linters and the tests for tools/dev, and counts the results."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from tidy import Tidy

ROOT = Path(__file__).resolve().parents[2]
CPP_FOLDERS = ["include", "lib", "kernels", "tools", "test", "docs"]
PTX_SOURCE = "lib/Runtime/Weights/Kernels.cpp"
PTX_FLAGS = ["--target=nvptx64-nvidia-cuda", "-march=sm_80", "-nogpulib", "-std=c++20"]
PTX_FLAGS += ["-ffreestanding", "-nostdlibinc", f"-I{ROOT}/include", f"-I{ROOT}/lib/Runtime"]
SCRIPTS = ["tools/dev", "tools/diecast-gpu-kit/run", "test/python/support/two_hosts.sh", ".ci/run"]
TYPED = ["python", "benchmarks", "tools", "docs", "setup.py"]

Results = Counter[str]
Stages = dict[str, Callable[[], Results]]


def find_files(folders: list[str], *suffixes: str) -> list[Path]:
    files = (file for folder in folders for file in (ROOT / folder).rglob("*"))
    return sorted(file for file in files if file.suffix in suffixes)


def judge(passed: bool) -> Results:
    return Counter(["passed" if passed else "failed"])


def run(*command: str | Path) -> Results:
    return judge(subprocess.run(command, check=False, cwd=ROOT).returncode == 0)


def run_ahead(*command: str | Path) -> Callable[[], Results]:
    """Starts a command that uses one core now, and gives the stage that reports on it."""
    job = ThreadPoolExecutor().submit(
        lambda: subprocess.run(command, check=False, cwd=ROOT, capture_output=True, text=True)
    )

    def report() -> Results:
        print(job.result().stdout + job.result().stderr, end="")
        return judge(job.result().returncode == 0)

    return report


def judge_test(test: ElementTree.Element) -> str:
    if test.find("failure") is not None or test.find("error") is not None:
        return "failed"
    skip = test.find("skipped")
    if skip is None:
        return "passed"
    name, reason = f"{test.get('classname')}.{test.get('name')}", skip.get("message", "")
    if "download" in reason or "no GPU" in reason:
        print(f"skipped {name}: {reason}")
        return "skipped"
    print(f"{name} was skipped ({reason}), which only a failed download or no GPU excuses")
    return "failed"


def run_tests(*command: str | Path, report_flag: str) -> Results:
    """Runs a test runner, and counts the tests in the JUnit report that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        status = run(*command, f"{report_flag}={report}")
        tests = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        results = Counter(judge_test(test) for test in tests)
    # A runner that crashed or found nothing has no failing test to show for it.
    if not results["failed"] and (status["failed"] or not results["passed"]):
        results["failed"] = 1
    return results


def list_stages(command: str, build: Path) -> Stages:
    cpp = find_files(CPP_FOLDERS, ".h", ".c", ".cpp", ".cu")
    python = [*TYPED, "test"]
    if command == "format":
        return {
            "clang-format": lambda: run("clang-format-22", "-i", *cpp),
            "ruff imports": lambda: run("ruff", "check", "--select=I", "--fix", *python),
            "ruff format": lambda: run("ruff", "format", *python),
        }
    # clang-tidy reads generated headers, so the build comes first.
    stages: Stages = {
        "build": lambda: run("cmake", "--build", build, "--", "-k0"),
        "clang-format": lambda: run("clang-format-22", "--dry-run", "--Werror", *cpp),
        "clang-tidy": lambda: judge(Tidy(ROOT, build).check_all(cpp)),
        # A custom command compiles this file, so CMake lists no flags for it.
        "PTX tidy": lambda: run("clang-tidy-22", "--quiet", PTX_SOURCE, "--", *PTX_FLAGS),
        "shellcheck": lambda: run("shellcheck", "-ax", *SCRIPTS),
        "ruff check": lambda: run("ruff", "check", *python),
        "ruff format": lambda: run("ruff", "format", "--diff", *python),
        "mypy": run_ahead("mypy", *TYPED),
    }
    if command == "test":
        stages["lit"] = lambda: run_tests(
            "lit-22", "-sv", "--no-progress-bar", build / "test", report_flag="--xunit-xml-output"
        )
        # A file stays with one worker, so that its exports are made once.
        workers = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]
        stages["pytest"] = lambda: run_tests(
            "pytest", "-q", *workers, "test/python", report_flag="--junit-xml"
        )
    return stages


def describe(results: Results) -> str:
    skipped = f", {results['skipped']} skipped" if results["skipped"] else ""
    return f"{results['passed']} passed, {results['failed']} failed{skipped}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["test", "lint", "format"])
    parser.add_argument("build", type=Path)
    arguments = parser.parse_args()
    folders = [arguments.build / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    os.environ["PATH"] = os.pathsep.join(map(str, folders))

    # Tests run side by side, so a thread or rank that spins takes another test's core.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")

    total: Results = Counter()
    summary = []
    for name, stage in list_stages(arguments.command, arguments.build).items():
        print(f"==> {name}", flush=True)
        start = time.monotonic()
        try:
            results = stage()
        except (OSError, subprocess.CalledProcessError, ElementTree.ParseError) as error:
            print(f"cannot run {name}: {error}")
            results = judge(passed=False)
        total += results
        verdict = "FAILED" if results["failed"] else "ok"
        summary.append(f"{name:<14}{verdict:<8}{time.monotonic() - start:5.0f} s")
    print("", *summary, describe(total), sep="\n")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
