"""Checkpoints, and models that only hand back their tensors, for tests of reading and writing."""

import json
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from driver import command
from handwritten import write

FP8 = torch.float8_e4m3fn
INDEX = "model.safetensors.index.json"


def holder(folder, shapes, attributes=None, weights=None):
    """A model that returns each of its fp32 parameters. `attributes` replaces an argument's."""
    types = [f"{list(shape)}f32" for shape in shapes.values()]
    marks = [(attributes or {}).get(name, f'diecast.param = "{name}"') for name in shapes]
    values = [f"%w{i}" for i in range(len(shapes))]
    arguments = [f"{v}: {t} {{{m}}}" for v, t, m in zip(values, types, marks, strict=True)]
    text = f"""func.func @forward({", ".join(arguments)}) -> ({", ".join(types)}) {{
      return {", ".join(values)} : {", ".join(types)}
    }}"""
    return write(Path(tempfile.mkdtemp(dir=folder)), text, weights)


def save(folder, tensors, quantization=None):
    """A new folder with these tensors, and with a config if there is a `quantization`."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    save_file({k: v.contiguous().clone() for k, v in tensors.items()}, folder / "model.safetensors")
    if quantization:
        (folder / "config.json").write_text(json.dumps({"quantization_config": quantization}))
    return folder


def load(folder):
    """The tensors of a sharded checkpoint, each of which must be where the index says."""
    places = json.loads((folder / INDEX).read_text())["weight_map"]
    shards = {file: load_file(folder / file) for file in set(places.values())}
    assert {name: file for file, shard in shards.items() for name in shard} == places
    return {name: shards[file][name] for name, file in places.items()}


def convert_line(model, weights, output):
    policy = ["--policy", model.policy] if model.policy else []
    return ["convert", model.ir, *policy, "--weights", weights, "-o", output]


def convert(model, weights, *options):
    """The new folder, and the warnings."""
    output = Path(tempfile.mkdtemp(dir=model.folder.parent)) / "converted"
    return output, command(*convert_line(model, weights, output), *options).stderr


def decode(model, weights):
    """The values that Diecast reads, by name."""
    return load(convert(model.under({"name": "*", "storage": "fp32"}), weights)[0])


def refuse(model, weights):
    """The error for weights that can't be read."""
    return command("explain", model.ir, "--weights", weights, status=1).stderr


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def snapshot(folder):
    """Every file at any depth, hidden ones too."""
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
