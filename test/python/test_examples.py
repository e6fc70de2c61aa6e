"""The examples in the manual are current, and run."""

import re
import runpy

import torch

from driver import ROOT, Model
from models import TOKENS, tokens
from reference import relative_error, with_fp8_channel_weights

EXAMPLES = ROOT / "docs" / "examples"
SCRIPT = runpy.run_path(str(EXAMPLES / "export_transformer.py"))


def test_checked_in_transformer_is_what_the_script_writes(tmp_path):
    SCRIPT["write_ir"](tmp_path / "transformer.mlir")
    assert (tmp_path / "transformer.mlir").read_text() == (
        EXAMPLES / "transformer.mlir"
    ).read_text(), "run docs/examples/export_transformer.py"


def test_transformer_runs_under_the_example_policy(tmp_path):
    module = SCRIPT["Transformer"]()
    folder = Model.export(module, tokens(2, 8), tmp_path / "out", TOKENS).folder
    (logits,) = Model(folder, EXAMPLES / "fp8.yaml").run(tokens(1, 5))
    assert relative_error(logits, with_fp8_channel_weights(module)(**tokens(1, 5))) < 1e-2


def test_python_example_in_the_manual(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    inputs = {"src": torch.randn(1, 3, 64)}
    (actual,) = Model(tmp_path / "out").run(inputs)
    assert relative_error(actual, names["model"].eval()(**inputs)) < 1e-5
