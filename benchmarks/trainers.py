"""One rank of a training job, in Diecast or PyTorch, for the two training benchmarks."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from measuring import read_text, run_command
from torch import Tensor

import diecast

RANKS = 2


class Loss(torch.nn.Module):
    """A language model's loss on its own input."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Any:
        return self.model(input_ids=ids, labels=ids, use_cache=False).loss


def load(name: str) -> Loss:
    """In fp32 and in eval mode, which turns dropout off."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    return Loss(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)).eval()


def read_batches(name: str, steps: int, batch: int, length: int) -> Tensor:
    """Consecutive tokens of the text, as [step, rank, batch, length]."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=sys.maxsize)
    ids, count = tokenizer(read_text())["input_ids"], steps * RANKS * batch * length
    if len(ids) < count:
        sys.exit(f"expected at most the text's {len(ids)} tokens, found {count}; ask for fewer")
    return torch.tensor(ids[:count]).view(steps, RANKS, batch, length)


def compile_model(
    model: Loss, example: Tensor, gather: str, compute: str = "bf16"
) -> torch.nn.Module:
    """With fp32 masters and sums, and matrices that are gathered as `gather`."""
    rules = [
        {"module": "*", "compute": compute},
        {"kind": ["weight", "embedding"], "gather": gather},
    ]
    policy = {"version": 1, "rules": rules}
    return diecast.compile(
        model, example, policy=policy, train=True, gather="collective", threads=1
    )


def stepper(model: torch.nn.Module, rate: float) -> Callable[[Tensor], float]:
    """The function that takes an AdamW step on a batch, and returns its loss."""
    optimiser = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)

    def step(ids: Tensor) -> float:
        loss = model(ids)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return float(loss.detach())

    return step


def release_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def own_rank() -> int:
    return int(os.environ["RANK"])


def launch(script: str, arguments: Sequence[object]) -> None:
    """Runs `script` on each rank, with one thread."""
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    settings = [f"--nproc-per-node={RANKS}", "--local-addr=127.0.0.1", "--"]
    run_command(*torchrun, *settings, Path(script).resolve(), *arguments)
