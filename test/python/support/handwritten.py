"""Models given as MLIR text, as another front end would write them."""

import re
import subprocess

from safetensors.torch import save_file

from driver import BIN, Model

_TYPE = re.compile(r"\[([?\d, ]*)\](\w+)")


def _spell(match):
    extents = [extent.strip() for extent in match[1].split(",") if extent.strip()]
    return "tensor<" + "x".join([*extents, match[2]]) + ">"


def write(folder, text, weights=None):
    """A model of `text`, in which `[2, ?]f32` is short for `tensor<2x?xf32>`."""
    folder = folder / "model"
    folder.mkdir()
    (folder / "model.mlir").write_text(_TYPE.sub(_spell, text))
    save_file(weights or {}, folder / "weights.safetensors")
    return Model(folder)


def lower_to_upstream(model, folder):
    """The model after the upstream lowering. Its parameters' data and scales are now inputs."""
    option = f"--diecast-upstream-pipeline=policy={model.policy}"
    done = subprocess.run(
        [BIN / "diecast-opt", model.ir, option], check=True, capture_output=True, text=True
    )
    folder = folder / "upstream"
    folder.mkdir()
    return write(folder, done.stdout)


def positional(*tensors):
    return {f"input{i}": tensor for i, tensor in enumerate(tensors)}
