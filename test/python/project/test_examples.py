"""The examples in the manual are current, and run."""

import json
import operator
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import torch
import yaml

from driver import BIN, ROOT, Model, read_outputs
from models import TOKENS, tokens
from reference import relative_error, with_fp8_channel_weights

DOCS = ROOT / "docs"
EXAMPLES = DOCS / "examples"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
NAME = operator.attrgetter("name")
SCRIPT = runpy.run_path(str(EXAMPLES / "export_transformer.py"))


def read_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def list_pages(language):
    pages = [page for page in PAGES if read_blocks(page, language)]
    assert pages
    return pages


def test_checked_in_transformer_is_what_the_script_writes(tmp_path):
    SCRIPT["write_ir"](tmp_path / "transformer.mlir")
    assert (tmp_path / "transformer.mlir").read_text() == (
        EXAMPLES / "transformer.mlir"
    ).read_text(), "run docs/examples/export_transformer.py"


def test_transformer_runs_under_the_example_policy(tmp_path):
    module = SCRIPT["Transformer"]()
    folder = Model.export(module, tokens(2, 8), tmp_path / "out", TOKENS).folder
    (logits,) = Model(folder, EXAMPLES / "fp8.yaml").run(tokens(1, 5))
    rounded = with_fp8_channel_weights(module)
    rounded.embed, rounded.lm_head = module.embed, module.lm_head
    assert relative_error(logits, rounded(**tokens(1, 5))) < 1e-2


def test_the_rl_loop_learns_and_its_sampler_follows(tmp_path):
    with torch.enable_grad():
        steps = [*runpy.run_path(str(EXAMPLES / "rl.py"))["train"](25, str(tmp_path), layers=1)]
    assert steps[0].reward < 0.7 < 0.8 < steps[-1].reward
    assert max(step.gap for step in steps) < 0.02
    assert min(step.update_share for step in steps) < 0.1


def test_the_readme_shows_the_example_policy():
    (shown,) = read_blocks(ROOT / "README.md", "yaml")
    assert yaml.safe_load(shown) == yaml.safe_load((EXAMPLES / "fp8.yaml").read_text())


def run_python(page):
    names = {"__name__": "__main__"}
    with torch.enable_grad():
        exec("\n".join(read_blocks(page, "python")), names)
    return names


def test_the_example_of_exporting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = run_python(DOCS / "export.md")["model"].eval()
    inputs = {"src": torch.randn(1, 3, 64)}
    (actual,) = Model(tmp_path / "out").run(inputs)
    assert relative_error(actual, model(**inputs)) < 1e-5


@pytest.mark.parametrize("page", [p for p in list_pages("python") if p.stem != "export"], ids=NAME)
def test_python_examples_pass_their_own_assertions(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page)


@pytest.mark.parametrize("page", list_pages("yaml"), ids=NAME)
def test_policies_are_valid(page):
    schema = json.loads((DOCS / "policy.schema.json").read_text())
    for block in read_blocks(page, "yaml"):
        jsonschema.validate(yaml.safe_load(block), schema)


def test_getting_started(small, tmp_path):
    model, module = small("gpt2")
    blocks = read_blocks(DOCS / "getting-started.md", "sh")
    start = next(i for i, block in enumerate(blocks) if block.startswith("MODEL="))
    path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "MODEL": model.folder.with_name("checkpoint")}
    script = "".join(blocks[start + 1 :])
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    (logits,) = read_outputs(tmp_path / "out.safetensors")
    assert relative_error(logits, module(torch.arange(8)[None]).logits) < 0.1


@pytest.mark.parametrize("page", PAGES, ids=NAME)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link
