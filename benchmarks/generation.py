"""Times a language model in Diecast and its peers, and writes the result into the manual."""

import argparse
import functools
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import decoders
import torch
import transformers
from matplotlib.figure import Figure
from measuring import BIN, describe_processor, measure_reading, read_text, save_plot
from rounding import round_per_channel, with_rounded_weights
from torch import Tensor

DOCS = Path(__file__).resolve().parents[1] / "docs"
PEERS = ["eager", "compile", "hooks", "iree", "llama.cpp"]
PROMPTS = (128, 1024)
CONTEXT, STEPS = 64, 64
# Relative L2 errors of logits. bf16 arithmetic gives about 0.02, and 8-bit weights up to 0.15.
TOLERANCE, ROUNDED_TOLERANCE = 0.06, 0.25


def pick(logits: Tensor) -> Tensor:
    """PyTorch's own argmax takes 0.3 ms, which would count against the fastest contenders."""
    return torch.tensor([[logits.float().numpy().argmax()]])


@dataclass
class Entry:
    name: str
    decoder: decoders.Decoder
    reference: Any
    tolerance: float = TOLERANCE
    has_prompts: bool = True
    rates: dict[int, float] = field(default_factory=dict)
    """Tokens per second, by the number in a call."""

    def check(self, ids: Tensor) -> None:
        for length in (CONTEXT, *(PROMPTS if self.has_prompts else ())):
            expected = self.reference(ids[:, : length + 1], logits_to_keep=2).logits[0]
            first = self.decoder.start(ids[:, :length]).clone()
            actual = torch.stack([first, self.decoder.step(ids[:, length : length + 1])])
            error = float(torch.dist(actual.float(), expected) / torch.linalg.norm(expected))
            print(f"{self.name}: off by {error:.3f} after {length} tokens", file=sys.stderr)
            if not error <= self.tolerance:
                sys.exit(f"expected an error of at most {self.tolerance}")

    def time(self, ids: Tensor) -> None:
        """Keeps the best so far. A step includes picking its token."""
        token = pick(self.decoder.start(ids[:, :CONTEXT]))

        def step() -> None:
            nonlocal token
            token = pick(self.decoder.step(token))

        step()
        self._record(1, step)
        for length in PROMPTS if self.has_prompts else ():
            self._record(length, functools.partial(self.decoder.start, ids[:, :length]))

    def _record(self, tokens: int, work: Callable[[], object]) -> None:
        seconds: list[float] = []
        while len(seconds) < STEPS and sum(seconds) < 1:
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        self.rates[tokens] = max(self.rates.get(tokens, 0), tokens / statistics.median(seconds))


def enter_peer(peer: str, model: Any, exact: Any, ids: Tensor, folder: Path) -> Entry:
    if peer == "eager":
        return Entry("PyTorch eager, bf16", decoders.ModuleDecoder(model), exact)
    if peer == "compile":
        compiled = decoders.InductorDecoder(model, CONTEXT + STEPS + 1)
        return Entry("`torch.compile`, bf16", compiled, exact, has_prompts=False)
    if peer == "hooks":
        return Entry("accelerate's fp8 hooks", decoders.with_hooks(model), exact, ROUNDED_TOLERANCE)
    if peer == "iree":
        from iree_decoder import IreeDecoder

        step = IreeDecoder(model, ids[:, :CONTEXT], folder)
        return Entry("IREE, bf16", step, exact, has_prompts=False)
    try:
        from llama_cpp_decoder import LlamaCppDecoder
    except ImportError as error:
        sys.exit(f"{error}; pip install -r benchmarks/requirements.txt, or name other --peers")
    quantised = LlamaCppDecoder(model, 2 * max(PROMPTS), folder)
    return Entry("llama.cpp, Q8_0", quantised, exact, ROUNDED_TOLERANCE)


def tabulate(entries: list[Entry]) -> str:
    heads = ["decode", *(f"{length}-token prompt" for length in PROMPTS)]
    lines = [
        f"| tokens/s | {' | ratio | '.join(heads)} | ratio |",
        "|---|" + "--:|--:|" * len(heads),
    ]
    for entry in entries:
        cells = (
            f"{entry.rates[n]:.0f} | {ours / entry.rates[n]:.2f}" if n in entry.rates else "|"
            for n, ours in entries[0].rates.items()
        )
        lines.append(f"| {entry.name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(entries: list[Entry], file: Path) -> None:
    figure = Figure(figsize=(10, 2.4))
    names = [entry.name.replace("`", "") for entry in entries]
    for axes, tokens in zip(figure.subplots(1, 3, sharey=True), entries[0].rates, strict=True):
        rates = [entry.rates.get(tokens, 0) for entry in entries]
        bars = axes.barh(names, rates, color=["tab:blue"] + ["silver"] * (len(entries) - 1))
        axes.bar_label(bars, [f"{rate:.0f}" if rate else "" for rate in rates], padding=2)
        title = f"{tokens}-token prompt" if tokens > 1 else "decode"
        axes.set(title=title, xlabel="tokens/s", xlim=(0, 1.2 * max(rates)))
    axes.invert_yaxis()
    save_plot(figure, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--rounds", type=int, default=5, help="the best one counts")
    add("--write", action="store_true", help="put the table and a plot in docs/")
    args = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)

    load = transformers.AutoModelForCausalLM.from_pretrained
    model, exact = (load(args.model, dtype=dtype) for dtype in (torch.bfloat16, torch.float32))
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer(read_text()[: 8 * max(PROMPTS)], return_tensors="pt").input_ids
    ours = decoders.with_diecast(model)
    with tempfile.TemporaryDirectory() as folder:
        entries = [Entry("Diecast, fp8", ours, with_rounded_weights(exact, round_per_channel))]
        entries += [enter_peer(peer, model, exact, ids, Path(folder)) for peer in args.peers]
    for entry in entries:
        entry.check(ids)
    bandwidth = 0.0
    for _ in range(args.rounds):
        bandwidth = max(bandwidth, measure_reading(BIN / "diecast-bench")[0])
        for entry in entries:
            entry.time(ids)

    stats = ours.module.stats()
    wide = sum(2 * parameter.numel() for parameter in model.parameters())
    rate = stats["weight_bytes"] * entries[0].rates[1]
    report = (
        f"{args.model} on {describe_processor()}, {threads} threads, `{stats['isa']}` kernels, "
        f"PyTorch {torch.__version__}.\nA ratio above 1 means that Diecast is faster.\n\n"
        f"{tabulate(entries)}\n\n"
        f"Diecast's weights take {stats['weight_bytes'] / wide:.3f} times the memory of bf16. "
        f"Decoding reads them at {rate / 1e9:.1f} GB/s, {rate / bandwidth:.0%} of the measured "
        f"{bandwidth / 1e9:.1f} GB/s.\n"
    )
    print(report)
    if args.write:
        plot(entries, DOCS / "generation.svg")
        page = DOCS / "performance.md"
        marked = r"(?s)(?<=<!-- generation.py -->\n).*?(?=<!-- end -->)"
        page.write_text(re.sub(marked, lambda _: report, page.read_text(), count=1))


if __name__ == "__main__":
    main()
