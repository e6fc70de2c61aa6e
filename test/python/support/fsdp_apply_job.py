"""One of two ranks that train under `diecast.apply` and stock FSDP2: fsdp_apply_job.py FOLDER.

The reference is plain PyTorch on one rank, with weights that are rounded as a gather rounds them.
"""

import collections
import copy
import itertools
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import diecast
import models
from rank_checks import run_checks

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts, self.gathered_bytes = collections.Counter(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "c10d":
            self.counts[func.__name__] += 1
            self.gathered_bytes += args[0].nbytes if "allgather" in func.__name__ else 0
        return func(*args, **kwargs or {})


def shard(model, blocks=(), **options):
    for module in (*blocks, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)), **options)
    return model


def apply(model, *rules, **example):
    return diecast.apply(model, {"version": 1, "rules": [*rules]}, kwargs=example or None)


def through_fp8(weight, group):
    """One scale for each block of the shape `group`."""
    result = weight.detach().clone()
    for band in result.split(group[0]):
        for block in band.split(group[1], 1):
            scale = block.abs().max() / 448
            block.copy_((block / scale).to(torch.float8_e4m3fn).float() * scale)
    return result


def whole_gradients(model):
    return {n: p.grad.full_tensor() for n, p in model.named_parameters() if p.requires_grad}


def mean_gradients(model, loss):
    model.zero_grad()
    ((loss(model, 0) + loss(model, 1)) / 2).backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_near(found, expected, limit):
    assert found.keys() == expected.keys()
    errors = {name: float((found[name] - x).norm() / x.norm()) for name, x in expected.items()}
    assert max(errors.values()) < limit, errors


@check
def llama_mixes_formats_in_one_gather(rank):
    ids = models.tokens(2, 8)["input_ids"]

    def loss(model, rank):
        return model(input_ids=ids[rank, None], labels=ids[rank, None], use_cache=False).loss

    def count(model):
        with Collectives() as seen:
            loss(shard(model, model.model.layers), rank).backward()
        return seen

    reference = models.small_llama(tied=True)
    stock = count(copy.deepcopy(reference))
    assert stock.counts.total() == 8
    for scaling, compute, limit in ("channel", "fp32", 1e-4), ("tensor", "bf16", 0.05):
        model, rounded = copy.deepcopy(reference), copy.deepcopy(reference)
        matrices = {"kind": ["weight", "embedding"], "gather": f"fp8_e4m3:{scaling}"}
        head, norms = {"module": "lm_head"}, {"class": "*Norm", "gather": "fp32"}
        seen = count(
            apply(model, matrices | {"compute": compute}, norms, head | {"compute": "fp32"})
        )
        # The table has an odd number of rows, so even its scales for each row take the all-reduce.
        assert seen.counts - stock.counts == {"allreduce_.default": 1}
        assert seen.gathered_bytes < 0.3 * stock.gathered_bytes
        for p in (p for p in rounded.parameters() if p.dim() == 2):
            p.data = through_fp8(p, (1 if scaling == "channel" else len(p), p.shape[1]))
        assert_near(whole_gradients(model), mean_gradients(rounded, loss), limit)


def build_layers():
    """Rank 0 has 151 of 301 rows, 3 of 5, and the only row of the last layer."""
    return nn.Sequential(nn.Linear(160, 301), nn.Linear(301, 5), nn.Linear(5, 1))


GROUPS = {"tensor": (999, 999), "channel": (1, 999), "block": (128, 128)}


@check
def scales_that_span_ranks_follow_the_masters(rank):
    x = torch.randn(2, 3, 160)

    def loss(model, rank):
        return model(x[rank]).square().mean()

    for scaling, group in GROUPS.items():
        model = build_layers()
        rounded = copy.deepcopy(model)
        apply(model, {"kind": "weight", "gather": f"fp8_e4m3:{scaling}", "compute": "fp32"})
        optimiser = torch.optim.AdamW(shard(model, model).parameters(), lr=0.02, fused=True)
        for _ in range(2):
            for p, q in zip(model.parameters(), rounded.parameters(), strict=True):
                master = p.full_tensor() * 1
                q.data = through_fp8(master, group) if p.dim() == 2 else master.detach()
            with Collectives() as seen:
                loss(model, rank).backward()
            assert seen.counts["allreduce_.default"] == 1
            assert_near(whole_gradients(model), mean_gradients(rounded, loss), 1e-5)
            optimiser.step()
            optimiser.zero_grad()


@check
def a_quantised_base_is_gathered_as_it_is_stored(rank):
    x = torch.randn(2, 3, 160)

    def loss(model, rank):
        return model(x[rank]).square().mean()

    for scaling in "tensor", "channel":
        model = build_layers()
        for layer in model:
            layer.weight.requires_grad_(False)
        rounded = copy.deepcopy(model)
        for layer in rounded:
            layer.weight.data = through_fp8(layer.weight, GROUPS[scaling])
        shard(apply(model, {"kind": "weight", "storage": f"fp8_e4m3:{scaling}"}), model)
        loss(model, rank).backward()
        assert_near(whole_gradients(model), mean_gradients(rounded, loss), 1e-5)
        with Collectives() as seen, torch.no_grad():
            model(x[0])
        assert not seen.counts["allreduce_.default"]


@check
def wan_keeps_norm2_in_fp32(rank):
    import diffusers

    sizes = {"num_attention_heads": 2, "attention_head_dim": 12, "ffn_dim": 32, "num_layers": 2}
    sizes |= {"in_channels": 4, "out_channels": 4, "text_dim": 16, "freq_dim": 16}
    reference = models.randomized(diffusers.WanTransformer3DModel(**sizes, rope_max_seq_len=32))
    video, text = torch.randn(2, 1, 4, 2, 4, 4), torch.randn(2, 1, 3, 16)

    def loss(model, rank):
        return model(video[rank], torch.tensor([3]), text[rank]).sample.square().mean()

    model = copy.deepcopy(reference)
    fp8 = {"class": "Linear", "kind": "weight", "gather": "fp8_e4m3:channel"}
    wide = {"module": "*.norm2", "gather": "fp32", "compute": "fp32"}
    apply(model, {"module": "*", "compute": "bf16"}, fp8, wide)
    for name, p in reference.named_parameters():
        if isinstance(reference.get_submodule(name.rpartition(".")[0]), nn.Linear) and p.dim() == 2:
            p.data = through_fp8(p, (1, p.shape[1]))
        elif "norm2" not in name:
            p.data = p.data.bfloat16().float()
    seen, norm = [], model.blocks[0].norm2
    norm.register_forward_hook(lambda module, *_: seen.append(module.weight * 1))
    loss(shard(model, model.blocks), rank).backward()
    assert seen[0].equal(reference.blocks[0].norm2.weight)
    found, expected = whole_gradients(model), mean_gradients(reference, loss)
    joined = (
        {"all": torch.cat([x.flatten() for x in each.values()])} for each in (found, expected)
    )
    assert_near(*joined, 0.02)
    assert_near(
        *({n: x for n, x in each.items() if "norm2" in n} for each in (found, expected)), 0.05
    )


@check
def a_second_precision_policy_is_refused(rank):
    model = apply(build_layers(), {"kind": "weight", "gather": "bf16"})
    with pytest.raises(diecast.RunError, match="drop param_dtype"):
        shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16))(torch.ones(1, 160))


@check
def even_shards_send_their_own_scales(rank):
    model, x = nn.Linear(64, 64, bias=False), torch.randint(3, (2, 64)).float()
    # These are exact in mxfp8, and each row has its own scale.
    weight = torch.randint(-8, 9, (64, 64)) * 2.0 ** (torch.arange(64) % 7)[:, None]
    model.weight.data = weight.clone()
    shard(apply(model, {"kind": "weight", "gather": "mxfp8", "compute": "fp32"}))
    with Collectives() as seen, torch.no_grad():
        assert model(x).equal(x @ weight.T)
    assert (seen.counts.total(), seen.gathered_bytes) == (1, 64 * 66)


@check
def checkpoints_hold_whole_values_and_load(rank):
    folder, x = Path(sys.argv[1]), torch.randn(3, 160)
    for field in "gather", "storage":
        rule = {"kind": "weight", field: "fp8_e4m3:tensor", "compute": "fp32"}
        plain = build_layers()
        saved, loaded = (shard(apply(m, rule)) for m in (copy.deepcopy(plain), build_layers()))
        for layer in plain if field == "storage" else ():
            layer.weight.data = through_fp8(layer.weight, GROUPS["tensor"])
        whole = get_model_state_dict(saved, options=StateDictOptions(full_state_dict=True))
        assert_close({name: x * 1 for name, x in whole.items()}, dict(plain.state_dict()))
        dcp.async_save(saved.state_dict(), checkpoint_id=folder / field).result()
        with torch.no_grad():
            assert not loaded(x).allclose(saved(x))
            loaded.reshard()
            dcp.load(loaded.state_dict(), checkpoint_id=folder / field)
            assert_close(loaded(x), saved(x))


@check
def an_empty_model_is_sharded_and_then_loaded(rank):
    x, plain = torch.randn(3, 160), build_layers()
    rounded = copy.deepcopy(plain)
    for layer in rounded:
        layer.weight.data = through_fp8(layer.weight, GROUPS["channel"])
    whole = StateDictOptions(full_state_dict=True)
    for field, way in itertools.product(("gather", "storage"), ("plain", "applied", "assigned")):
        rule = {"kind": "weight", field: "fp8_e4m3:channel"}
        with torch.device("meta"):
            model = build_layers()
        shard(apply(model, rule), model)
        source = copy.deepcopy(plain)
        if way == "assigned":
            model.load_state_dict(shard(source, source).state_dict(), assign=True)
        else:
            source = apply(source, rule) if way == "applied" else source
            set_model_state_dict(model.to_empty(device="cpu"), source.state_dict(), options=whole)
        with torch.no_grad():
            assert_close(model(x), rounded(x))


def main(folder):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", diecast.DiecastWarning)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    rank = dist.get_rank()
    run_checks({name: partial(check, rank) for name, check in CHECKS.items()}, folder, rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
