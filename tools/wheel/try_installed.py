"""Checks the named parts of an installed Diecast against PyTorch, with no other file."""

import copy
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import diecast

RULE = {"kind": "weight", "storage": "fp8_e4m3:channel", "compute": "fp32"}
POLICY = {"version": 1, "rules": [RULE]}
MODEL = """
module attributes {diecast.policy = "{version: 1, rules: [{name: w, storage: fp16}]}"} {
  func.func @forward(%x: tensor<4x64xf32> {diecast.input = "x"},
                     %w: tensor<64x8xf32> {diecast.param = "w"}) -> tensor<4x8xf32> {
    %zeros = arith.constant dense<0.0> : tensor<4x8xf32>
    %y = linalg.matmul ins(%x, %w : tensor<4x64xf32>, tensor<64x8xf32>)
        outs(%zeros : tensor<4x8xf32>) -> tensor<4x8xf32>
    %r = math.sin %y : tensor<4x8xf32>
    return %r : tensor<4x8xf32>
  }
}
"""


def check_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def make_model() -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    """A model, an input, and the result with its matrices rounded as POLICY says."""
    layers = torch.nn.Linear(64, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 8)
    model, x = torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(4, 64)
    rounded = copy.deepcopy(model)
    for matrix in (each for each in rounded.parameters() if each.ndim == 2):
        scales = matrix.abs().amax(1, keepdim=True) / 448
        matrix.copy_((matrix / scales).to(torch.float8_e4m3fn).float() * scales)
    return model, x, rounded(x)


def try_commands() -> None:
    with tempfile.TemporaryDirectory() as scratch:

        def call(name: str, *arguments: str) -> str:
            line = [str(Path(sys.executable).with_name(name)), *arguments]
            return subprocess.check_output(line, cwd=scratch, text=True)

        x, w = torch.randn(4, 64), torch.randn(64, 8)
        Path(scratch, "model.mlir").write_text(MODEL)
        save_file({"x": x}, f"{scratch}/x.safetensors")
        save_file({"w": w}, f"{scratch}/w.safetensors")
        assert "diecast.fused_gemm" in call("diecast-opt", "model.mlir", "--diecast-pipeline")
        assert "--lit-test" in call("diecast-lsp-server", "--help-hidden")
        files = "--weights=w.safetensors", "--inputs=x.safetensors", "--outputs=y.safetensors"
        for target in [], ["--target=sm_80", "--simulate"]:
            call("diecast", "run", "model.mlir", *files, *target)
            (y,) = load_file(f"{scratch}/y.safetensors").values()
            check_close(y, (x @ w.half().float()).sin())


def try_apply() -> None:
    """Uses come from an example call, or else from the types of the modules."""
    for has_example in True, False:
        model, x, expected = make_model()
        check_close(diecast.apply(model, POLICY, (x,) if has_example else ())(x), expected)


def try_compile() -> None:
    model, x, expected = make_model()
    check_close(diecast.compile(model, (x,), policy=POLICY)(x), expected)


def check_libraries() -> None:
    """This process has no LLVM, and one pool of threads, since it has only PyTorch's OpenMP."""
    loaded = set(map(Path, re.findall(r"/.*\.so.*", Path("/proc/self/maps").read_text())))
    assert not [file for file in loaded if file.name.startswith(("libLLVM", "libMLIR"))]
    openmp = [file for file in loaded if re.match("lib[gi]?omp", file.name)]
    assert [file.parents[1].name for file in openmp] == ["torch"], openmp


if __name__ == "__main__":
    assert diecast.__file__.startswith(sys.prefix), diecast.__file__
    torch.manual_seed(0)
    for part in sys.argv[1:]:
        {"commands": try_commands, "apply": try_apply, "compile": try_compile}[part]()
        check_libraries()
        print(f"{part}: passed, with PyTorch {torch.__version__}")
