"""Another compiler, IREE, runs the upstream lowering's output with the same result."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from driver import BIN, Model
from models import fp8_rule, small_llama, tokens
from quantized import encode
from reference import relative_error, with_fp8_channel_weights

TOOLS = Path(sys.executable).parent


def test_a_small_llama_in_fp8(tmp_path):
    module, inputs = small_llama(), tokens(1, 8)
    model = Model.export(module, inputs, tmp_path / "out").under(fp8_rule("fp32"))
    ir, program, result = (tmp_path / name for name in ("upstream.mlir", "llama.vmfb", "y.npy"))
    pipeline = f"--diecast-upstream-pipeline=policy={model.policy}"
    subprocess.run([BIN / "diecast-opt", model.ir, pipeline, "-o", ir], check=True)
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    target.append("--iree-llvmcpu-target-cpu=generic")
    subprocess.run([TOOLS / "iree-compile", ir, *target, "-o", program], check=True)

    tensors = {**inputs, **dict(module.named_parameters()), **dict(module.named_buffers())}
    signature = re.search(r"func.func @forward\((.*?)\) ->", ir.read_text())[1]
    arguments = re.findall(
        r'x([a-z]+\d+)> \{[^}]*diecast\.(input|data|scales) = "(.*?)"', signature
    )
    assert [role for _, role, _ in arguments].count("scales") == 16
    line = [f"--module={program}", "--device=local-sync", "--function=forward"]
    for index, (element, role, name) in enumerate(arguments):
        tensor = tensors[name].detach()
        if element == "i8" or role == "scales":
            codes, scales = encode(tensor, "fp8_e4m3:channel")
            tensor = scales if role == "scales" else codes.view(torch.int8)
        np.save(tmp_path / f"{index}.npy", tensor.numpy())
        line.append(f"--input=@{tmp_path / f'{index}.npy'}")
    subprocess.run([TOOLS / "iree-run-module", *line, f"--output=@{result}"], check=True)

    logits = torch.from_numpy(np.load(result))
    assert relative_error(logits, model.run(inputs)[0]) < 1e-5
    assert relative_error(logits, with_fp8_channel_weights(module)(**inputs).logits) < 1e-5
