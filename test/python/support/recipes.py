"""Makes IR with the recipes of docs/front-ends.md, and checks it against PyTorch."""

import copy
import json
import re
import warnings
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

from driver import command, read_outputs
from reference import through_scaled_e4m3

PAGE = Path(__file__).parents[3] / "docs" / "front-ends.md"


def follow(heading, **variables):
    """Runs the first block of Python under a heading."""
    recipe = re.search(rf"^## {heading}$.*?^```py\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    with warnings.catch_warnings():
        # torch-mlir uses parts of torch.export that PyTorch has deprecated.
        warnings.simplefilter("ignore", FutureWarning)
        exec(recipe[1], variables)


def list_linears(model):
    """The weights that fp8-inference stores in fp8, each with the axis that is summed over."""
    return {
        f"{name}.weight": 0 if isinstance(module, Conv1D) else 1
        for name, module in model.named_modules()
        if isinstance(module, Conv1D | torch.nn.Linear) and name != "lm_head"
    }


def with_rounded_linears(model):
    model = copy.deepcopy(model)
    for name, axis in list_linears(model).items():
        weight = model.get_parameter(name)
        weight.data = through_scaled_e4m3(weight.data, axis)
    return model


def explain(folder, *options):
    line = ["explain", folder / "model.mlir", "--policy=fp8-inference", "--strict", "--format=json"]
    return json.loads(command(*line, *options).stdout)


def check_linears(report, model):
    """Each parameter has its own name, each Linear is in fp8, and each product is fused."""
    found = {p["name"]: p for p in report["parameters"] if p["kind"] != "buffer"}
    shapes = {name: list(parameter.shape) for name, parameter in model.named_parameters()}
    assert {name: p["shape"] for name, p in found.items()} == shapes
    narrow = {name for name, p in found.items() if p["storage"] != "fp32"}
    assert narrow == list_linears(model).keys()
    assert {found[name]["storage"] for name in narrow} == {"fp8_e4m3:channel"}
    assert {found[name]["kind"] for name in narrow} == {"weight"}
    assert all(use["fused"] for p in found.values() for use in p["uses"] if use["kind"] == "weight")


def run(folder, inputs, *options):
    given, outputs = folder / "inputs.safetensors", folder / "outputs.safetensors"
    save_file({f"input{i}": x for i, x in enumerate(inputs)}, given)
    files = ["--inputs", given, "--outputs", outputs]
    command("run", folder / "model.mlir", "--strict", *files, *options)
    return read_outputs(outputs)[0]


def fp32_compute(folder):
    """The preset without its bf16 arithmetic, so that any other difference from PyTorch shows."""
    policy = folder / "fp32.yaml"
    rules = [{"kind": "weight", "compute": "fp32"}]
    policy.write_text(json.dumps({"version": 1, "extends": "fp8-inference", "rules": rules}))
    return policy
