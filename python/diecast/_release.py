"""Knows the one release of PyTorch that the exporter works with."""

from diecast.errors import ExportError

_EXPORTER_RELEASE = "2.13"


def _installed() -> str:
    import torch

    return str(torch.__version__)


def can_export() -> bool:
    return _installed().startswith(f"{_EXPORTER_RELEASE}.")


def check_exporter() -> None:
    if not can_export():
        raise ExportError(
            f"exporting and compiling need PyTorch {_EXPORTER_RELEASE}, found {_installed()}; run "
            f"pip install 'torch=={_EXPORTER_RELEASE}.*', or save the module where that is "
            "installed and call diecast.load here"
        )
