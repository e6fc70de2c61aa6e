"""What NVIDIA's assembler makes of every tile. Nothing here runs a kernel."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from driver import BUILD
from gpu import TARGETS
from products import Product, Products
from sass import find_early_writes
from siblings import Groups, Siblings

TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13" / "bin"
each_target = pytest.mark.parametrize("target", [*TARGETS, "sm_86", "sm_100", "sm_120"])
# Each way of copying and widening a weight, and a contraction of a single step.
PRODUCTS = [
    *Product(1024, 1024, "fp8_e4m3:channel", "bf16", bias=True, output="bf16").with_backward(),
    Product(1024, 1024, "fp8_e4m3fnuz:block", "fp16", axis=0),
    Product(1024, 1024, "mxfp8", "bf16"),
    Product(1024, 64, "fp16", "bf16", axis=0),
    Product(1001, 1001, "fp32", "bf16"),
    Product(1024, 1024, "fp8_e5m2:tensor", "fp32", axis=0),
    Product(1024, 1024, "mxfp8", "fp32"),
]


def run(tool, *arguments):
    path = os.pathsep.join([str(TOOLS), os.environ["PATH"]])
    done = subprocess.run(
        [TOOLS / tool, *arguments], capture_output=True, text=True, env={"PATH": path}, check=True
    )
    return done.stdout + done.stderr


def assemble(model, target, folder):
    """The SASS of each GEMM kernel, once it is known that no kernel spills."""
    artifact = model.compile("--target", target, "--ptx-only").artifact
    cubin = folder / "kernels.cubin"
    report = run("ptxas", "-v", f"-arch={target}", artifact / "kernels.ptx", "-o", cubin)
    assert "C75" not in report

    pieces = run("cuobjdump", "-sass", cubin).split("Function : ")[1:]
    kernels = {piece.split()[0]: piece for piece in pieces}
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert spills == [("0", "0")] * len(kernels)
    return {name: code for name, code in kernels.items() if name.startswith("gemm")}


@each_target
def test_no_tile_spills_and_each_uses_its_units(target, tmp_path):
    gemms = assemble(Products(tmp_path, PRODUCTS).model, target, tmp_path)
    hopper = target == "sm_90a"
    tensor_core = {name for name, code in gemms.items() if ("HGMMA" if hopper else "HMMA") in code}
    rows = [int(re.match(r"gemm(\d+)", name)[1]) for name in tensor_core]
    assert sorted(rows) == sorted([16, 64, 128, 256][: 3 + hopper] * 6)
    # The two products in fp32 have two tiles each, with no tf32.
    assert len(gemms) - len(tensor_core) == 4
    assert not any(
        "MMA." in gemms[name].replace("HFMA2.MMA", "") for name in gemms.keys() - tensor_core
    )

    # Rows of 1001 elements are not aligned, and go through registers.
    asynchronous = [("UTMALDG" if hopper else "LDGSTS") in gemms[name] for name in tensor_core]
    assert sum(asynchronous) == 5 * (3 + hopper)

    # ptxas 13.0 is known to break some loops that keep a wgmma running with A in registers.
    for name in tensor_core if hopper else ():
        assert find_early_writes(gemms[name]) == [], name
        assert find_early_writes(gemms[name].replace("gsb0, 0x1", "gsb0, 0x5")), name


@each_target
@pytest.mark.parametrize(("part", "kernels"), [("Weights", 3), ("Training", 2)])
def test_the_runtimes_kernels_assemble_with_no_stack(target, part, kernels, tmp_path):
    ptx = BUILD / f"lib/Runtime/generated/Runtime/{part}/Kernels.ptx"
    report = run("ptxas", "-v", f"-arch={target}", ptx, "-o", tmp_path / "cubin")
    assert re.findall(r"(\d+) bytes stack frame", report) == ["0"] * kernels


@each_target
def test_merged_products_do_not_spill(target, tmp_path):
    """Scales that vary along the contraction leave the fewest registers."""
    groups = [
        Siblings((4096, 1024, 1024), 1024, "mxfp8", biased=(0, 2)),
        Siblings((2048, 2048), 1024, "mxfp8", gated=True),
    ]
    gemms = assemble(Groups(tmp_path, groups).model, target, tmp_path)
    hopper = target == "sm_90a"
    assert len(gemms) == len(groups) * (3 + hopper)
    for name, code in gemms.items():
        assert ("UTMALDG" if hopper else "LDGSTS") in code, name
        assert find_early_writes(code) == [], name
