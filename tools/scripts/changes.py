"""Finds what a checkout has changed, and which C++ sources those changes reach."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

SOURCE_NAME = re.compile(r"[\w/.-]+\.(?:c|cpp|cu)\b")
TIDY_SETTINGS = {".clang-tidy", "tidy.py"}


class Changes:
    """Untracked files, uncommitted changes, and commits that the upstream branch lacks."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.base = self.find_base()
        names = self.git("diff", "--name-only", "--no-renames", "--relative", "-z", self.base)
        names += self.git("ls-files", "--others", "--exclude-standard", "-z")
        self.files = {root / name for name in names.split("\0") if name}

    def git(self, *arguments: str) -> str:
        command = ["git", "-C", str(self.root), *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def find_base(self) -> str:
        """A branch that tracks none is compared with the remote's main one, if there is that."""
        for upstream in ("@{upstream}", "origin/HEAD"):
            try:
                return self.git("merge-base", "HEAD", upstream).strip()
            except subprocess.CalledProcessError:
                continue
        return "HEAD"

    def read_cmake_changes(self) -> tuple[str, str]:
        """Returns the lines of CMake that were removed, and those that were added."""
        options = ["--no-color", "--no-ext-diff", "--no-renames", "--unified=0"]
        options += ["--output-indicator-old=<", "--output-indicator-new=>"]
        diff = self.git("diff", *options, self.base, "--", "*CMakeLists.txt", "*.cmake")
        removed, added = ("\n".join(re.findall(f"^{sign}(.*)", diff, re.M)) for sign in "<>")
        return removed, added

    def select(self, includes: Mapping[Path, set[Path]], build: Path) -> set[Path]:
        """Returns the sources in which the changes could give clang-tidy a new finding.

        `includes` has the files that the compiler read for each source.
        """
        removed, added = self.read_cmake_changes()
        # Any change to CMake's files, but for one to a list of sources, may change flags.
        before, after = (re.sub(r"\s", "", SOURCE_NAME.sub("", text)) for text in (removed, added))
        if before != after or TIDY_SETTINGS & {file.name for file in self.files}:
            return set(includes)
        listed = {Path(name).name for name in SOURCE_NAME.findall(f"{removed}\n{added}")}
        generated = {
            build / "generated" / file.parent.relative_to(self.root / "include")
            for file in self.files
            if file.suffix == ".td" and file.is_relative_to(self.root / "include")
        }
        return {
            source
            for source, files in includes.items()
            if files & self.files
            or source.name in listed
            or (generated and generated & {file.parent for file in files})
        }
