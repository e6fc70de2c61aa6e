"""Times steps of AdamW on a small Llama, with fp32 masters and bf16 compute."""

import copy
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gpu_kit.pytorch import llama
from gpu_kit.pytorch.bench import Bench, Export, allow_error, measure_error
from gpu_kit.pytorch.weights import draw_weights

_SIZES = {"layers": 4, "width": 1024, "hidden": 3584, "heads": 8, "key_heads": 2, "words": 8192}
# A loss is one number, so PyTorch's own error in it may be near 0 by chance. The limit is
# therefore a share of how far the loss falls.
_LOSS_LIMIT = 0.1


def _make(is_small: bool, device: torch.device | str) -> tuple[Any, torch.Tensor]:
    sizes, shape = (llama.SMALL, (2, 8)) if is_small else (_SIZES, (4, 512))
    model = llama.make_llama(sizes, torch.float32, device).train()
    return model, torch.randint(sizes["words"], shape, device="cpu" if device == "meta" else device)


def export_trainee(is_small: bool) -> Export:
    model, ids = _make(is_small, "meta")
    return Export(model, (ids,), {"labels": ids.clone()}, policy="bf16-training", train=True)


@dataclass(frozen=True)
class _Run:
    gradients: torch.Tensor
    """Those of the first step, in the order of their names."""
    losses: torch.Tensor
    pass_seconds: float
    """For the forward and the backward pass."""
    optimiser_seconds: float


def _train(bench: Bench, model: torch.nn.Module, find_loss: Callable[[], torch.Tensor]) -> _Run:
    parameters = [parameter for _, parameter in sorted(model.named_parameters())]
    optimiser = torch.optim.AdamW(parameters, lr=1e-4, fused=True)

    def differentiate() -> torch.Tensor:
        with torch.enable_grad():
            loss = find_loss()
            loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    losses, passes, updates = [], [], []
    for step in range(2 if bench.simulates else 6):
        optimiser.zero_grad()
        loss, seconds = bench.time_once(differentiate)
        if step == 0:
            gradients = torch.cat([p.grad.flatten() for p in parameters if p.grad is not None])
        losses.append(float(loss))
        passes.append(seconds)
        updates.append(bench.time_once(optimiser.step)[1])
    return _Run(gradients, torch.tensor(losses), *map(statistics.median, (passes[1:], updates[1:])))


def _train_in_pytorch(bench: Bench, model: Any, ids: torch.Tensor, method: str) -> _Run:
    model = copy.deepcopy(model)

    def find_loss() -> Any:
        with torch.autocast(bench.device.type, torch.bfloat16, enabled=method != "fp32"):
            return model(ids, labels=ids, use_cache=False).loss

    return _train(
        bench, model, bench.compile(find_loss) if method == "torch.compile" else find_loss
    )


def time_training(bench: Bench) -> None:
    model, ids = _make(bench.is_small, bench.device)
    weights = draw_weights(model)
    # Weights that are exact in bf16 would all round their first small updates away.
    for parameter in model.parameters():
        parameter.mul_(1 + 0.01 * torch.randn_like(parameter))
    exact, eager = (_train_in_pytorch(bench, model, ids, method) for method in ("fp32", "eager"))
    limit = allow_error(eager.gradients, exact.gradients)

    def record(method: str, run: _Run) -> None:
        bench.record(
            "forward and backward",
            method,
            milliseconds=run.pass_seconds * 1e3,
            error=measure_error(run.gradients, exact.gradients),
            limit=limit * (1 if method == "diecast" else 2),
        )
        fall = exact.losses[0] - exact.losses[-1]
        bench.record(
            "step with AdamW",
            method,
            milliseconds=(run.pass_seconds + run.optimiser_seconds) * 1e3,
            error=float((run.losses - exact.losses).abs().max() / fall.abs()),
            limit=_LOSS_LIMIT,
        )

    record("eager", eager)
    with bench.attempt("training", "diecast"):
        fast = bench.load("trainee", weights)
        record("diecast", _train(bench, fast, lambda: fast(ids, labels=ids).loss))
    with bench.attempt("training", "torch.compile"):
        record("torch.compile", _train_in_pytorch(bench, model, ids, "torch.compile"))


def check_masters(bench: Bench) -> None:
    """Changes the masters behind slow work on a stream, and steps again with no wait between."""
    model, ids = _make(bench.is_small, bench.device)
    weights = draw_weights(model)
    fast = bench.load("trainee", weights)
    parameters = dict(fast.named_parameters())

    def step() -> torch.Tensor:
        fast.zero_grad()
        with torch.enable_grad():
            (loss := fast(ids, labels=ids).loss).backward()
        # Tensors on different devices cannot be joined, so this checks their places too.
        results: list[Any] = [loss, *(x for p in parameters.values() for x in (p, p.grad)), ids]
        return torch.cat([x.flatten() for x in results])

    changed = {name: 1.01 * weights[name] for name in parameters}
    fast.load_state_dict({name: x.cpu() for name, x in changed.items()})
    expected = step()

    size = 16 if bench.simulates else 8192
    square, stream = bench.draw(size, size), bench.backend.Stream()

    def queue() -> torch.Tensor:
        with bench.backend.stream(stream):
            for _ in range(20):
                torch.mm(square, square)
            for name, parameter in parameters.items():
                parameter.copy_(changed[name])
            return step()

    # The first round loads cuBLAS and fills the stream's pool, which makes the host wait.
    for case in ("behind slow work", "behind slow work, again"):
        fast.load_state_dict({name: weights[name] for name in parameters})
        bench.time_once(step)
        found = bench.time_once(queue)[0]
        bench.record(case, "diecast", error=float((found - expected).abs().max()), limit=0)
