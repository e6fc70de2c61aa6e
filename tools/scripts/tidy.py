"""Runs clang-tidy on the files that have changed since they were last clean."""

import functools
import hashlib
import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"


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


class Tidy:
    """Remembers clean results by content, so that other checkouts share them."""

    def __init__(self, root: Path, build: Path) -> None:
        self.root = root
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

    def check(self, source: Path, mark: Path | None) -> bool:
        result = subprocess.run(
            [CLANG_TIDY, "--quiet", "-p", self.build, source],
            check=False,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if result.returncode != 0:
            print(f"{source}:\n{result.stdout}", flush=True)
        elif mark:
            mark.touch()
        return result.returncode == 0

    def check_all(self, files: Iterable[Path]) -> bool:
        """Checks those of the files that the build compiles, and the headers they include."""
        marks = {file: self.find_mark(file) for file in files if file in self.commands}
        changed = {file: mark for file, mark in marks.items() if not (mark and mark.exists())}
        print(f"{len(changed)} of {len(marks)} files to check", flush=True)
        self.cache.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(int(os.environ["CMAKE_BUILD_PARALLEL_LEVEL"])) as pool:
            results = list(pool.map(self.check, changed, changed.values()))
        return bool(marks) and all(results)
