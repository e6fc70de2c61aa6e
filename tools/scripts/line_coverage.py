"""Reads which lines of the passes and verifiers ran, in a build with DIECAST_COVERAGE."""

import bisect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from tidy import read_output

FOLDERS = ["lib/Dialect", "lib/Conversion"]
PROGRAMS = ["bin/diecast-opt", "bin/diecast", "lib/DiecastPlugin.so"]
LEAST_PERCENT = 85
REPORTS_OR_DECLINES = re.compile(
    r"""\b(emit\w*(Error|Warning|Remark) | addWarning | remark::\w+ | setUnfused | createStringError
         | notifyMatchFailure | failure | signalPassFailure | WalkResult::interrupt)\(
      | \breturn\ (std::nullopt | nullptr | false | \{\});""",
    re.VERBOSE,
)


def find_unrun_reports(file: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """Yields the lines that report or decline in a part which never ran.

    A segment of llvm-cov's has a line, a column, a count, and whether that count means anything.
    It reaches to the next one, so an arm of `?:` is told apart from the rest of its line.
    """
    segments = file["segments"]
    starts = [(line, column) for line, column, *_ in segments]
    # Columns count bytes.
    lines = Path(file["filename"]).read_text("latin-1").split("\n")
    for number, line in enumerate(lines, start=1):
        for match in REPORTS_OR_DECLINES.finditer(line.partition("//")[0]):
            index = bisect.bisect(starts, (number, match.start() + 1)) - 1
            if index >= 0 and segments[index][3] and not segments[index][2]:
                yield number, line.strip()
                break


def judge_coverage(root: Path, build: Path, profiles: Path, out: TextIO) -> list[bool]:
    """Returns whether enough lines ran, and whether all ran that report or decline."""
    merged = profiles / "all.profdata"
    read_output("llvm-profdata-22", "merge", "-o", merged, *profiles.glob("*.profraw"))
    options = ["--skip-functions", "--skip-expansions", f"--instr-profile={merged}"]
    options += [f"--object={build / program}" for program in PROGRAMS]
    sources = [root / folder for folder in FOLDERS]
    export = read_output("llvm-cov-22", "export", *options, "--sources", *sources)
    (data,) = json.loads(export)["data"]
    files = {Path(file["filename"]): file for file in data["files"]}

    uncounted = {file for folder in sources for file in folder.rglob("*.cpp")} - files.keys()
    for path in sorted(uncounted):
        print(f"{path.relative_to(root)}: no program counts this file's lines", file=out)
    unrun = [(path, *line) for path, file in files.items() for line in find_unrun_reports(file)]
    for path, number, text in unrun:
        print(f"{path.relative_to(root)}:{number}: never ran: {text}", file=out)
    print(f"{len(unrun)} lines that report or decline never ran", file=out)

    lines = data["totals"]["lines"]
    share = f"{lines['covered']} of {lines['count']} lines, {lines['percent']:.1f}%"
    print(f"lit ran {share}, of {' and '.join(FOLDERS)}; {LEAST_PERCENT}% must run", file=out)
    return [lines["percent"] >= LEAST_PERCENT and not uncounted, not unrun]
