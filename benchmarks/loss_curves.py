"""Fine-tunes a model on two ranks with each gather format, beside PyTorch in fp32."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch
import trainers
from measuring import save_plot

GATHERS = ["bf16", "fp8_e4m3:channel", "mxfp8"]
REFERENCE = "PyTorch, fp32"
TOLERANCE = 0.02


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch", type=int, default=1, help="sequences for each rank")
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--gathers", nargs="+", default=GATHERS, metavar="FORMAT")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    parser.add_argument(
        "--as-rank",
        type=Path,
        metavar="DIR",
        help="under torchrun: only train, and leave losses here",
    )
    return parser.parse_args()


def train_as_rank(options: argparse.Namespace, batches: torch.Tensor) -> None:
    rank, curves = trainers.own_rank(), {}
    for gather in options.gathers:
        model = trainers.compile_model(trainers.load(options.model), batches[0, rank], gather)
        curves[gather] = list(map(trainers.stepper(model, options.rate), batches[:, rank]))
        del model
        trainers.release_memory()
    (options.as_rank / f"{rank}.json").write_text(json.dumps(curves))


def train_on_ranks() -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        trainers.launch(__file__, [*sys.argv[1:], "--as-rank", folder])
        ranks = [json.loads(file.read_text()) for file in Path(folder).glob("*.json")]
    return {name: torch.tensor([each[name] for each in ranks]).mean(0) for name in ranks[0]}


def plot(curves: dict[str, torch.Tensor], reference: torch.Tensor, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 5))
    losses, gaps = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    steps = range(1, len(reference) + 1)
    losses.plot(steps, reference, color="0.75", linewidth=4, label=REFERENCE)
    for gather, curve in curves.items():
        losses.plot(steps, curve, linewidth=1, label=f"gather: {gather}")
        gaps.plot(steps, 100 * (curve / reference - 1), linewidth=1)
    losses.set(ylabel="loss")
    losses.legend(frameon=False, ncols=2)
    gaps.axhline(0, color="0.75", zorder=0)
    gaps.set(xlabel="AdamW step", ylabel="above PyTorch (%)")
    save_plot(figure, file)


def main() -> None:
    options = parse_options()
    batches = trainers.read_batches(options.model, options.steps, options.batch, options.length)
    if options.as_rank:
        train_as_rank(options, batches)
        return
    curves = train_on_ranks()
    step = trainers.stepper(trainers.load(options.model), options.rate)
    reference = torch.tensor([step(ids.flatten(0, 1)) for ids in batches])
    print("| weights | first loss | mean of the last ten | largest gap from PyTorch | mean gap |")
    print("|---|--:|--:|--:|--:|")
    gaps = {}
    for name, curve in {REFERENCE: reference, **curves}.items():
        gaps[name] = (curve / reference - 1).abs()
        losses = f"{curve[0]:.3f} | {curve[-10:].mean():.3f}"
        print(f"| {name} | {losses} | {gaps[name].max():.2%} | {gaps[name].mean():.2%} |")
    if options.plot:
        plot(curves, reference, options.plot)
    if "bf16" in gaps and not gaps["bf16"].max() <= TOLERANCE:
        sys.exit(f"expected bf16 to stay within {TOLERANCE:.0%} of PyTorch at every step")


if __name__ == "__main__":
    main()
