"""Times an fp8 linear layer in Diecast and in PyTorch, and prints Markdown."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from accelerate.big_modeling import attach_layerwise_casting_hooks  # type: ignore[import-untyped]
from measuring import BIN, describe_processor, measure_reading, run_command
from rounding import FP8, round_per_channel, round_unscaled
from safetensors.torch import load_file, save_file
from torch import Tensor

POLICY = """\
version: 1
rules:
  - {kind: weight, storage: "fp8_e4m3:channel", compute: bf16}
"""
# Rounding a weight and the result to bf16 gives a relative L2 error near 0.002.
# Weights that were not rounded to fp8 give 0.026.
TOLERANCE = 0.004
# A contender runs for about this long in each round, and at least once.
SECONDS_PER_ROUND = 1.0


class Contender(Protocol):
    """Applies each layer to the same input, so that each can be checked."""

    def run(self, x: Tensor) -> Tensor:
        """The output of the last layer."""

    def time(self, x: Tensor) -> float:
        """The median milliseconds for one layer."""


class TorchLayers:
    """PyTorch's `linear` on resident weights, or under accelerate's hooks."""

    def __init__(
        self, weights: Sequence[Tensor], dtype: torch.dtype, *, hooked: bool = False
    ) -> None:
        self.dtype = dtype
        self.calls = 0
        self.layers: list[torch.nn.Linear] = []
        for weight in weights:
            layer = torch.nn.Linear(len(weight), len(weight), bias=False, device="meta")
            values = weight if hooked else round_per_channel(weight)
            layer.weight = torch.nn.Parameter(values.to(dtype), requires_grad=False)
            if hooked:
                attach_layerwise_casting_hooks(layer, FP8, dtype)
            self.layers.append(layer)

    def run(self, x: Tensor) -> Tensor:
        output: Tensor = self.layers[-1](x.to(self.dtype))
        return output

    def time(self, x: Tensor) -> float:
        x = x.to(self.dtype)
        seconds: list[float] = []
        while sum(seconds) < SECONDS_PER_ROUND:
            layer = self.layers[self.calls % len(self.layers)]
            self.calls += 1
            start = time.perf_counter()
            layer(x)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds) * 1000


def write_model(folder: Path, weights: Sequence[Tensor]) -> None:
    """Writes the layers as a front end would, with their weights and policy."""
    size = len(weights[0])
    rows, square = f"tensor<?x{size}xbf16>", f"tensor<{size}x{size}xbf16>"
    layers = range(len(weights))
    parameters = ", ".join(
        f'%w{i}: {square} {{diecast.param = "layers.{i}.weight"}}' for i in layers
    )
    products = "".join(
        f"""
  %t{i} = linalg.transpose ins(%w{i} : {square}) outs(%square : {square})
      permutation = [1, 0]
  %y{i} = linalg.matmul ins(%x, %t{i} : {rows}, {square})
      outs(%zeros : {rows}) -> {rows}"""
        for i in layers
    )
    results = ", ".join(rows for _ in layers)
    (folder / "model.mlir").write_text(f"""\
func.func @forward(%x: {rows} {{diecast.input = "x"}}, {parameters}) -> ({results}) {{
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : bf16
  %rows = tensor.dim %x, %first : {rows}
  %empty = tensor.empty(%rows) : {rows}
  %zeros = linalg.fill ins(%zero : bf16) outs(%empty : {rows}) -> {rows}
  %square = tensor.empty() : {square}{products}
  return {", ".join(f"%y{i}" for i in layers)} : {results}
}}
""")
    (folder / "policy.yaml").write_text(POLICY)
    named = {f"layers.{i}.weight": weights[i] for i in layers}
    save_file(named, folder / "weights.safetensors")


class DiecastLayers:
    """`diecast run` on the model that write_model left in `folder`."""

    def __init__(self, command: Sequence[object], folder: Path, layers: int) -> None:
        self.command = command
        self.folder = folder
        self.layers = layers
        self.run_ms = 0.0

    def execute(self, x: Tensor, repeats: int) -> None:
        save_file({"x": x}, self.folder / "inputs.safetensors")
        run_command(
            *self.command,
            self.folder / "model.mlir",
            *("--policy", self.folder / "policy.yaml"),
            *("--weights", self.folder / "weights.safetensors"),
            *("--inputs", self.folder / "inputs.safetensors"),
            *("--outputs", self.folder / "outputs.safetensors"),
            *("--stats", self.folder / "stats.json"),
            *("--repeat", repeats),
        )
        self.run_ms = json.loads((self.folder / "stats.json").read_text())["run_ms"]

    def run(self, x: Tensor) -> Tensor:
        self.execute(x, 1)
        outputs = load_file(self.folder / "outputs.safetensors")
        return outputs[f"output{self.layers - 1}"]

    def time(self, x: Tensor) -> float:
        self.execute(x, max(1, round(SECONDS_PER_ROUND * 1000 / self.run_ms)))
        return self.run_ms / self.layers


@dataclass
class Entry:
    """A row of the table."""

    name: str
    contender: Contender
    rounding: Callable[[Tensor], Tensor] = round_per_channel

    def check(self, x: Tensor, last_weight: Tensor) -> None:
        expected = x.double() @ self.rounding(last_weight).double().T
        difference = self.contender.run(x).double() - expected
        error = float(difference.square().sum() / expected.square().sum()) ** 0.5
        if not error <= TOLERANCE:
            sys.exit(f"{self.name} is off by {error:.2g} at {len(x)} rows")


def measure(entries: Sequence[Entry], x: Tensor, last_weight: Tensor, rounds: int) -> list[float]:
    """Each entry's best round. They take turns, so that drift hits all alike."""
    print(f"checking and timing {len(x)} rows", file=sys.stderr)
    for entry in entries:
        entry.check(x, last_weight)
    times = [[entry.contender.time(x) for entry in entries] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def print_table(entries: Sequence[Entry], times: dict[int, list[float]]) -> None:
    """`times` has a column for each number of rows; the first entry is ours."""
    heads = [f"{rows} row{'s' * (rows != 1)}, ms | ratio" for rows in times]
    print(f"| | {' | '.join(heads)} |")
    print("|---|" + "--:|--:|" * len(times))
    for i, entry in enumerate(entries):
        cells = [f"{ms[i]:.2f} | {ms[i] / ms[0]:.2f}" for ms in times.values()]
        print(f"| {entry.name} | {' | '.join(cells)} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, default=BIN, help="has diecast, diecast-bench")
    add("--rows", type=int, nargs="+", default=[1, 16, 512], help="of activations")
    add("--size", type=int, default=4096, help="the side of a weight")
    add("--layers", type=int, default=16, help="enough to exceed every cache")
    add("--rounds", type=int, default=3, help="the best one counts")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    bandwidth, isa = measure_reading(args.bin / "diecast-bench")
    weights = [torch.randn(args.size, args.size, dtype=torch.bfloat16) for _ in range(args.layers)]

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        write_model(Path(folder), weights)

        def diecast(*flags: str) -> Contender:
            command = [args.bin / "diecast", "run", "--threads", args.threads, *flags]
            return DiecastLayers(command, Path(folder), args.layers)

        entries = [
            Entry("Diecast, fused", diecast()),
            Entry("PyTorch, resident bf16", TorchLayers(weights, torch.bfloat16)),
            Entry("PyTorch, resident fp32", TorchLayers(weights, torch.float32)),
            Entry(
                "accelerate's layerwise hooks",
                TorchLayers(weights, torch.bfloat16, hooked=True),
                round_unscaled,
            ),
            Entry("Diecast, unfused", diecast("--unfused")),
        ]
        times = {}
        for rows in args.rows:
            x = torch.randn(rows, args.size, dtype=torch.bfloat16)
            times[rows] = measure(entries, x, weights[-1], args.rounds)

    print(
        f"{describe_processor()}, {args.threads} threads, `{isa}` kernels, "
        f"PyTorch {torch.__version__}.\n"
        f"Times are for one of {args.layers} layers of {args.size}x{args.size}. "
        "A ratio above 1 means that Diecast's fused path is faster.\n"
    )
    print_table(entries, times)
    if 1 in times:
        rate = args.size * (args.size + 4) / (times[1][0] / 1000)
        print(
            f"\nAt 1 row the fused path reads {rate / 1e9:.1f} GB/s, "
            f"{rate / bandwidth:.0%} of the measured {bandwidth / 1e9:.1f} GB/s."
        )


if __name__ == "__main__":
    main()
