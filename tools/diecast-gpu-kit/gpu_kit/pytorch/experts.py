"""Times a layer of Mixtral's experts with fp8 weights, beside PyTorch's grouped GEMM in bf16."""

import torch
from torch.nn import functional

from gpu_kit.pytorch.bench import Bench, Export
from gpu_kit.pytorch.weights import draw_weights

_EXPERTS, _CHOSEN = 8, 2


def _gate(both: torch.Tensor) -> torch.Tensor:
    gate, up = both.chunk(2, dim=-1)
    return functional.silu(gate) * up


def _mix(results: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    return (results.view(-1, _CHOSEN, results.shape[-1]) * shares.unsqueeze(-1)).sum(dim=1)


class Experts(torch.nn.Module):
    """The routing is an input: with a router, a last bit could send a token elsewhere."""

    def __init__(self, is_small: bool, device: torch.device | str) -> None:
        super().__init__()
        self.width, hidden = (64, 48) if is_small else (4096, 14336)

        def make(*shape: int) -> torch.nn.Parameter:
            data = torch.empty(_EXPERTS, *shape, dtype=torch.bfloat16, device=device)
            return torch.nn.Parameter(data)

        self.gate_up_proj, self.down_proj = make(2 * hidden, self.width), make(self.width, hidden)

    def forward(self, x: torch.Tensor, ids: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """As the exporter traces transformers. PyTorch would copy a matrix for each token."""
        rows, ids = x.repeat_interleave(_CHOSEN, dim=0), ids.reshape(-1)
        hidden = _gate(torch.bmm(self.gate_up_proj[ids], rows.unsqueeze(-1)).squeeze(-1))
        return _mix(torch.bmm(self.down_proj[ids], hidden.unsqueeze(-1)).squeeze(-1), shares)

    def grouped(self, x: torch.Tensor, ids: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """As transformers computes on a GPU, with the rows sorted by expert."""
        ids, order = ids.reshape(-1).sort()
        every = torch.arange(_EXPERTS, device=x.device)
        ends = (ids <= every[:, None]).sum(dim=1).to(torch.int32)
        hidden = _gate(functional.grouped_mm(x[order // _CHOSEN], self.gate_up_proj.mT, offs=ends))
        return _mix(
            functional.grouped_mm(hidden, self.down_proj.mT, offs=ends)[order.argsort()], shares
        )

    def exact(self, x: torch.Tensor, ids: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        result = torch.zeros_like(x, dtype=torch.float32)
        for expert in range(_EXPERTS):
            tokens, slots = torch.where(ids == expert)
            hidden = _gate(x[tokens].float() @ self.gate_up_proj[expert].float().T)
            result[tokens] += (
                hidden @ self.down_proj[expert].float().T * shares[tokens, slots, None]
            )
        return result

    def draw_inputs(self, tokens: int, device: torch.device | str) -> tuple[torch.Tensor, ...]:
        shares, ids = torch.rand(tokens, _EXPERTS, device=device).topk(_CHOSEN)
        return torch.randn(tokens, self.width, device=device).bfloat16(), ids, shares.bfloat16()


def export_experts(is_small: bool) -> Export:
    model, axes = (
        Experts(is_small, "meta"),
        {name: {0: "tokens"} for name in ("x", "ids", "shares")},
    )
    return Export(model, model.draw_inputs(5, "cpu"), dynamic=axes, policy="fp8-inference")


def time_experts(bench: Bench) -> None:
    model = Experts(bench.is_small, bench.device)
    fast = bench.load("experts", draw_weights(model))
    counts = [9] if bench.is_small else [1, 64, 2048]
    cases = {f"{count} tokens": model.draw_inputs(count, bench.device) for count in counts}
    compiled = bench.compile(model.grouped)
    bench.compare(
        cases, {"diecast": fast, "eager": model.grouped, "torch.compile": compiled}, model.exact
    )
