"""Runs clang-tidy on the files that have changed since they were last clean."""

import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

CLANG_TIDY = "clang-tidy-22"
BATCH_SIZE = 40
USING_DECLARATION = re.compile(r"^\s*using (?!namespace|enum)[\w:]+::\w+[;,]", re.MULTILINE)
# Files that open different namespaces of ours would find their names ambiguous.
USING_DIRECTIVE = re.compile(r"^using namespace diecast::(\w+);", re.MULTILINE)
# A type, function or constant that starts in the first column, and so may be its file's own.
DEFINITION = re.compile(
    r"^(?:(?:struct|class|enum|enum class|using) (\w+) [{:=]"
    r"|(?=[\w:])(?!namespace|using)[\w:<>,&* ]*?(?<![\w:])([a-z]\w*)(?:\(|\[| =))",
    re.MULTILINE,
)


@functools.cache
def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "absent"


def read_output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_commands(build: Path) -> dict[Path, list[str]]:
    """Returns each source's compile commands; some are compiled more than once."""
    commands = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        commands[Path(entry["file"])].append(entry["command"])
    return commands


def read_includes(build: Path) -> dict[Path, set[Path]]:
    """Returns the files that the last build read for each source, itself included."""
    includes: dict[Path, set[Path]] = defaultdict(set)
    for record in read_output("ninja", "-C", build, "-t", "deps").split("\n\n"):
        files = [build / line.strip() for line in record.splitlines() if line.startswith(" ")]
        for file in files:
            if file.suffix in (".c", ".cpp"):
                includes[file].update(files)
    return includes


def deal(sources: list[Path]) -> list[list[Path]]:
    """Makes few batches, in none of which two files seem to define the same name."""
    batches: list[tuple[list[Path], set[str]]] = []
    for source in sources:
        names = {"".join(groups) for groups in DEFINITION.findall(source.read_text())}
        for batch, taken in batches:
            if len(batch) < BATCH_SIZE and not names & taken:
                batch.append(source)
                taken.update(names)
                break
        else:
            batches.append(([source], names))
    return [batch for batch, _ in batches]


class Tidy:
    """Remembers clean results by content, so that other checkouts share them."""

    def __init__(self, root: Path, build: Path, out: TextIO, launcher: Sequence[str] = ()) -> None:
        self.root = root
        self.out = out
        self.launcher = launcher
        self.build = build
        self.commands = read_commands(build)
        self.includes = read_includes(build)
        self.version = read_output(CLANG_TIDY, "--version")
        self.cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.cache /= "diecast/clang-tidy"

    def find_mark(self, source: Path) -> Path | None:
        """Returns the file whose presence says that the source is clean as it stands."""
        if source not in self.includes:
            return None
        files = {Path(__file__), *self.includes[source]}
        folders = {folder for file in files for folder in file.parents}
        files |= {each / ".clang-tidy" for each in folders if each.is_relative_to(self.root)}
        lines = [self.version, *self.commands[source]]
        lines += [f"{file} {hash_file(file)}" for file in files if hash_file(file) != "absent"]
        portable = sorted(
            line.replace(str(self.build), "BUILD").replace(str(self.root), "ROOT") for line in lines
        )
        return self.cache / hashlib.sha256("\n".join(portable).encode()).hexdigest()

    def run(self, source: Path, *options: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self.launcher, CLANG_TIDY, "--quiet", "-p", self.build, *options, source],
            check=False,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def check(self, source: Path, mark: Path | None, *options: str) -> bool:
        result = self.run(source, *options)
        if result.returncode != 0:
            print(f"{source}:\n{result.stdout}", file=self.out, flush=True)
        elif mark:
            mark.touch()
        return result.returncode == 0

    def find_suspects(self, sources: list[Path]) -> set[Path]:
        """Checks the files as one, and returns those with a finding, or all if a header has one.

        Their joined text stands in for the first, and so gets its flags and configuration.
        """
        texts = [source.read_bytes() + b"\n" for source in sources]
        with tempfile.TemporaryDirectory() as scratch:
            joined, overlay = Path(scratch, "joined"), Path(scratch, "overlay")
            joined.write_bytes(b"".join(texts))
            entry = {"type": "file", "name": str(sources[0]), "external-contents": str(joined)}
            files = {"version": 0, "use-external-names": False, "roots": [entry]}
            overlay.write_text(json.dumps(files))
            result = self.run(sources[0], f"--vfsoverlay={overlay}")
        if result.returncode == 0:
            return set()
        ends = list(itertools.accumulate(text.count(b"\n") for text in texts))
        lines = re.findall(rf"^{re.escape(str(sources[0]))}:(\d+):\d+: error", result.stdout, re.M)
        return {sources[bisect.bisect_left(ends[:-1], int(line))] for line in lines} or set(sources)

    def check_declarations(self, source: Path, mark: Path | None) -> bool:
        """In a batch, a use in another file hides that a using-declaration is unused."""
        if USING_DECLARATION.search(source.read_text()):
            return self.check(source, mark, "--checks=-*,misc-unused-using-decls")
        if mark:
            mark.touch()
        return True

    def check_batch(self, sources: list[Path], marks: Mapping[Path, Path | None]) -> bool:
        """Splits a batch that has a finding, or two local names that clash."""
        if len(sources) == 1:
            return self.check(sources[0], marks[sources[0]])
        suspects = self.find_suspects(sources)
        if not suspects:
            results = [self.check_declarations(source, marks[source]) for source in sources]
            return all(results)
        if len(suspects) == len(sources):
            suspects = set(sources[::2])
        parts = sorted(suspects), [source for source in sources if source not in suspects]
        results = [self.check_batch(part, marks) for part in parts]
        return all(results)

    def form_batches(self, sources: Iterable[Path]) -> list[list[Path]]:
        """Walking the headers takes most of a run, so files with the same settings share one."""
        alike = defaultdict(list)
        for source in sources:
            flags = [re.sub(r" -[oc] \S+", "", command) for command in self.commands[source]]
            settings = [each for each in source.parents if (each / ".clang-tidy").exists()]
            opened = frozenset(USING_DIRECTIVE.findall(source.read_text()))
            alike[source.suffix, opened, *settings, *flags].append(source)
        batches = [batch for group in alike.values() for batch in deal(group)]
        return sorted(batches, key=len, reverse=True)

    def check_all(self, files: Iterable[Path]) -> bool:
        """Checks those of the files that the build compiles, and the headers they include."""
        marks = {file: self.find_mark(file) for file in files if file in self.commands}
        changed = {file: mark for file, mark in marks.items() if not (mark and mark.exists())}
        print(f"{len(changed)} of {len(marks)} files to check", file=self.out, flush=True)
        self.cache.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(int(os.environ["CMAKE_BUILD_PARALLEL_LEVEL"])) as pool:
            batches = self.form_batches(changed)
            results = list(pool.map(lambda batch: self.check_batch(batch, marks), batches))
        return all(results)
