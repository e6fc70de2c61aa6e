"""Saves the gradients that FSDP2 gives on two gloo ranks: fsdp2.py FOLDER MODEL..."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import transformers.models.gpt2.modeling_gpt2 as gpt2
import transformers.models.llama.modeling_llama as llama
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import trainees

RANKS = 2
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def step(name, dtype, rank, mesh):
    model, batch, _ = trainees.build(name)
    blocks = [m for m in model.modules() if isinstance(m, llama.LlamaDecoderLayer | gpt2.GPT2Block)]
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, torch.float32))
    model(**batch(rank), use_cache=False).loss.backward()
    return {name: p.grad.to_local().clone() for name, p in model.named_parameters()}


def run_rank(rank, folder, names):
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    for name in names:
        for label, dtype in DTYPES.items():
            save_file(step(name, dtype, rank, mesh), folder / f"{name}-{label}-{rank}.safetensors")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    arguments = (Path(sys.argv[1]), sys.argv[2:])
    torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")
