"""One rank of `Trainer` runs under torchrun, compiled and under FSDP2: trainer_job.py FOLDER."""

import copy
import json
import os
import sys
from pathlib import Path

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

import diecast
from diecast.transformers import ShardedTrainer
from hf_trainer import FP8_BASE, build, compile_for_trainer, make_arguments, round_base, train


def shard(model):
    mesh = init_device_mesh("cpu", (2,))
    for module in (*(m for m in model.modules() if isinstance(m, GPT2Block)), model):
        fully_shard(module, mesh=mesh)
    return model


def check_generate(rank):
    """The ranks stop after different numbers of tokens."""
    model, ids = build().eval(), torch.tensor([[3, 4, 5 + rank]])
    options = {"max_new_tokens": 2 + 3 * rank, "do_sample": False}
    for use_cache in True, False:
        example = {"input_ids": ids, "use_cache": use_cache}
        fast = diecast.compile(model, (), example, dynamic={"input_ids": {1: "length"}}, threads=1)
        assert fast.generate(ids, **options).equal(model.generate(ids, **options))


def main(folder):
    # These start the process group.
    unsaved, logs = make_arguments(folder, save_strategy="no"), {}
    for name, lora in ("whole", False), ("lora", True):
        fast = compile_for_trainer(build(lora), FP8_BASE if lora else None)
        start = copy.deepcopy(fast.state_dict())
        reference = shard(round_base(build(lora)) if lora else build())
        logs[f"{name} fsdp2"] = train(reference, unsaved, kind=ShardedTrainer)
        for run, resume in ("sharded", False), ("resumed", True):
            fast.load_state_dict(start)
            arguments = make_arguments(folder / name)
            logs[f"{name} {run}"] = train(fast, arguments, resume, ShardedTrainer)
        trained = fast.full_state_dict()
        if unsaved.process_index == 0:
            torch.save(trained, folder / f"{name}.pt")
    check_generate(unsaved.process_index)
    os.environ["DIECAST_REPLICAS"] = "1"
    logs["whole replicas"] = train(compile_for_trainer(build()), unsaved)
    if unsaved.process_index == 0:
        (folder / "logs.json").write_text(json.dumps(logs))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
