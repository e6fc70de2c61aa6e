"""What the presets and the README's policy cost two language models in perplexity."""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
import transformers
from measuring import FP8_RULE, read_text
from torch import Tensor

import diecast

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
POLICIES: dict[str, Any] = {
    "`fp8-inference`": "fp8-inference",
    "the README's": Path(__file__).parents[1] / "docs/examples/fp8.yaml",
    "`accelerate`": "accelerate",
    "`fp8_e4m3:channel` for the tied table too": {"version": 1, "rules": [FP8_RULE]},
}
WINDOW = 1024


def perplexity(model: Any, windows: Tensor) -> float:
    losses = [
        torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:])
        for ids in windows
    ]
    return math.exp(torch.stack(losses).mean())


def measure(name: str, count: int) -> list[str]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(read_text()[: 8 * WINDOW * count], return_tensors="pt", verbose=False).input_ids
    windows = ids[0, : WINDOW * count].view(count, WINDOW)
    base = perplexity(model, windows)
    cells = [f"{base:.2f}"]
    for policy in POLICIES.values():
        found = perplexity(diecast.compile(model, windows[:1], policy=policy), windows)
        cells.append(f"{found:.2f} ({found / base - 1:+.2%})")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens each")
    count = parser.parse_args().windows
    torch.set_grad_enabled(False)
    columns = [measure(name, count) for name in MODELS]
    print(f"| policy | {' | '.join(MODELS)} |\n|---|{'--:|' * len(MODELS)}")
    for row in zip(["none: PyTorch in fp32", *POLICIES], *columns, strict=True):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
