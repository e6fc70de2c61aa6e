"""Times a training step on two ranks over TCP, in Diecast and in FSDP2, and prints Markdown."""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import trainers
from measuring import describe_processor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

CONTENDERS = ["FSDP2", "Diecast"]
WARM_UP = 2
RATE = 1e-4
TOLERANCE = 0.02
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=8, help="timed steps in each round")
    parser.add_argument("--rounds", type=int, default=2, help="the contenders take turns")
    parser.add_argument("--batch", type=int, default=2, help="sequences for each rank")
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16", help="of gathers and compute")
    parser.add_argument(
        "--as-rank", nargs=2, metavar=("NAME", "DIR"), help="under torchrun: run one contender"
    )
    return parser.parse_args()


def shard(model: trainers.Loss, dtype: str) -> torch.nn.Module:
    """A group for each block and one for the rest, with the dtypes of `compile_model`."""
    mesh = init_device_mesh("cpu", (trainers.RANKS,))
    policy = MixedPrecisionPolicy(param_dtype=DTYPES[dtype], reduce_dtype=torch.float32)
    blocks = [m for m in model.modules() if type(m).__name__ in model.model._no_split_modules]
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def take_peak() -> int:
    """The most bytes that were resident since the last call."""
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    trainers.release_memory()
    Path("/proc/self/clear_refs").write_text("5")
    return int(peak) * 1024


def run_rank(options: argparse.Namespace, name: str, folder: Path) -> None:
    dist.init_process_group("gloo")
    rank, steps = trainers.own_rank(), WARM_UP + options.steps
    batches = trainers.read_batches(options.model, steps, options.batch, options.length)[:, rank]
    model: Any = trainers.load(options.model)
    if name == "FSDP2":
        model = shard(model, options.dtype)
    else:
        model = trainers.compile_model(model, batches[0], options.dtype, options.dtype)
    step, setup = trainers.stepper(model, RATE), take_peak()
    losses, seconds, work = [], [], []
    for ids in batches:
        start, busy = time.perf_counter(), time.process_time()
        losses.append(step(ids))
        seconds.append(time.perf_counter() - start)
        work.append(time.process_time() - busy)
    result = {"losses": losses, "seconds": seconds[WARM_UP:], "work": work[WARM_UP:]}
    peaks = {"peak": take_peak(), "setup": setup}
    (folder / f"{rank}.json").write_text(json.dumps(result | peaks))
    dist.destroy_process_group()


def run_round(name: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        trainers.launch(__file__, [*sys.argv[1:], "--as-rank", name, folder])
        return [json.loads(file.read_text()) for file in sorted(Path(folder).glob("*.json"))]


def main() -> None:
    options = parse_options()
    if options.as_rank:
        run_rank(options, options.as_rank[0], Path(options.as_rank[1]))
        return
    runs: dict[str, list[Any]] = {name: [] for name in CONTENDERS}
    for name in CONTENDERS * options.rounds:
        runs[name] += run_round(name)
    theirs, ours = (torch.tensor([run["losses"] for run in runs[name]]) for name in CONTENDERS)
    if not (gap := (ours / theirs - 1).abs().max()) <= TOLERANCE:
        sys.exit(f"expected equal losses, found {theirs.tolist()} and {ours.tolist()}")

    def median(name: str, key: str) -> float:
        return 1000 * statistics.median(float(each) for run in runs[name] for each in run[key])

    print(f"{describe_processor()}; {options.model}, {options.batch} x {options.length} tokens")
    print(f"for each rank, in {options.dtype}. The losses agree to {gap:.2%}.\n")
    print("| | step (ms) | speed | CPU time (ms) | peak in steps (MiB) | peak in setup (MiB) |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in CONTENDERS:
        step, work = median(name, "seconds"), median(name, "work")
        peak, setup = (max(run[key] for run in runs[name]) >> 20 for key in ("peak", "setup"))
        speed = median("FSDP2", "seconds") / step
        print(f"| {name} | {step:.0f} | {speed:.2f}x | {work:.0f} | {peak} | {setup} |")


if __name__ == "__main__":
    main()
