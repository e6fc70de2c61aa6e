"""Runs the build, the linters and the tests for tools/dev, and counts the results."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

from changes import Changes
from line_coverage import judge_coverage
from tidy import Tidy
from unit_tests import find_marks

ROOT = Path(__file__).resolve().parents[2]
CPP_FOLDERS = ["include", "lib", "kernels", "tools", "test", "docs"]
PTX_SOURCES = [f"lib/Runtime/{part}/Kernels.cpp" for part in ("Training", "Weights")]
PTX_FLAGS = ["--target=nvptx64-nvidia-cuda", "-march=sm_80", "-nogpulib", "-std=c++20"]
PTX_FLAGS += ["-ffreestanding", "-nostdlibinc", f"-I{ROOT}/include", f"-I{ROOT}/lib/Runtime"]
SCRIPTS = ["tools/dev", "tools/diecast-gpu-kit/run", "test/python/support/two_hosts.sh", ".ci/run"]
SCRIPTS += ["tools/wheel/check.sh"]
TYPED = ["python", "benchmarks", "tools", "docs", "setup.py"]
UNIT_SUITE = "^Diecast-Unit :: "

Results = Counter[str]


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[TextIO], Results]
    # It starts once the build is done, beside the other stages, and its output waits for its turn.
    is_early: bool = False


def find_files(folders: list[str], *suffixes: str) -> list[Path]:
    files = (file for folder in folders for file in (ROOT / folder).rglob("*"))
    return sorted(file for file in files if file.suffix in suffixes)


def judge(*verdicts: bool) -> Results:
    return Counter("passed" if verdict else "failed" for verdict in verdicts)


def run(out: TextIO, *command: str | Path) -> Results:
    out.flush()
    done = subprocess.run(command, check=False, cwd=ROOT, stdout=out, stderr=subprocess.STDOUT)
    return judge(done.returncode == 0)


def command_stage(name: str, *command: str | Path) -> Stage:
    return Stage(name, lambda out: run(out, *command))


def judge_test(out: TextIO, test: ElementTree.Element) -> str | None:
    if test.find("failure") is not None or test.find("error") is not None:
        return "failed"
    skip = test.find("skipped")
    if skip is None:
        return "passed"
    name, reason = f"{test.get('classname')}.{test.get('name')}", skip.get("message", "")
    # lit lists the tests that our own filters leave out.
    if reason.startswith("Test not selected"):
        return None
    if "download" in reason or "no GPU" in reason:
        print(f"skipped {name}: {reason}", file=out)
        return "skipped"
    print(f"{name} was skipped ({reason}); only a failed download or no GPU excuses it", file=out)
    return "failed"


def run_tests(out: TextIO, *command: str | Path, report_flag: str) -> Results:
    """Runs a test runner, and counts the tests in the JUnit report that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        status = run(out, *command, f"{report_flag}={report}")
        tests = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        results = Counter(filter(None, (judge_test(out, test) for test in tests)))
    # A runner that crashed or found nothing has no failing test to show for it.
    if not results["failed"] and (status["failed"] or not results["passed"]):
        results["failed"] = 1
    return results


def run_lit(out: TextIO, *arguments: str | Path, launcher: tuple[str, ...] = ()) -> Results:
    command = [*launcher, "lit-22", "-sv", "--no-progress-bar"]
    return run_tests(out, *command, *arguments, report_flag="--xunit-xml-output")


def run_ir_tests(build: Path, out: TextIO, launcher: tuple[str, ...] = ()) -> Results:
    return run_lit(out, build / "test", f"--filter-out={UNIT_SUITE}", launcher=launcher)


def run_unit_tests(build: Path, out: TextIO, *, only_changed: bool) -> Results:
    marks = find_marks(ROOT, build)
    passed = [name for name, mark in marks.items() if only_changed and mark.exists()]
    if passed:
        print(f"unchanged since they passed: {', '.join(passed)}", file=out)
        if len(passed) == len(marks):
            return Counter()
    filters = [f"--filter-out={UNIT_SUITE}[./]*({'|'.join(passed)})/"] if passed else []
    results = run_lit(out, build / "test/unit", *filters)
    for mark in (mark for name, mark in marks.items() if name not in passed):
        mark.parent.mkdir(exist_ok=True)
        if results["failed"]:
            mark.unlink(missing_ok=True)
        else:
            mark.touch()
    return results


def run_pytest(out: TextIO) -> Results:
    # A file stays with one worker, so that its exports are made once.
    workers = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]
    return run_tests(out, "pytest", "-q", *workers, "test/python", report_flag="--junit-xml")


def run_tidy(command: str, build: Path, files: list[Path], out: TextIO) -> Results:
    # Beside pytest it takes the time that tests leave idle, and so makes none of them time out.
    tidy = Tidy(ROOT, build, out, ["nice", "-n19"] if command == "test" else [])
    files = [file for file in files if file in tidy.commands]
    if not files:
        print(f"{build} compiles no source of {ROOT}", file=out)
        return judge(False)
    if command == "check":
        reached = Changes(ROOT).select(tidy.includes, build)
        files = [file for file in files if file in reached or file not in tidy.includes]
    return judge(tidy.check_all(files))


def run_mypy(out: TextIO, *, only_changed: bool) -> Results:
    if only_changed:
        typed = [ROOT / path for path in TYPED]
        if not any(
            file.name == "pyproject.toml"
            or file.match("requirements*.txt")
            or (file.suffix in (".py", ".pyi") and any(map(file.is_relative_to, typed)))
            for file in Changes(ROOT).files
        ):
            print("no typed Python has changed", file=out)
            return Counter()
    return run(out, "mypy", *TYPED)


def measure_coverage(build: Path, out: TextIO) -> Results:
    with tempfile.TemporaryDirectory() as profiles:
        # With %m, each program adds its counts to one file of its own.
        launcher = "env", f"LLVM_PROFILE_FILE={profiles}/%m.profraw"
        results = run_ir_tests(build, out, launcher)
        return results + judge(*judge_coverage(ROOT, build, Path(profiles), out))


def list_stages(command: str, build: Path) -> list[Stage]:
    cpp = find_files(CPP_FOLDERS, ".h", ".c", ".cpp", ".cu")
    python = [*TYPED, "test"]
    if command == "format":
        return [
            command_stage("clang-format", "clang-format-22", "-i", *cpp),
            command_stage("ruff imports", "ruff", "check", "--select=I", "--fix", *python),
            command_stage("ruff format", "ruff", "format", *python),
        ]
    if command == "coverage":
        return [Stage("coverage", partial(measure_coverage, build))]

    only_changed = command == "check"
    stages = [
        # clang-tidy reads generated headers, so the build comes first.
        command_stage("build", "cmake", "--build", build, "--", "-k0"),
        # These take seconds for the whole tree, so `check` gives them all of it too.
        command_stage("clang-format", "clang-format-22", "--dry-run", "--Werror", *cpp),
        # A custom command compiles these files, so CMake lists no flags for them.
        command_stage("PTX tidy", "clang-tidy-22", "--quiet", *PTX_SOURCES, "--", *PTX_FLAGS),
        command_stage("shellcheck", "shellcheck", "-ax", *SCRIPTS),
        command_stage("ruff check", "ruff", "check", *python),
        command_stage("ruff format", "ruff", "format", "--diff", *python),
    ]
    if command != "lint":
        unit_tests = partial(run_unit_tests, build, only_changed=only_changed)
        stages.append(Stage("lit", partial(run_ir_tests, build)))
        stages.append(Stage("unit tests", unit_tests, is_early=True))
    stages.append(Stage("mypy", partial(run_mypy, only_changed=only_changed), is_early=True))
    if command == "test":
        stages.append(Stage("pytest", run_pytest))
    return [*stages, Stage("clang-tidy", partial(run_tidy, command, build, cpp), is_early=True)]


def run_stage(stage: Stage, out: TextIO) -> Results:
    try:
        return stage.run(out)
    except (OSError, subprocess.CalledProcessError, ElementTree.ParseError) as error:
        print(f"cannot run {stage.name}: {error}\n{getattr(error, 'stderr', '')}", file=out)
        return judge(False)


def run_early(stage: Stage) -> tuple[Results, str]:
    with tempfile.TemporaryFile("a+", errors="replace") as out:
        results = run_stage(stage, out)
        out.seek(0)
        return results, out.read()


def describe(results: Results) -> str:
    skipped = f", {results['skipped']} skipped" if results["skipped"] else ""
    return f"{results['passed']} passed, {results['failed']} failed{skipped}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["check", "test", "lint", "coverage", "format"])
    parser.add_argument("build", type=Path)
    arguments = parser.parse_args()
    folders = [arguments.build / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    os.environ["PATH"] = os.pathsep.join(map(str, folders))

    # Tests run side by side, so a thread or rank that spins takes another test's core.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")

    # lit takes filters from these, and would then pass without the tests that they leave out.
    for name in [name for name in os.environ if name.startswith("LIT_")]:
        del os.environ[name]
    # Ctrl-C ends the stages that run in other threads too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    stages = list_stages(arguments.command, arguments.build)
    pool = ThreadPoolExecutor(len(stages))
    early: dict[Stage, Future[tuple[Results, str]]] = {}
    total: Results = Counter()
    summary = []
    for stage in stages:
        print(f"==> {stage.name}", flush=True)
        start = time.monotonic()
        if stage in early:
            results, output = early[stage].result()
            print(output, end="")
        else:
            results = run_stage(stage, sys.stdout)
        total += results
        verdict = "FAILED" if results["failed"] else "ok"
        summary.append(f"{stage.name:<14}{verdict:<8}{time.monotonic() - start:5.0f} s")
        if stage.name == "build":
            if results["failed"] and arguments.command == "check":
                break
            early = {each: pool.submit(run_early, each) for each in stages if each.is_early}
    print("", *summary, describe(total), sep="\n")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
