"""The `diecast-export` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import torch

from diecast import __version__
from diecast.errors import ExportError
from diecast.exporter.huggingface import export_pretrained
from diecast.exporter.output import exporting_from

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exits with 1, like every other failure, where argparse would give 2."""
        self.exit(1, f"{self.format_usage()}{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="diecast-export",
        description="Exports a model of transformers or diffusers, with dynamic input sizes.",
        epilog="example: diecast-export openai-community/gpt2 -o gpt2",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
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
    parser.add_argument(
        "--train",
        action="store_true",
        help="export a causal language model's loss on `labels`, and its backward pass",
    )
    parser.add_argument(
        "--cache",
        action="store_true",
        help="give a causal language model a KV cache: the states cache.LAYER.keys and .values",
    )
    options = parser.parse_args(argv)
    try:
        with exporting_from(options.model, options.output):
            export_pretrained(
                options.model,
                options.output,
                _DTYPES.get(options.dtype),
                weights=not options.no_weights,
                train=options.train,
                cache=options.cache,
            )
    except ExportError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    return 0
