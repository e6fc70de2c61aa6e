"""Times converting a bf16 checkpoint to fp8_e4m3:block, in Diecast and in PyTorch."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from measuring import BIN, describe_processor, measure_peak
from safetensors import safe_open
from safetensors.torch import save_file

import diecast

FP8 = torch.float8_e4m3fn
SIDE, BLOCK = 4096, 128
LAYER_BYTES = 2 * SIDE * SIDE
LAYERS_PER_SHARD = 32
INDEX = "model.safetensors.index.json"
POLICY = 'version: 1\nrules:\n  - {kind: weight, storage: "fp8_e4m3:block"}\n'


def write_checkpoint(folder: Path, layers: int) -> None:
    weight = torch.randn(SIDE, SIDE) * 0.02
    places: dict[str, str] = {}
    folder.mkdir()
    for first in range(0, layers, LAYERS_PER_SHARD):
        numbers = range(first, min(first + LAYERS_PER_SHARD, layers))
        shard = {f"{i}.weight": (weight * (1 + i / layers)).bfloat16() for i in numbers}
        save_file(shard, folder / f"{first}.safetensors")
        places |= dict.fromkeys(shard, f"{first}.safetensors")
    (folder / INDEX).write_text(json.dumps({"weight_map": places}))


def export_model(folder: Path, layers: int) -> None:
    with torch.device("meta"):
        model = torch.nn.Sequential(*(torch.nn.Linear(SIDE, SIDE, False) for _ in range(layers)))
    diecast.export(model.bfloat16(), (torch.ones(1, SIDE, dtype=torch.bfloat16),), path=folder)
    (folder / "fp8.yaml").write_text(POLICY)


def convert_in_pytorch(source: Path, output: Path) -> None:
    """A shard at a time, from mapped files, with one fp32 temporary for each weight."""
    output.mkdir()
    places: dict[str, str] = {}
    limit = torch.finfo(FP8).max
    for file in sorted(source.glob("*.safetensors")):
        shard = {}
        with safe_open(file, "pt") as reader:
            for name in list(reader.keys()):
                blocks = reader.get_tensor(name).view(-1, BLOCK, SIDE // BLOCK, BLOCK)
                largest = blocks.abs().amax((1, 3), keepdim=True).float()
                scales = torch.where(largest > 0, largest / limit, 1.0)
                codes = blocks.float().div_(scales).clamp_(-limit, limit).to(FP8)
                shard[name] = codes.view(SIDE, SIDE)
                shard[f"{name}_scale_inv"] = scales.squeeze((1, 3))
        save_file(shard, output / file.name, {"format": "pt"})
        places |= dict.fromkeys(shard, file.name)
    (output / INDEX).write_text(json.dumps({"weight_map": places}))


def convert_in_diecast(binary: Path, model: Path, source: Path, output: Path) -> float:
    """Returns the peak resident MiB."""
    options = ["--policy", model / "fp8.yaml", "--weights", source, "-o", output]
    return measure_peak(binary, "convert", model, *options)


def read_bytes(folder: Path, places: dict[str, str], name: str) -> torch.Tensor:
    with safe_open(folder / places[name], "pt") as reader:
        return torch.Tensor.view(reader.get_tensor(name), torch.uint8)


def check_equal(ours: Path, theirs: Path) -> None:
    a, b = (json.loads((folder / INDEX).read_text())["weight_map"] for folder in (ours, theirs))
    for name in a.keys() | b.keys():
        if not torch.equal(read_bytes(ours, a, name), read_bytes(theirs, b, name)):
            sys.exit(f"the two outputs differ in {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=BIN, help="has diecast")
    parser.add_argument("--gib", type=float, default=4, help="the checkpoint's size")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    args = parser.parse_args()
    layers = max(round(args.gib * 2**30 / LAYER_BYTES), 1)
    fewer = max(layers // 8, 1)
    cores = len(os.sched_getaffinity(0))
    torch.manual_seed(0)
    torch.set_num_threads(cores)

    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        peaks = {}
        for count in sorted({fewer, layers}):
            source, model = Path(scratch, f"source{count}"), Path(scratch, f"model{count}")
            write_checkpoint(source, count)
            export_model(model, count)
            peaks[count] = convert_in_diecast(args.bin / "diecast", model, source, ours)
        jobs: dict[Path, Callable[[], object]] = {
            ours: lambda: convert_in_diecast(args.bin / "diecast", model, source, ours),
            theirs: lambda: convert_in_pytorch(source, theirs),
        }
        seconds = dict.fromkeys(jobs, float("inf"))
        for _ in range(args.rounds):
            for output, job in jobs.items():
                # Neither pays for removing a folder, or for flushing what the other wrote.
                shutil.rmtree(output, ignore_errors=True)
                os.sync()
                start = time.perf_counter()
                job()
                # Diecast flushes its output, so PyTorch's must reach the disk too.
                os.sync()
                seconds[output] = min(seconds[output], time.perf_counter() - start)
        check_equal(ours, theirs)

    def size(count: int) -> str:
        return f"{count * LAYER_BYTES / 2**30:g} GiB"

    print(
        f"{describe_processor()}, {cores} threads, PyTorch {torch.__version__}. "
        f"{size(layers)} of bf16 in the page cache; the outputs' bytes are equal.\n\n"
        "| | seconds | ratio |\n|---|---|---|\n"
        f"| `diecast convert` | {seconds[ours]:.2f} | |\n"
        f"| PyTorch and safetensors | {seconds[theirs]:.2f} | "
        f"{seconds[theirs] / seconds[ours]:.1f} |\n"
    )
    for count, peak in peaks.items():
        print(f"Diecast's peak resident memory for {size(count)} is {peak:.0f} MiB.")


if __name__ == "__main__":
    main()
