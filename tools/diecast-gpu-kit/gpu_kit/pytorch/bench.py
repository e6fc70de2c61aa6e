"""What the steps share: loading a module, timing, judging results, and recording figures."""

import functools
import json
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

import diecast

T = TypeVar("T")

# An error may be this many times that of PyTorch in bf16, both against PyTorch in fp32.
_MARGIN = 1.5
# Where PyTorch's own error were as large, the comparison would show nothing.
_LARGEST_ERROR = 0.25
_ROUNDS, _ROUND_SECONDS = 3, 0.1


@dataclass(frozen=True)
class Export:
    """The arguments with which a model is compiled, on the machine that builds the kit."""

    model: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    policy: str | None = None
    train: bool = False


def measure_error(found: torch.Tensor, exact: torch.Tensor) -> float:
    """The relative L2 distance."""
    if found.shape != exact.shape:
        raise ValueError(f"expected the shape {[*exact.shape]}, found {[*found.shape]}")
    exact = exact.float()
    return float((found.to(exact.device).float() - exact).norm() / exact.norm())


def allow_error(narrow: torch.Tensor, exact: torch.Tensor) -> float:
    """The largest error that passes, where `narrow` is what PyTorch gives in bf16."""
    return min(_LARGEST_ERROR, _MARGIN * measure_error(narrow, exact))


class Bench:
    def __init__(self, artifacts: Path, records: Path, simulates: bool, is_small: bool) -> None:
        self._artifacts, self._records = artifacts, records
        self.simulates, self.is_small = simulates, is_small
        self.device = torch.device("cpu" if simulates else "cuda")
        # torch.cpu has the same functions as torch.cuda, so the simulator runs the same lines.
        self.backend: Any = torch.get_device_module(self.device)
        self.faults: list[str] = []

    def find(self, model: str) -> Path:
        return self._artifacts / (f"{model}-small" if self.is_small else model)

    def load(self, model: str, weights: Mapping[str, torch.Tensor]) -> diecast.CompiledModule:
        fast, seconds = self.time_once(
            lambda: diecast.load(self.find(model), weights=weights, simulate=self.simulates)
        )
        self.record(model, "load", seconds=seconds)
        return fast

    def compile(self, function: Callable[..., T], mode: str = "default") -> Callable[..., T]:
        """Beside the simulator it only traces, as generating code for the CPU shows nothing."""
        how: dict[str, Any] = {"backend": "eager"} if self.simulates else {"mode": mode}
        return torch.compile(function, fullgraph=True, dynamic=False, **how)

    def draw(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=torch.bfloat16)

    def time_once(self, work: Callable[[], T]) -> tuple[T, float]:
        """By the host's clock, from an idle GPU to an idle GPU."""
        self.backend.synchronize()
        start = time.perf_counter()
        result = work()
        self.backend.synchronize()
        return result, time.perf_counter() - start

    def time(self, work: Callable[[], T]) -> tuple[T, float]:
        """The last result, and the median time of one call among many that follow each other."""

        def repeat(count: int) -> T:
            for _ in range(count - 1):
                work()
            return work()

        self.time_once(lambda: repeat(1 if self.simulates else 3))
        result, seconds = self.time_once(work)
        count, times = max(1, int(_ROUND_SECONDS / seconds)), []
        for _ in range(0 if self.simulates else _ROUNDS):
            result, total = self.time_once(lambda: repeat(count))
            times.append(total / count)
        return result, statistics.median(times or [seconds])

    def record(self, case: str, method: str, **figures: float) -> None:
        """Writes at once, so that a later hang loses nothing. An `error` is held to its `limit`."""
        is_right = "error" not in figures or figures["error"] <= figures["limit"]
        if not is_right:
            self.faults.append(f"{case}, {method}")
        with self._records.open("a") as file:
            line = {"case": case, "method": method, "right": is_right, **figures}
            print(json.dumps(line), file=file)
        text = "  ".join(f"{name}={value:.4g}" for name, value in figures.items())
        print(f"> {case:<26} {method:<14} {text}{'' if is_right else '  WRONG'}", flush=True)

    @contextmanager
    def attempt(self, case: str, method: str) -> Iterator[None]:
        """Lets the other cases and methods run if this one raises."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.faults.append(f"{case}, {method}")
            print(f"> {case:<26} {method:<14} raised {error!r:.150}", flush=True)

    def compare(
        self,
        cases: Mapping[str, tuple[torch.Tensor, ...]],
        methods: Mapping[str, Callable[..., torch.Tensor]],
        exact: Callable[..., torch.Tensor],
    ) -> None:
        """Times and checks each method on all cases, before the next method can fail or hang.

        The method `eager` sets the limit. Those of PyTorch get twice that, as they are not on
        trial: their check is that they compute the same thing.
        """
        references = {case: exact(*inputs) for case, inputs in cases.items()}
        limits = {c: allow_error(methods["eager"](*cases[c]), references[c]) for c in cases}
        for method, function in methods.items():
            for case, inputs in cases.items():
                with self.attempt(case, method):
                    result, seconds = self.time(functools.partial(function, *inputs))
                    error = measure_error(result, references[case])
                    limit = limits[case] * (1 if method.startswith("diecast") else 2)
                    self.record(case, method, microseconds=seconds * 1e6, error=error, limit=limit)
