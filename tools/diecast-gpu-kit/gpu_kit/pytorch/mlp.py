"""Uses Llama-8B's gated MLP to time a call, and to check streams and new weights."""

import copy
import tempfile
import time

import torch

import diecast
from gpu_kit.pytorch.bench import Bench, Export, allow_error, measure_error
from gpu_kit.pytorch.weights import draw_weights


class Mlp(torch.nn.Module):
    def __init__(self, is_small: bool, device: torch.device | str) -> None:
        super().__init__()
        self.width, hidden = (64, 96) if is_small else (4096, 14336)

        def make(inputs: int, outputs: int) -> torch.nn.Linear:
            return torch.nn.Linear(inputs, outputs, False, device, torch.bfloat16)

        self.gate_proj, self.up_proj = make(self.width, hidden), make(self.width, hidden)
        self.down_proj = make(hidden, self.width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = torch.nn.functional.silu(self.gate_proj(x)) * self.up_proj(x)
        result: torch.Tensor = self.down_proj(hidden)
        return result

    def exact(self, x: torch.Tensor) -> torch.Tensor:
        return copy.deepcopy(self).float().forward(x.float())

    def judge(self, x: torch.Tensor, found: torch.Tensor) -> dict[str, float]:
        exact = self.exact(x)
        return {"error": measure_error(found, exact), "limit": allow_error(self(x), exact)}


def export_mlp(is_small: bool) -> Export:
    model = Mlp(is_small, "meta")
    x = torch.zeros(3, model.width, dtype=torch.bfloat16)
    return Export(model, (x,), dynamic={"x": {0: "rows"}}, policy="fp8-inference")


def _load(bench: Bench) -> tuple[Mlp, diecast.CompiledModule]:
    model = Mlp(bench.is_small, bench.device)
    return model, bench.load("mlp", draw_weights(model))


def time_mlp(bench: Bench) -> None:
    model, fast = _load(bench)
    counts = [5] if bench.is_small else [1, 16, 256, 4096]
    cases = {f"{rows} rows": (bench.draw(rows, model.width),) for rows in counts}
    compiled = bench.compile(model.forward)
    bench.compare(cases, {"diecast": fast, "eager": model, "torch.compile": compiled}, model.exact)


def check_streams(bench: Bench) -> None:
    """Queues calls on two streams in turn, each behind slow work that writes its input last."""
    model, fast = _load(bench)
    values = bench.draw(6, 16, model.width)
    alone = torch.stack([bench.time_once(lambda x=x: fast(x))[0] for x in values])  # type: ignore[misc]
    bench.record("one stream", "diecast", **model.judge(values, alone))

    size = 16 if bench.simulates else 8192
    square, streams = bench.draw(size, size), [bench.backend.Stream() for _ in range(2)]
    inputs, outputs = torch.full_like(values, torch.nan), torch.full_like(alone, torch.nan)

    def queue() -> float:
        start = time.perf_counter()
        for i, value in enumerate(values):
            with bench.backend.stream(streams[i % 2]):
                for _ in range(20):
                    torch.mm(square, square)
                outputs[i] = fast(inputs[i].copy_(value))
        return time.perf_counter() - start

    # The first round loads cuBLAS and fills each stream's pool, which makes the host wait.
    for case in ("two streams", "two streams, again"):
        inputs.fill_(torch.nan)
        outputs.fill_(torch.nan)
        queued, done = bench.time_once(queue)
        fast.synchronize()
        figures = {"seconds_to_queue": queued, "seconds_to_finish": done}
        bench.record(case, "diecast", **figures, error=measure_error(outputs, alone), limit=0)


def check_new_weights(bench: Bench) -> None:
    """Replaces the weights of a live module from each kind of memory, then saves and loads it."""
    model, fast = _load(bench)
    x = bench.draw(16, model.width)
    for case, device in (("from the GPU", bench.device), ("from the host", torch.device("cpu"))):
        earlier = copy.deepcopy(model)
        weights = {name: w.to(device) for name, w in draw_weights(model).items()}
        # Nothing waits for this call, which must still see the earlier weights.
        queued, start = fast(x), time.perf_counter()
        fast.load_state_dict(weights)
        result = fast(x)
        fast.synchronize()
        seconds = time.perf_counter() - start
        bench.record(f"before those {case}", "diecast", **earlier.judge(x, queued))
        bench.record(case, "diecast", seconds=seconds, **model.judge(x, result))

    with tempfile.TemporaryDirectory() as folder:
        fast.save(folder)
        # The simulator serves one module at a time.
        del fast
        error = measure_error(diecast.load(folder, simulate=bench.simulates)(x), result)
    bench.record("saved and loaded", "diecast", error=error, limit=0)
