"""Finds the programs and libraries that were built with this package."""

import os
from pathlib import Path

from diecast.errors import Error


def has_own_mlir() -> bool:
    """Whether this copy is from `tools/dev wheel`, the only one that has its own linker too."""
    return (Path(__file__).resolve().parent / "native/libexec/diecast/ld.lld").is_file()


def find(part: str) -> Path:
    """Returns a file such as `bin/diecast`: a wheel's own, or else that of the checkout's build."""
    package = Path(__file__).resolve().parent
    prefix = package / "native"
    if not prefix.is_dir():
        prefix = Path(os.environ.get("DIECAST_BUILD_DIR") or package.parents[1] / "build")
    if not (prefix / part).is_file():
        raise Error(f"found no {prefix / part}; run tools/dev build, or install diecast again")
    return (prefix / part).absolute()
