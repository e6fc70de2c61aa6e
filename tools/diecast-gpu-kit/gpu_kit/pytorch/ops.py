"""Times the single ops that `diecast.apply` runs, on fp8 weights, beside PyTorch's in bf16."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from diecast.inplace import devices, ops
from diecast.inplace.decisions import Encoding
from diecast.inplace.gpus import Gpu
from diecast.inplace.kernels import Kind, Spec
from diecast.inplace.simulated import Simulator
from gpu_kit.pytorch.bench import Bench
from gpu_kit.pytorch.weights import draw_matrix

_BF16, _EXPERTS = torch.bfloat16, 8
_MATRIX, _STACK = (Encoding("fp8_e4m3:channel", channels) for channels in ((0,), (0, 1)))

Op = Callable[..., Tensor]


def _shape(is_small: bool) -> tuple[int, int]:
    return (48, 64) if is_small else (14336, 4096)


def list_specs(is_small: bool) -> list[Spec]:
    """The kit has no compiler, so these are compiled ahead, each in the folder of its kind."""
    matrix = (_MATRIX.format, _MATRIX.channels, _shape(is_small), _BF16)
    stack = (_STACK.format, _STACK.channels, (_EXPERTS, *_shape(is_small)), _BF16)
    return [
        Spec(Kind.DECODE, *matrix),
        Spec(Kind.LOOKUP, *matrix),
        Spec(Kind.LINEAR, *matrix, _BF16, 1, _BF16, _BF16),
        Spec(Kind.EXPERTS, *stack, _BF16, 1, _BF16, _BF16),
    ]


def _captured(op: Op) -> Op:
    """Replays a CUDA graph of the op, which leaves out the time of Python and of the launches."""

    @functools.cache
    def capture(*inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = op(*inputs)
        return graph, result.zero_()

    def replay(*inputs: Tensor) -> Tensor:
        graph, result = capture(*inputs)
        graph.replay()
        return result

    return replay


def _compare(
    bench: Bench, cases: Mapping[str, tuple[Tensor, ...]], ours: Op, theirs: Op, exact: Op
) -> None:
    methods = {"diecast": ours, "eager": theirs}
    if not bench.simulates:
        methods |= {f"{name} graph": _captured(op) for name, op in methods.items()}
    bench.compare(cases, methods, exact)


def _time_matrix(bench: Bench) -> None:
    n, k = _shape(bench.is_small)
    weight = bench.draw(n, k)
    draw_matrix(weight)
    planes, seconds = bench.time(lambda: ops.encode(weight, _MATRIX, "weight", saturates=False))
    # The weight is exact in its format.
    error = (planes[0].float() * planes[1] - weight).abs().max().item()
    bench.record("encode", "diecast", microseconds=seconds * 1e6, error=error, limit=0)
    _compare(
        bench,
        {"decode": ()},
        lambda: ops.decode(planes, _MATRIX, _BF16),
        weight.clone,
        weight.float,
    )
    counts = [1, 9] if bench.is_small else [1, 16, 256, 4096]
    _compare(
        bench,
        {f"lookup, {m} rows": (torch.randint(n, (m,), device=bench.device),) for m in counts},
        lambda ids: ops.lookup(ids, planes, _MATRIX, _BF16),
        lambda ids: functional.embedding(ids, weight),
        lambda ids: weight[ids].float(),
    )
    _compare(
        bench,
        {f"linear, {m} rows": (bench.draw(m, k),) for m in counts},
        lambda x: ops.linear(x, planes, _MATRIX, 1, None, _BF16, _BF16),
        lambda x: functional.linear(x, weight),
        lambda x: x.float() @ weight.float().T,
    )


def _time_stack(bench: Bench) -> None:
    n, k = _shape(bench.is_small)
    stack = bench.draw(_EXPERTS, n, k)
    draw_matrix(stack)
    planes = ops.encode(stack, _STACK, "stack", saturates=False)
    every = torch.arange(_EXPERTS, device=bench.device)

    def draw(rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The rows come sorted by expert, as PyTorch needs them."""
        numbers = torch.randint(_EXPERTS, (rows,), device=bench.device).sort().values
        return bench.draw(rows, k), numbers, (numbers <= every[:, None]).sum(1).to(torch.int32)

    def exact(x: Tensor, numbers: Tensor, _: Tensor) -> Tensor:
        return torch.cat([x[numbers == e].float() @ stack[e].float().T for e in range(_EXPERTS)])

    _compare(
        bench,
        {f"experts, {m} rows": draw(m) for m in ([9] if bench.is_small else [2, 128, 4096])},
        lambda x, numbers, _: ops.experts(x, numbers, planes, _STACK, 2, _BF16, _BF16),
        lambda x, _, ends: functional.grouped_mm(x, stack.mT, offs=ends),
        exact,
    )


def time_ops(bench: Bench) -> None:
    folder = bench.find("ops")

    def find_artifact(spec: Spec, _: Path) -> Path:
        return folder / spec.kind.name / "artifact"

    if bench.simulates:
        gpu: Gpu = Simulator((folder / "target").read_text())
    else:
        gpu = Gpu(torch.device("cuda", torch.cuda.current_device()))
    gpu.compile = find_artifact  # type: ignore[assignment]
    with devices.using(gpu):
        _time_matrix(bench)
        _time_stack(bench)
