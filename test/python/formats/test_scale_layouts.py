"""Vendors' layouts of MXFP8 scales, from the op and from the runtime. torchao gives CUDA's."""

import subprocess

import pytest
import torch
from torchao.prototype.mx_formats.utils import to_blocked

import diecast
import quantized
from driver import BIN
from handwritten import positional, write

LAYOUTS = ["cuda", "hip", "gfx1250"]


def for_gfx1250(grid):
    padded = torch.nn.functional.pad(grid, (0, -grid.shape[1] % 4, 0, -len(grid) % 4), value=127)
    return padded.unflatten(1, (-1, 4)).transpose(0, 1)


def lay_out(scales, layout, column_wise):
    """Vendors lay out column-wise scales as the row-wise ones of the transpose."""
    if layout == "hip":
        return scales.flatten()
    arrange = to_blocked if layout == "cuda" else for_gfx1250
    grids = scales.reshape(-1, *scales.shape[-2:])
    return torch.cat([arrange(grid.T if column_wise else grid).flatten() for grid in grids])


def spell(shape):
    return "x".join(map(str, shape))


@pytest.mark.parametrize(
    ("shape", "channels", "group", "padded"),
    [
        ([130, 140], [0], [1, 32], [[256, 8], [130, 5], [132, 8]]),
        ([140, 130], [1], [32, 1], [[8, 256], [5, 130], [8, 132]]),
        ([3, 6, 64], [0, 1], [1, 1, 32], [[3, 128, 4], [3, 6, 2], [3, 8, 4]]),
    ],
)
def test_the_op(shape, channels, group, padded, tmp_path):
    stored = f"!diecast.stored<{spell(shape)}, mxfp8 per {spell(group)}>"
    types = [f"tensor<{spell(each)}xi8>" for each in padded]
    ops = "\n".join(
        f'%{i} = diecast.scales %w layout "{layout}" : {stored} -> {types[i]}'
        for i, layout in enumerate(LAYOUTS)
    )
    text = f"""
      diecast.param @w : tensor<{spell(shape)}xf32> channels {channels}
          storage<mxfp8> gather<mxfp8> reduce<fp32> wire<mxfp8>
      func.func @f(%w: {stored} {{diecast.param = "w"}}) -> ({", ".join(types)})
          attributes {{diecast.stage = "diecast-layerwise-cast"}} {{
        {ops}
        return %0, %1, %2 : {", ".join(types)}
      }}"""
    line = [BIN / "diecast-opt", "--diecast-lower-to-linalg"]
    lowered = subprocess.run(line, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout
    grid = [-(-extent // shared) for extent, shared in zip(shape, group, strict=True)]
    scales = torch.randint(-128, 128, grid, dtype=torch.int8)
    outputs = write(tmp_path, lowered).run(positional(torch.zeros(shape, dtype=torch.int8), scales))
    for layout, found in zip(LAYOUTS, outputs, strict=True):
        assert torch.equal(found.flatten(), lay_out(scales, layout, group[-1] == 1)), layout


class Loss(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x).sum()


@pytest.mark.parametrize("target", ["cpu", "sm_90a"])
def test_the_runtime_call_follows_the_masters(target):
    model = Loss(torch.nn.Linear(2, 70), torch.nn.Linear(70, 130))
    policy = {"version": 1, "rules": [{"name": "1.weight", "gather": "mxfp8", "compute": "bf16"}]}
    options = {"target": target, "train": True, "simulate": target != "cpu"}
    fast = diecast.compile(model, torch.ones(1, 2), policy=policy, **options)
    weight = fast.get_parameter("1.weight")
    for _ in range(2):
        weight.copy_(quantized.uneven(130, 70))
        for backward in (False, True):
            scales = quantized.encode(weight, "mxfp8", -1 - backward)[1].log2() + 127
            for layout in LAYOUTS:
                found = fast.gather_scales("1.weight", layout, backward)
                assert torch.equal(found.flatten(), lay_out(scales.byte(), layout, backward))


def test_clipping_is_reported_when_the_scales_were_read_first():
    model = Loss(torch.nn.Linear(32, 32), torch.nn.Linear(32, 32))
    rules = [
        {"name": "0.weight", "gather": "fp16", "compute": "fp16", "overflow": "saturate"},
        {"name": "1.weight", "gather": "mxfp8", "compute": "bf16"},
    ]
    policy = {"version": 1, "rules": rules}
    fast = diecast.compile(model, torch.ones(1, 32), policy=policy, train=True)
    fast.get_parameter("0.weight")[0, 0] = 1e6
    fast.gather_scales("1.weight", "cuda")
    with pytest.warns(diecast.DiecastWarning, match="clipped"):
        fast(torch.ones(1, 32))
