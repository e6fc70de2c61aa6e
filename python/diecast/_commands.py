"""Starts the commands that come with the package."""

import os
import re
import signal
import sys
from pathlib import Path

from diecast import _paths, _release
from diecast.errors import Error


def environment() -> dict[str, str]:
    """This process's, with NVIDIA's wheels, if there, as the CUDA toolkit unless one is set."""
    result = dict(os.environ)
    if not (result.get("CUDA_HOME") or result.get("CUDA_PATH")):
        toolkits = (Path(folder) / "nvidia" / "cu13" for folder in sys.path)
        if toolkit := next((t for t in toolkits if (t / "nvvm" / "libdevice").is_dir()), None):
            result["CUDA_HOME"] = str(toolkit.absolute())
    return result


def _become(name: str) -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(_paths.find(f"bin/{name}"), [name, *sys.argv[1:]], environment())
    except (Error, OSError) as error:
        sys.exit(f"{name}: error: {error}")


def diecast() -> None:
    _become("diecast")


def diecast_opt() -> None:
    # A plugin would load the system's MLIR as well, and the two do not know each other's types.
    has_plugin = any(re.match("--?load-(dialect|pass)-plugin", word) for word in sys.argv[1:])
    if has_plugin and _paths.has_own_mlir():
        sys.exit(
            "diecast-opt: error: this wheel has its own MLIR, which a plugin cannot share; "
            "install Diecast from source, with pip install or tools/dev install"
        )
    _become("diecast-opt")


def diecast_lsp_server() -> None:
    _become("diecast-lsp-server")


def diecast_export() -> int:
    try:
        _release.check_exporter()
    except Error as error:
        sys.exit(f"diecast-export: error: {error}")
    from diecast.exporter.command import main

    return main()
