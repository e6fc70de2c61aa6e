"""Runs one step. In the simulator PyTorch's tensors are on the CPU; otherwise on the first GPU."""

import argparse
import sys
from pathlib import Path

import torch

from gpu_kit.pytorch import attention, experts, generation, mlp, ops, training
from gpu_kit.pytorch.bench import Bench

_STEPS = {
    "generate": generation.time_generation,
    "generate-compiled": generation.time_compiled_generation,
    "attention": attention.time_attention,
    "mlp": mlp.time_mlp,
    "experts": experts.time_experts,
    "ops": ops.time_ops,
    "train": training.time_training,
    "streams": mlp.check_streams,
    "weights": mlp.check_new_weights,
    "masters": training.check_masters,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=_STEPS)
    parser.add_argument("artifacts", type=Path)
    parser.add_argument("records", type=Path, help="gets a line of JSON for each figure")
    parser.add_argument("--simulate", action="store_true")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    bench = Bench(options.artifacts, options.records, options.simulate, options.small)
    print(f"PyTorch {torch.__version__}, Python {sys.version.split()[0]}, on {bench.device}")
    torch.manual_seed(0)
    with torch.no_grad():
        _STEPS[options.step](bench)
    if bench.faults:
        print(f"failed: {'; '.join(bench.faults)}")
    return 1 if bench.faults else 0


if __name__ == "__main__":
    sys.exit(main())
