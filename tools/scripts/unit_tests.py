"""Remembers which programs of unit tests have passed, by the bytes of all that they use."""

import hashlib
import re
from pathlib import Path

from tidy import hash_file, read_output

DATA_FOLDERS = ["test/Inputs", "test/unit", "presets"]
# These reach a test only through its program.
CODE_SUFFIXES = {".h", ".c", ".cpp"}


def list_linked(build: Path) -> list[Path]:
    """Returns the build's programs and shared libraries."""
    targets = read_output("ninja", "-C", build, "-t", "targets", "all")
    names = re.findall(r"^(.*): \w+?_(?:EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY)_", targets, re.M)
    return [build / name for name in names if (build / name).exists()]


def loads_mlir(file: Path) -> bool:
    return "libMLIR" in read_output("ldd", file)


def find_marks(root: Path, build: Path) -> dict[str, Path]:
    """Returns, for each program's name, the file whose presence says that it passed as it stands.

    A test may start any other program of the build, or load any library, so all of them count.
    Those that hold the passes count only for a test that loads MLIR.
    """
    linked = list_linked(build)
    tests = [file for file in linked if file.name.endswith("Tests")]
    others = [file for file in linked if file not in tests]
    compilers = {file for file in others if loads_mlir(file)}
    data = [file for folder in DATA_FOLDERS for file in (root / folder).rglob("*")]
    common = {*others, *(file for file in data if file.suffix not in CODE_SUFFIXES)} - compilers
    marks = {}
    for test in tests:
        used = {test, *common, *(compilers if loads_mlir(test) else ())}
        lines = sorted(f"{file} {hash_file(file)}" for file in used)
        marks[test.name] = build / "passed" / hashlib.sha256("\n".join(lines).encode()).hexdigest()
    return marks
