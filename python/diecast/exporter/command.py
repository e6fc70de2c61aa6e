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
        description="Exports a model of transformers or diffusers, with dynamic input sizes.",
    )
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        required=True,
        help="the folder for model.mlir, weights.safetensors and policy.yaml",
    )
    parser.add_argument(
        "--dtype",
        choices=_DTYPES,
        help="the graph's dtype (default: the checkpoint's; fp32 for diffusers)",
    )
    parser.add_argument(
        "--no-weights",
        action="store_true",
        help="read only the model's config, and write no weights: enough for `diecast explain`",
    )
    options = parser.parse_args(argv)
    try:
        export_pretrained(
            options.model,
            options.output,
            _DTYPES.get(options.dtype),
            weights=not options.no_weights,
        )
    except ExportError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    return 0
