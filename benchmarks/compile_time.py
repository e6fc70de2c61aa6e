"""Times the compiler on a graph of Llama-70B's shape, and on GPT-2 beside IREE."""

import argparse
import json
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from measuring import BIN, FP8_RULE, IREE_COMPILE, describe_processor, measure_peak, run_command

import diecast

LAYER = re.compile(r"(?<=model\.layers\.)1\b")


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    mebibytes: float

    def cells(self, base: "Cost") -> str:
        time_cells = f"{self.seconds:.2f} | {self.seconds / base.seconds:.2f}"
        return f"{time_cells} | {self.mebibytes:.0f} | {self.mebibytes / base.mebibytes:.2f}"


def measure(rounds: int, *command: object) -> Cost:
    """The fastest of some runs."""
    costs = []
    for _ in range(rounds):
        start = time.perf_counter()
        peak = measure_peak(*command)
        costs.append(Cost(time.perf_counter() - start, peak))
    return min(costs)


def export_two_layers(folder: Path) -> str:
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=8192,
        intermediate_size=28672,
        num_attention_heads=64,
        num_key_value_heads=8,
        vocab_size=128256,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).bfloat16()  # type: ignore[no-untyped-call]
    ids = torch.zeros(2, 5, dtype=torch.int64)
    inputs = {"input_ids": ids, "attention_mask": ids}
    dynamic = {name: {0: "batch", 1: "length"} for name in inputs}
    diecast.export(model, (), inputs, folder, dynamic=dynamic)
    return (folder / "model.mlir").read_text()


def export_gpt2(folder: Path) -> None:
    """For one length, since with a dynamic one IREE finds no bound for a softmax's stack."""
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()  # type: ignore[no-untyped-call]
    ids = torch.zeros(1, 128, dtype=torch.int64)
    diecast.export(model, (), {"input_ids": ids, "attention_mask": ids}, folder)


def deepen(ir: str, layers: int) -> str:
    """Repeats the second of two layers, since PyTorch would take many minutes to trace 800."""
    head, body = ir.split(") {\n", 1)
    ops = re.findall(r"^    [%c].*\n(?:    [ ^}].*\n)*", body, re.MULTILINE)
    first, last = (
        max(i for i, op in enumerate(ops) if f'"model.layers.{layer}' in op) for layer in (0, 1)
    )
    start, end = (ops[i].split()[0] for i in (first, last))
    block = "".join(ops[first + 1 : last + 1])
    own = {op.split()[0] for op in ops[first + 1 : last + 1]}
    own |= {line.split(":")[0].strip() for line in head.splitlines() if LAYER.search(line)}

    def copy(text: str, layer: int) -> str:
        names = {name: f"%l{layer}_{name[1:]}" for name in own}
        names[start] = f"%l{layer - 1}_{end[1:]}" if layer > 1 else start
        return LAYER.sub(str(layer), re.sub(r"%\w+", lambda m: names.get(m[0], m[0]), text))

    lines = (
        "".join(copy(line, layer) for layer in range(1, layers)) if LAYER.search(line) else line
        for line in head.splitlines(keepends=True)
    )
    before, after = body.split(block)
    blocks = "".join(copy(block, layer) for layer in range(1, layers))
    return f"{''.join(lines)}) {{\n{before}{blocks}{copy(after, layers - 1)}"


def write_policy(file: Path, rules: int, layers: int) -> Path:
    """Each rule after the first picks out a layer, by a glob or by a regular expression."""
    patterns = ["model.layers.{}.mlp.*", r"re:layers\.{}\.self_attn"]
    more = [
        {
            "module": patterns[i % 2].format(i % layers),
            "kind": "weight",
            "storage": "fp8_e4m3:block",
        }
        for i in range(rules - 1)
    ]
    file.write_text(json.dumps({"version": 1, "rules": [FP8_RULE, *more]}))
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=80, help="ten times as many are also timed")
    parser.add_argument("--rounds", type=int, default=2, help="the best one counts")
    parser.add_argument("--no-iree", action="store_true", help="leave out GPT-2")
    args = parser.parse_args()
    print(f"{describe_processor()}.\n\n| | seconds | ratio | MiB | ratio |\n|---|--:|--:|--:|--:|")

    def report(name: str, base: Cost | None, *command: object, rounds: int = args.rounds) -> Cost:
        cost = measure(rounds, *command)
        print(f"| {name} | {cost.cells(base or cost)} |", flush=True)
        return cost

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        short, long, out = folder / "short.mlir", folder / "long.mlir", ["-o", folder / "result"]
        ir = export_two_layers(folder / "llama")
        short.write_text(deepen(ir, args.layers))
        long.write_text(deepen(ir, 10 * args.layers))
        few, many = (write_policy(folder / f"{n}.json", n, args.layers) for n in (10, 1000))

        base = report(f"`mlir-opt`, {args.layers} layers", None, "mlir-opt-22", short, *out)
        report("`diecast explain`", base, BIN / "diecast", "explain", short, "--policy", few, *out)

        def build(name: str, base: Cost | None, model: Path, policy: Path) -> Cost:
            line = [
                BIN / "diecast",
                "compile",
                model,
                "--policy",
                policy,
                "-o",
                folder / "artifact",
            ]
            return report(name, base, *line)

        base = build(f"`diecast compile`, {args.layers} layers, 10 rules", None, short, few)
        build("with 1,000 rules", base, short, many)
        build(f"with {10 * args.layers} layers", base, long, few)
        if args.no_iree:
            return

        export_gpt2(folder / "gpt2")
        gpt2, policy = folder / "gpt2/model.mlir", write_policy(folder / "1.json", 1, 1)
        pipeline = f"--diecast-upstream-pipeline=policy={policy}"
        run_command(BIN / "diecast-opt", gpt2, pipeline, "-o", short)
        base = build("`diecast compile`, GPT-2", None, gpt2, policy)
        report("`iree-compile`, GPT-2", base, *IREE_COMPILE, short, *out, rounds=1)


if __name__ == "__main__":
    main()
