"""Runs the example transformer under the fp8 policy, and shows what that gains and costs."""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODEL = "docs/examples/transformer.mlir"
POLICY = "docs/examples/fp8.yaml"
TOKENS = 8
REPEATS = 15
GPU_TARGET = "sm_80"

Tensors = dict[str, NDArray[Any]]


def write_safetensors(file: Path, tensors: Tensors) -> None:
    """Debian 12 has no safetensors package, and the demo installs nothing from PyPI."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        dtype = {"float32": "F32", "int64": "I64"}[tensor.dtype.name]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with file.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        stream.writelines(tensor.tobytes() for tensor in tensors.values())


def read_logits(file: Path) -> NDArray[Any]:
    data = file.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    start, end = json.loads(data[8:body])["output0"]["data_offsets"]
    return np.frombuffer(data[body + start : body + end], np.float32)


def write_random_data(folder: Path, parameters: list[Any]) -> None:
    """Scales the weights as an initialiser would, so that activations stay near 1."""
    random = np.random.default_rng(0)
    weights: Tensors = {}
    for parameter in parameters:
        noise = random.standard_normal(parameter["shape"], np.float32)
        if parameter["kind"] == "weight":
            noise *= parameter["shape"][-1] ** -0.5
        elif parameter["kind"] == "other":
            noise = 1 + noise / 10
        weights[parameter["name"]] = noise
    write_safetensors(folder / "weights.safetensors", weights)
    vocabulary = next(each["shape"][0] for each in parameters if each["kind"] == "embedding")
    tokens = random.integers(vocabulary, size=(1, TOKENS), dtype=np.int64)
    write_safetensors(folder / "inputs.safetensors", {"input_ids": tokens})


def call(*command: str | Path) -> str:
    result = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"demo: status {result.returncode} from {' '.join(map(str, command))}")
    return result.stdout


def run_model(
    diecast: Path, folder: Path, name: str, *options: str | Path
) -> tuple[NDArray[Any], Any]:
    """Returns the logits, and the run's figures."""
    outputs, stats = folder / f"{name}.safetensors", folder / f"{name}.json"
    files = {
        "weights": folder / "weights.safetensors",
        "inputs": folder / "inputs.safetensors",
        "outputs": outputs,
        "stats": stats,
    }
    call(diecast, "run", *options, *(f"--{key}={file}" for key, file in files.items()))
    return read_logits(outputs), json.loads(stats.read_text())


def measure_error(logits: NDArray[Any], reference: NDArray[Any]) -> float:
    return float(np.linalg.norm(logits - reference) / np.linalg.norm(reference))


def simulate(diecast: Path, folder: Path, cpu_logits: NDArray[Any], policy_error: float) -> None:
    """Compiles for a GPU, and checks that very PTX against the CPU."""
    print(f"\nThe same for {GPU_TARGET}, in the GPU simulator\n", flush=True)
    artifact = folder / GPU_TARGET
    call(diecast, "compile", MODEL, "--policy", POLICY, "--target", GPU_TARGET, "-o", artifact)
    print(f"  PTX                  {os.path.relpath(artifact / 'kernels.ptx')}", flush=True)
    logits, stats = run_model(diecast, folder, "simulated", artifact, "--simulate")
    counters = stats["simulator"]
    print(
        f"  instructions         {counters['instructions']:,} by warps, "
        f"{counters['tensor_core_instructions']:,} of them on tensor cores"
    )
    # Sums in another order round to other bf16 values, which costs far less than fp8 does.
    distance, limit = measure_error(logits, cpu_logits), policy_error / 4
    if not distance <= limit:
        sys.exit(f"demo: expected logits within {limit:.3g} of the CPU's, found {distance:.3g}")
    print(f"  against the CPU      {distance:.3g} (relative L2; at most {limit:.3g})")


def print_units(report: Any) -> None:
    members = defaultdict(list)
    for parameter in report["parameters"]:
        for use in parameter["uses"]:
            members[use["unit"]].append((parameter, use))
    rows = [["unit", "storage", "compute", "output", "fused"]]
    for unit in report["units"]:
        pairs = members[unit["path"]]
        weights = [use for parameter, use in pairs if parameter["kind"] == "weight"]
        rows.append(
            [
                unit["path"] + (" (attention)" if unit["attention"] else ""),
                ", ".join(sorted({parameter["storage"] for parameter, _ in pairs})),
                unit["compute"],
                ", ".join(sorted({use["output"] for use in weights})),
                f"{sum(use['fused'] for use in weights)} of {len(weights)}" if weights else "",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(" ", "   ".join(map(str.ljust, row, widths)).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("diecast", type=Path)
    parser.add_argument("folder", type=Path, help="where weights and results are written")
    arguments = parser.parse_args()
    diecast, folder = arguments.diecast, arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    report = json.loads(call(diecast, "explain", MODEL, "--policy", POLICY, "--format=json"))
    print(f"\n{MODEL} under {POLICY}, with random weights and {TOKENS} tokens\n")
    print_units(report)
    before, after = report["totals"]["graph_bytes"] / 1e6, report["totals"]["bytes"] / 1e6
    print(
        f"\n  bytes saved          {before - after:.1f} MB ({1 - after / before:.0%}): "
        f"{after:.1f} MB stored, {before:.1f} MB in fp32",
        flush=True,
    )

    write_random_data(folder, report["parameters"])
    timed = [MODEL, "--policy", POLICY, f"--repeat={REPEATS}"]
    exact, _ = run_model(diecast, folder, "fp32", MODEL)
    logits, fused = run_model(diecast, folder, "fused", *timed)
    error = measure_error(logits, exact)
    if not np.isfinite(error):
        sys.exit(f"demo: expected finite logits, found others in {folder}")
    print(f"  error against fp32   {error:.3g} (relative L2 of the logits)", flush=True)

    _, unfused = run_model(diecast, folder, "unfused", *timed, "--unfused")
    fused_ms, unfused_ms = fused["run_ms"], unfused["run_ms"]
    print(
        f"  speed-up             {unfused_ms / fused_ms:.1f}x: "
        f"{fused_ms:.2f} ms fused, {unfused_ms:.2f} ms unfused"
    )
    simulate(diecast, folder, logits, error)
    print(f"\nWeights and results are in {os.path.relpath(folder)}. For each tensor's dtypes, run")
    print(f"  {os.path.relpath(diecast)} explain {MODEL} --policy {POLICY}")


if __name__ == "__main__":
    main()
