"""The `diecast-export` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import torch

from diecast.errors import ExportError
from diecast.exporter.huggingface import export_pretrained

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exits with 1, like every other failure, where argparse would give 2."""
        self.exit(1, f"{self.format_usage()}{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="diecast-export",
        description="Exports a Hugging Face text model, with a dynamic batch and length.",
    )
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        required=True,
        help="the folder for model.mlir and weights.safetensors",
    )
    parser.add_argument(
        "--dtype", choices=_DTYPES, help="the graph's dtype (default: the checkpoint's)"
    )
    options = parser.parse_args(argv)
    try:
        export_pretrained(options.model, options.output, _DTYPES.get(options.dtype))
    except ExportError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    return 0
