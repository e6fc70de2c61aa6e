"""GPT-2's perplexity under fp8 policies, beside PyTorch's on the same rounded weights."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from measuring import FP8_RULE, read_text
from rounding import round_per_channel, round_unscaled, with_rounded_weights
from torch import Tensor

import diecast

MODEL = "openai-community/gpt2"
TABLE = "transformer.wte.weight"
ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "fp32": Tensor.clone,
    "bf16": Tensor.bfloat16,
    "fp8_e4m3:channel": round_per_channel,
    "fp8_e4m3": round_unscaled,
}
# The storage of the weights, and of the table that the embedding and the head share.
CASES = [(name, name) for name in ROUNDINGS if name != "bf16"] + [("fp8_e4m3:channel", "bf16")]


def perplexity(model: Any, windows: Tensor) -> float:
    losses = [
        torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:])
        for ids in windows
    ]
    return math.exp(torch.stack(losses).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=4, help="of 1024 tokens each")
    count = parser.parse_args().windows
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer(read_text()[: 8192 * count], return_tensors="pt", verbose=False).input_ids
    windows = ids[0, : 1024 * count].view(count, 1024)

    print("| weights | tied table | Diecast, fp32 compute | bf16 compute | PyTorch, fp32 |")
    print("|---|---|--:|--:|--:|")
    for storage, tied in CASES:
        rules = [{**FP8_RULE, "storage": storage, "compute": dtype} for dtype in ("fp32", "bf16")]
        # A bf16 logit near -100 is a multiple of 0.5.
        more = [{"module": "lm_head", "output": "fp32"}, {"name": TABLE, "storage": tied}]
        models = [
            diecast.compile(model, windows[:1], policy={"version": 1, "rules": [rule, *more]})
            for rule in rules
        ]
        reference = with_rounded_weights(model, ROUNDINGS[storage])
        reference.get_parameter(TABLE).copy_(ROUNDINGS[tied](model.get_parameter(TABLE)))
        cells = " | ".join(f"{perplexity(each, windows):.2f}" for each in (*models, reference))
        print(f"| `{storage}` | `{tied}` | {cells} |")


if __name__ == "__main__":
    main()
