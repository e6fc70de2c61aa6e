"""Times models after `diecast.apply`, beside themselves as they were and beside its peers."""

import argparse
import copy
import functools
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import decoders
import diffusers
import torch
import transformers
from measuring import FP8_RULE, describe_processor
from rounding import round_per_channel, with_rounded_weights
from torch import Tensor, nn

import diecast

POLICY = {"version": 1, "rules": [FP8_RULE]}
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Relative L2 errors. bf16 arithmetic gives about 0.02, and 8-bit weights up to 0.15.
TOLERANCE, ROUNDED_TOLERANCE = 0.06, 0.25
Work = Callable[[], object]


def take_turns(works: Mapping[str, Work], rounds: int, repeats: int = 1) -> dict[str, float]:
    """The median seconds of a call of each."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            seconds[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(each) for name, each in seconds.items()}


def check(name: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    error = float(torch.dist(found.float(), expected.float()) / expected.float().norm())
    print(f"{name}: off by {error:.3f}", file=sys.stderr)
    if not error <= tolerance:
        sys.exit(f"expected an error of at most {tolerance}")


def load_small() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.bfloat16)


def make_large() -> Any:
    """The shapes of Llama 3.2 1B."""
    sizes: dict[str, Any] = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256}
    sizes |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True)
    make: Any = transformers.AutoModelForCausalLM.from_config
    return make(config, dtype=torch.bfloat16).eval()


def with_torchao(model: Any, config: str) -> Any:
    """The head is untied, since torchao quantises only linear layers."""
    from torchao import quantization  # type: ignore[import-untyped]

    model = copy.deepcopy(model)
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.clone())
    quantization.quantize_(model, getattr(quantization, config)())
    return model


def time_generation(model: Any, rounds: int) -> dict[str, float]:
    """Seconds for each token. The prompt is one token, so that every product has one row."""
    prompt = torch.tensor([[504]])
    expected = with_rounded_weights(copy.deepcopy(model).float(), round_per_channel)(prompt).logits
    ours = diecast.apply(copy.deepcopy(model), POLICY)
    check("Diecast", ours(prompt).logits, expected, TOLERANCE)
    peers = {
        "PyTorch, bf16": model,
        "accelerate's fp8 hooks": decoders.with_hooks(model).module,
        "torchao, fp8 weights": with_torchao(model, "Float8WeightOnlyConfig"),
        "torchao, int8 weights": with_torchao(model, "Int8WeightOnlyConfig"),
    }
    works, counts = {}, {}
    for name, each in ({"Diecast, fp8": ours} | peers).items():
        if name in peers:
            check(name, each(prompt).logits, model(prompt).logits, ROUNDED_TOLERANCE)
        once = take_turns({name: functools.partial(each, prompt)}, 1)[name]
        counts[name] = count = max(2, min(32, round(2 / once)))
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        works[name] = functools.partial(each.generate, prompt, do_sample=False, **lengths)
    return {name: seconds / counts[name] for name, seconds in take_turns(works, rounds).items()}


def report_generation(rounds: int) -> None:
    small, large = (time_generation(make(), rounds) for make in (load_small, make_large))
    print("| `generate`, tokens/s | SmolLM2-135M | ratio | Llama, 1.2B | ratio |")
    print("|---|--:|--:|--:|--:|")
    for name in small:
        cells = (f"{1 / x[name]:.2f} | {x[name] / x['Diecast, fp8']:.2f}" for x in (small, large))
        print(f"| {name} | {' | '.join(cells)} |")


def report_calls(rounds: int) -> None:
    plain = nn.Linear(32, 32, bias=False, dtype=torch.bfloat16)
    weights = {"plain": plain.weight, "fused": diecast.apply(copy.deepcopy(plain), POLICY).weight}
    x = torch.ones(1, 32, dtype=torch.bfloat16)
    works = {name: functools.partial(nn.functional.linear, x, w) for name, w in weights.items()}
    micros = {name: 1e6 * each for name, each in take_turns(works, rounds, 5000).items()}
    print(f"`F.linear` on 32x32 takes {micros['fused']:.1f} us, from {micros['plain']:.1f} us.")


def make_convolutional() -> dict[str, tuple[Any, tuple[Any, ...]]]:
    """Models with random weights, and the arguments of a call."""
    library: Any = diffusers
    stages = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    resnet = transformers.ResNetModel(transformers.ResNetConfig(**stages))  # type: ignore[arg-type, no-untyped-call]
    blocks = {"down_block_types": ["DownBlock2D"] * 3, "up_block_types": ["UpBlock2D"] * 3}
    unet = library.UNet2DModel(block_out_channels=(64, 128, 256), **blocks)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3}
    blocks |= {"up_block_types": ["UpDecoderBlock2D"] * 3}
    vae = library.AutoencoderKL(block_out_channels=(64, 128, 256), **blocks)
    return {
        "ResNet-18, 224x224": (resnet, (torch.randn(1, 3, 224, 224),)),
        "UNet, 64x64": (unet, (torch.randn(1, 3, 64, 64), 10)),
        "VAE decoder, 128x128": (vae.decoder, (torch.randn(1, 4, 32, 32),)),
    }


def report_convolutions(rounds: int) -> None:
    """In bf16 only where that is the faster dtype, since a slow baseline would hide our costs."""
    dtype = torch.bfloat16 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32
    policy = {"version": 1, "rules": [{"kind": "weight", "storage": FP8_RULE["storage"]}]}
    print(f"| {dtype}, ms | before | after | speed |\n|---|--:|--:|--:|")
    for name, (model, (x, *rest)) in make_convolutional().items():
        pair = {"before": model.to(dtype).eval()}
        pair["after"] = diecast.apply(copy.deepcopy(model), policy)
        works = {key: functools.partial(each, x.to(dtype), *rest) for key, each in pair.items()}
        check(name, works["after"]()[0], works["before"]()[0], ROUNDED_TOLERANCE)
        before, after = take_turns(works, 3 * rounds).values()
        print(f"| {name} | {1e3 * before:.1f} | {1e3 * after:.1f} | {before / after:.2f} |")


def read_status(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def report_memory(_: int) -> None:
    model = make_large()
    largest = max(each.nbytes for each in model.parameters()) / 2**20
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = read_status("VmRSS")
    diecast.apply(model, POLICY)
    print(
        f"`apply` on the Llama adds at most {read_status('VmHWM') - before:.0f} MiB, and ends "
        f"{before - read_status('VmRSS'):.0f} MiB lower. Its largest tensor has {largest:.0f} MiB."
    )


PARTS = {
    "memory": report_memory,
    "calls": report_calls,
    "convolutions": report_convolutions,
    "generation": report_generation,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5, help="the median counts")
    args = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    warnings.simplefilter("ignore", diecast.DiecastWarning)
    print(f"{describe_processor()}, {threads} threads, PyTorch {torch.__version__}.")
    for part in args.parts:
        print(flush=True)
        PARTS[part](args.rounds)


if __name__ == "__main__":
    main()
