"""Measures the peak memory of compiling a checkpoint from the meta device, and `diecast.load`."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
import transformers

import diecast

IDS, CALL = torch.zeros(1, 4, dtype=torch.int64), {"use_cache": True, "logits_to_keep": 1}
# The two models have the same graph, and the large one has 2 GiB of bf16 weights.
WIDTHS = {"tiny": 64, "large": 4096}


def build_on_meta(source: str) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.from_pretrained(source)
    build: Callable[..., transformers.PreTrainedModel] = (
        transformers.AutoModelForCausalLM.from_config
    )
    with torch.device("meta"):
        return build(config, dtype=torch.bfloat16)


def write_checkpoint(folder: Path, width: int) -> None:
    transformers.LlamaConfig(
        num_hidden_layers=4,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // 32,
        vocab_size=256,
    ).save_pretrained(folder)
    for index, (name, x) in enumerate(build_on_meta(str(folder)).state_dict().items()):
        values = (0.02 * torch.randn(x.shape[-1])).bfloat16().expand(x.shape).contiguous()
        safetensors.torch.save_file({name: values}, folder / f"{index}.safetensors")


def measure_compile(source: str, saved: str) -> dict[str, float]:
    model = build_on_meta(source)
    fast = diecast.compile(model, IDS, CALL, "fp8-inference", weights=source)
    fast(IDS, **CALL)
    # getrusage would count the peak of the process that started this one.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    peak = 1024 * max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    if saved:
        fast.save(saved)
    return {"peak": peak, "fp8": sum(x.numel() for x in model.parameters())}


def measure_load(saved: str) -> dict[str, float]:
    load = diecast.load
    import transformers.modeling_outputs  # noqa: F401

    start = time.perf_counter()
    load(saved)
    return {"seconds": time.perf_counter() - start}


def run_apart(*arguments: object) -> dict[str, float]:
    command = [sys.executable, __file__, "--measure", *map(str, arguments)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="to load, or empty"
    )
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure = measure_compile if len(options.measure) == 2 else measure_load
        print(json.dumps(measure(*options.measure)))
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size, width in WIDTHS.items():
            write_checkpoint(folder / size, width)
        tiny, large = (run_apart(folder / size, "") for size in WIDTHS)
        more, base, fp8 = (
            n / 2**20 for n in (large["peak"] - tiny["peak"], tiny["peak"], large["fp8"])
        )
        print(f"{fp8:.0f} MiB of fp8 peak {more:.0f} MiB above {base:.0f}: {more / fp8:.2f} times")
        if options.model:
            run_apart(options.model, folder / "saved")
            print(f"diecast.load takes {run_apart(folder / 'saved')['seconds']:.2f} s")


if __name__ == "__main__":
    main()
