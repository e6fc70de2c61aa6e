"""Training steps: by the `diecast` command on any number of ranks, and by PyTorch's autograd."""

import json
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_leaves

import diecast
from driver import Model, command


def export(module, inputs, folder, dynamic=None):
    diecast.export(module, (), inputs, folder, train=True, dynamic=dynamic)
    return Model(folder)


@dataclass(frozen=True)
class Step:
    outputs: list[dict[str, torch.Tensor]]
    shards: list[dict[str, torch.Tensor]]
    stats: dict

    @property
    def losses(self):
        return [each["output0"] for each in self.outputs]

    @property
    def gradients(self):
        """Each rank's rows, joined. Every rank has all of a scalar."""
        return {
            name: torch.cat([each[name] for each in self.shards]) if first.dim() else first
            for name, first in self.shards[0].items()
        }


def run(model, batches, *options, **how):
    """One step with a rank for each batch. `how` is for `command`."""
    line, outputs = model.run_line({}, outputs="outputs{rank}")
    line[line.index("--inputs") + 1] = outputs.with_stem("inputs{rank}")
    for rank, batch in enumerate(batches):
        save_file({k: x.clone() for k, x in batch.items()}, outputs.with_stem(f"inputs{rank}"))
    stats = outputs.with_name("stats.json")
    command(*line, "--ranks", len(batches), "--threads", 1, "--stats", stats, *options, **how)
    files = [load_file(outputs.with_stem(f"outputs{rank}")) for rank in range(len(batches))]
    shards = [{k[5:]: x for k, x in file.items() if k.startswith("grad.")} for file in files]
    return Step(files, shards, json.loads(stats.read_text()))


@torch.enable_grad()
def autograd(module, batches):
    """Each batch's loss, and the gradients of their mean."""
    losses = [tree_leaves(module(**batch))[0] for batch in batches]
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(sum(losses) / len(losses), trained, materialize_grads=True)
    return [loss.detach() for loss in losses], dict(gradients)


def flat(gradients):
    return torch.cat([gradients[name].flatten().double() for name in sorted(gradients)])
