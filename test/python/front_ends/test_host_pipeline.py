"""The host pipeline's output runs under stock MLIR tools, as `diecast run` runs the same model."""

import re
from collections import Counter

import pytest
import torch

from driver import BIN, Model
from hosted import Hosted
from models import fp8_rule, tokens
from quantized import encode
from reference import relative_error, with_fp8_channel_weights

INPUTS = tokens(1, 6)


def lower(model, target, *options):
    policy = f"policy={model.policy}"
    return Hosted.lower(model.ir, target, policy, *options, program=BIN / "diecast-opt")


def run(hosted, module, shape):
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    planes = {}
    for argument in hosted.get_signature()[1]:
        if name := argument.attributes.get("data"):
            planes[name] = (tensors[name].detach().numpy(),)
        if argument.attributes.get("format", "").startswith("fp8"):
            codes, scales = encode(tensors[name].detach(), argument.attributes["format"])
            planes[name] = codes.view(torch.int8).numpy(), scales.numpy()
    (logits,) = hosted.run([INPUTS["input_ids"].numpy()], planes, shape)
    return torch.tensor(logits)


@pytest.mark.parametrize(
    ("target", "compute", "options", "limit"),
    [
        ("cpu", "fp32", [], 1e-5),
        ("sm_80", "fp32", ["bufferize"], 1e-5),
        # The host's attention rounds its probabilities at another point than Diecast's kernel.
        ("sm_80", "bf16", [], 1e-2),
        ("sm_90a", "bf16", ["ranks=2"], 1e-2),
    ],
)
def test_a_small_llama(small, target, compute, options, limit):
    model, module = small("llama")
    model = model.under(fp8_rule(compute))
    hosted = lower(model, target, *options)
    assert hosted.text.count("call @diecast_gemm") == 15
    where = [] if target == "cpu" else [f"--target={target}", "--simulate"]
    (expected,) = model.run(INPUTS, *where)
    logits = run(hosted, module, expected.shape)
    assert relative_error(logits, expected) < limit
    if compute == "fp32":
        reference = with_fp8_channel_weights(module)(**INPUTS).logits
        assert relative_error(logits, reference) < limit


def find_main_loops(ptx):
    """Each kernel's instructions in the smallest loop that holds a tensor-core product."""
    loops = {}
    for name, body in re.findall(r"\.entry (gemm\d+_\d+)\((.*?)^}$", ptx, re.DOTALL | re.MULTILINE):
        spans = [
            body[body.index(f"{branch[1]}:") : branch.end()]
            for branch in re.finditer(r"bra(?:\.uni)?\s+(\$L__\w+);", body)
        ]
        loop = min((span for span in spans if re.search(r"mma(\.sync|_async)", span)), key=len)
        loops[name] = Counter(re.findall(r"^\s+(?:@\S+\s+)?([a-z][\w.:]+)", loop, re.MULTILINE))
    return loops


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_kernels_have_the_main_loops_of_an_artifacts(tmp_path, target):
    linear, inputs = torch.nn.Linear(512, 256, bias=False), {"input": torch.randn(3, 512)}
    model = Model.export(linear, inputs, tmp_path / "linear", {"input": {0: "rows"}})
    # A result in fp32 leaves the artifact no epilogue to merge.
    model = model.under(fp8_rule("bf16") | {"output": "fp32"})
    artifact = model.compile(f"--target={target}", "--ptx-only").artifact
    expected = find_main_loops((artifact / "kernels.ptx").read_text())
    escaped = re.search(r'assembly = "(.*?)">', lower(model, target).to_llvm())[1]
    ptx = re.sub(r"\\([0-9A-F]{2})", lambda code: chr(int(code[1], 16)), escaped)
    assert len(expected) > 2
    assert find_main_loops(ptx) == expected
