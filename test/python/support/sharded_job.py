"""One of two ranks, which checks its compiled modules against PyTorch: sharded_job.py FOLDER.

The reference is a plain model that takes both ranks' batches.
"""

import copy
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import diecast
from rank_checks import run_checks

X = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))


class Tied(torch.nn.Module):
    """Rank 1 holds 2 of a weight's 5 rows, and none of `row`."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(5, 5) for _ in range(2))
        self.layers[1].weight = self.layers[0].weight
        self.gain = torch.nn.Parameter(torch.tensor(1.5))
        self.row = torch.nn.Parameter(torch.randn(1, 5))

    def forward(self, x):
        return (self.layers[1](self.layers[0](x).tanh()) * self.gain + self.row).square().mean()


class Heads(torch.nn.Module):
    """Column-wise mxfp8 splits the 96 rows of `a` as 64 and 32, where DTensor has 48 and 48."""

    def __init__(self):
        super().__init__()
        self.a, self.b = (torch.nn.Linear(32, rows, bias=False) for rows in (96, 64))
        self.a.weight.data = torch.randint(-4, 5, (96, 32)).float()
        self.b.weight.data = torch.randint(-4, 5, (64, 32)).float()

    def forward(self, x):
        return self.a(x), self.b(x)


class Scaled(torch.nn.Module):
    """Its first parameter is a scalar, as CLIP's is."""

    def __init__(self):
        super().__init__()
        self.offset = torch.nn.Parameter(torch.tensor(1.0))
        self.weight = torch.nn.Parameter(torch.ones(2))

    def forward(self, x):
        return (self.weight * x).sum() + self.offset


class Job:
    def __init__(self, folder):
        torch.manual_seed(0)
        self.folder, self.model = folder, Tied()
        self.start = copy.deepcopy(self.model.state_dict())
        self.fast = diecast.compile(self.model, X[0], train=True, threads=1)
        self.rank = self.fast.stats()["rank"]

    def run(self, name):
        for module in self.model, self.fast:
            module.load_state_dict(self.start)
            module.zero_grad()
        getattr(self, f"check_{name}")()

    def backward(self, module, step):
        ranks = [self.rank] if module is self.fast else [0, 1]
        for rank in ranks:
            (module(X[(step + rank) % 3]) / len(ranks)).backward()

    def train(self, module, optimiser, steps=range(3)):
        norms = []
        for step in steps:
            self.backward(module, step)
            norms.append(float(torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)))
            optimiser.step()
            optimiser.zero_grad()
        return norms

    def adamw(self, module, **options):
        return torch.optim.AdamW(module.parameters(), lr=0.05, **options)

    def assert_same(self, **tolerances):
        assert_close(self.fast.full_state_dict(), dict(self.model.state_dict()), **tolerances)
        assert_close(self.fast(X[self.rank]), self.model(X[self.rank]), **tolerances)

    def check_parameters_are_laid_out_as_fsdp2s(self):
        weight, gain = self.fast.layers[0].weight, self.fast.gain
        assert (weight.placements, gain.placements) == ((Shard(0),), (Replicate(),))
        assert weight.to_local().equal(self.model.layers[0].weight.chunk(2)[self.rank])
        assert (self.fast.row.shape, len(self.fast.row.to_local())) == ((1, 5), 1 - self.rank)

    def check_clipping_and_optimisers(self):
        for options in {"foreach": False}, {"foreach": True}, {"fused": True}:
            norms = [self.train(m, self.adamw(m, **options)) for m in (self.fast, self.model)]
            assert max(norms[1]) > 0.5
            assert_close(*map(torch.tensor, norms))
            self.assert_same()

    def check_a_matrix_optimiser(self):
        for module in self.fast, self.model:
            self.train(module, torch.optim.Muon([module.layers[0].weight], lr=0.1), [0])
        # Muon works in bf16.
        self.assert_same(rtol=0.01, atol=0.005)
        assert not self.model.layers[0].weight.allclose(self.start["layers.0.weight"], atol=0.03)

    def check_an_overflow_on_one_rank_skips_the_step_on_all(self):
        model, x = Scaled(), torch.tensor([1e37, 1])
        fast, scaler = diecast.compile(model, x, train=True), torch.amp.GradScaler("cpu")
        scaler.scale(fast(x)).backward()
        scaler.step(self.adamw(fast))
        assert_close(fast.full_state_dict(), dict(model.state_dict()))

    def check_state_dicts_load(self):
        self.train(self.model, self.adamw(self.model))
        self.train(self.fast, self.adamw(self.fast))
        shards = copy.deepcopy(self.fast.state_dict())
        rows = {name: x.to_local() for name, x in shards.items()}
        replicas = {name: x.redistribute(placements=[Replicate()]) for name, x in shards.items()}
        for saved in shards, rows, replicas, self.fast.full_state_dict():
            self.fast.load_state_dict(self.start)
            assert_close(self.fast.full_state_dict(), dict(self.start), rtol=0, atol=0)
            self.fast.load_state_dict(saved)
            self.assert_same()

    def check_another_ranks_state_dict_is_refused(self):
        torch.save(self.fast.state_dict(), self.folder / f"{self.rank}.pt")
        dist.barrier()
        self.fast.load_state_dict(torch.load(self.folder / f"{self.rank}.pt"))
        with pytest.raises(RuntimeError, match="row holds another rank's rows"):
            self.fast.load_state_dict(dict(torch.load(self.folder / f"{1 - self.rank}.pt")))
        self.assert_same()

    def check_a_distributed_checkpoint_resumes(self):
        self.train(self.model, self.adamw(self.model), range(4))
        optimiser, place = self.adamw(self.fast), self.folder / "checkpoint"
        self.train(self.fast, optimiser, range(2))
        dcp.save(dict(enumerate(get_state_dict(self.fast, optimiser))), checkpoint_id=place)
        self.fast.load_state_dict(self.start)
        optimiser = self.adamw(self.fast)
        weights, moments = get_state_dict(self.fast, optimiser)
        dcp.load({0: weights, 1: moments}, checkpoint_id=place)
        set_state_dict(self.fast, optimiser, model_state_dict=weights, optim_state_dict=moments)
        self.train(self.fast, optimiser, range(2, 4))
        self.assert_same()

    def check_an_optimisers_plain_rows_can_be_upgraded(self):
        """With the changelog's code."""
        self.train(self.model, self.adamw(self.model), range(4))
        optimiser = self.adamw(self.fast)
        self.train(self.fast, optimiser, range(2))
        saved = optimiser.state_dict()
        saved["state"] = {
            index: {k: x.to_local() if isinstance(x, DTensor) else x for k, x in state.items()}
            for index, state in saved["state"].items()
        }
        optimiser.load_state_dict(saved)
        changelog = (Path(__file__).parents[3] / "CHANGELOG.md").read_text()
        (code,) = (part for part in changelog.split("```") if "distribute_tensor" in part)
        exec(code.removeprefix("python"), {"torch": torch, "optimiser": optimiser})
        self.train(self.fast, optimiser, range(2, 4))
        self.assert_same()

    def check_a_change_before_backward_is_an_error(self):
        loss = self.fast(X[self.rank])
        with torch.no_grad():
            self.fast.gain.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def check_assigned_values_are_taken_or_refused(self):
        old = self.fast.row
        self.model.row.data = torch.ones(1, 5)
        new = distribute_tensor(torch.ones(1, 5), old.device_mesh, old.placements)
        self.fast.row = torch.nn.Parameter(new)
        self.assert_same()
        self.fast.row = torch.nn.Parameter(torch.ones(1, 5))
        with pytest.raises(diecast.RunError, match="'row' to stay a DTensor"):
            self.fast(X[0])
        self.fast.row = old
        old.data = old.data + 1
        with pytest.raises(diecast.RunError, match=r"ignores `p\.data = x`"):
            self.fast(X[0])

    def check_an_input_gets_its_gradient(self):
        for module in self.fast, self.model:
            self.train(module, self.adamw(module))
        inputs = [X[self.rank].clone().requires_grad_() for _ in range(2)]
        self.fast(inputs[0]).backward(), self.model(inputs[1]).backward()
        assert_close(inputs[0].grad, inputs[1].grad)

    def check_ddp_is_refused(self):
        with pytest.raises(diecast.RunError, match="DIECAST_REPLICAS=1"):
            torch.nn.parallel.DistributedDataParallel(self.fast)
        with pytest.raises(RuntimeError):
            torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(self.fast))
        self.assert_same()

    def train_heads(self, example_needs_gradient):
        """Each rank uses one output. Small integers are exact in mxfp8."""
        torch.manual_seed(0)
        model, x = Heads(), torch.randint(2, (1, 32)).float().requires_grad_()
        mask = torch.randint(2, (96, 32))
        model.a.weight.register_hook(lambda gradient: gradient * mask)
        rule = {"kind": "weight", "gather": "mxfp8", "compute": "bf16", "output": "fp32"}
        options = {"policy": {"version": 1, "rules": [rule]}, "gather": "collective"}
        example = x if example_needs_gradient else x.detach()
        fast = diecast.compile(model, example, train=True, threads=1, **options)
        assert fast.a.weight.to_local().equal(model.a.weight[48 * self.rank :][:48])
        weights = [torch.arange(96) % 5, torch.arange(64) % 3]
        (fast(x)[self.rank] * weights[self.rank]).sum().backward()
        assert x.grad[0].equal(weights[self.rank].float() @ [model.a, model.b][self.rank].weight)
        (sum((y * w).sum() for y, w in zip(model(x), weights, strict=True)) / 2).backward()
        for module in fast, model:
            torch.optim.SGD(module.parameters(), lr=2).step()
        assert_close(fast(x), model(x), rtol=0, atol=0)
        assert_close(fast.full_state_dict(), dict(model.state_dict()), rtol=0, atol=0)
        model = Heads()
        fast.load_state_dict(model.state_dict())
        assert fast.a.weight.full_tensor().equal(model.a.weight)
        assert_close(fast(x), model(x), rtol=0, atol=0)
        return [master.rows_per_rank for master in fast._diecast.masters]

    def check_rows_that_scale_groups_split_otherwise(self):
        assert self.train_heads(example_needs_gradient=True) == [64, 32]

    def check_a_variant_that_splits_rows_otherwise(self):
        assert self.train_heads(example_needs_gradient=False) == [48, 32]

    def check_inference_takes_shards_and_shares_faults(self):
        forward = diecast.compile(self.model, X[0], threads=1)
        self.train(self.fast, self.adamw(self.fast))
        forward.load_state_dict(self.fast.state_dict())
        with pytest.raises(diecast.RunError, match="rank 1: input 'x' has shape"):
            forward(X[0, : 4 - self.rank])
        assert_close(forward(X[self.rank]), self.fast(X[self.rank]))
        assert forward.stats()["gather"] == "direct"


CHECKS = [name.removeprefix("check_") for name in vars(Job) if name.startswith("check_")]


def main(folder):
    torch.set_num_threads(1)
    job = Job(folder)
    run_checks({name: partial(job.run, name) for name in CHECKS}, folder, job.rank)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
