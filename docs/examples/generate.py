"""Answers a question with a small chat model, in fp8 and with a KV cache."""

import argparse
import sys
import time
from typing import Any

import torch
import transformers

import diecast

CALL = {"use_cache": True, "logits_to_keep": 1}


def generate(fast: diecast.CompiledModule, prompt: torch.Tensor, end: int, limit: int) -> list[int]:
    """Takes the likeliest token each time."""
    new: list[int] = []
    ids, cache = prompt, None
    while len(new) < limit and end not in new[-1:]:
        result = fast(ids, past_key_values=cache, **CALL)
        ids, cache = result.logits.argmax(-1), result.past_key_values
        new.append(int(ids))
    return new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--target", default="cpu", help="cpu, or a GPU such as sm_90a")
    parser.add_argument("--simulate", action="store_true", help="run that GPU in the simulator")
    options = parser.parse_args()

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    text = options.question
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    prompt = tokenizer(text, return_tensors="pt").input_ids

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    example = torch.zeros(1, 2, dtype=torch.int64)
    fast = diecast.compile(
        model, (example,), CALL, "fp8-inference", options.target, simulate=options.simulate
    )
    del model

    start = time.perf_counter()
    new = generate(fast, prompt, tokenizer.eos_token_id, options.tokens)
    seconds = time.perf_counter() - start
    print(tokenizer.decode(new, skip_special_tokens=True))
    print(f"{len(new)} tokens in {seconds:.2f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
