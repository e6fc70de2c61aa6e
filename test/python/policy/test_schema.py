"""The JSON Schema for policies says what the parser says."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from driver import BIN, ROOT

SCHEMA = json.loads((ROOT / "docs/policy.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
DEFINITIONS = SCHEMA["definitions"]
KEYS = DEFINITIONS["rule"]["properties"]
SELECTORS = ("name", "module", "class", "function", "kind")
BRACES = ("{block}.mlp", "{layer}")
VALUES = [
    *DEFINITIONS["format"]["anyOf"][1]["enum"],
    *DEFINITIONS["kind"]["enum"],
    *("fp32", "bf16", "fp16", "BF16", "bfloat16", "half", "torch.float32", "f8E4M3FN", "e5m2"),
    *("torch.float8_e4m3fn:channel", "fp8", "fp64", "int8", "bf16:tensor", "mxfp8:block"),
    *("float8_e4m3", "saturate", "error", *BRACES, "a*", ""),
    *(True, False, None, [], ["weight", "bias"], {"a": "b"}),
]


def parse(policy, folder):
    """The parser's faults. A policy with an unknown key never reaches the model."""
    file = folder / "policy.yaml"
    file.write_text(policy)
    line = [BIN / "diecast", "explain", ROOT / "test/Inputs/linear.mlir", "--policy", file]
    return subprocess.run(line, capture_output=True, text=True).stderr


def disagreements(rules, folder):
    text = "version: 1\nunknown: 1\nrules:\n" + "".join(f"- {json.dumps(r)}\n" for r in rules)
    refused = {int(n) - 4 for n in re.findall(r"policy.yaml:(\d+):\d+: error", parse(text, folder))}
    return [
        rule
        for index, rule in enumerate(rules)
        if VALIDATOR.is_valid({"version": 1, "rules": [rule]}) == (index in refused)
    ]


def test_presets_and_examples_are_valid():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    presets = sorted((ROOT / "presets").glob("*.yaml"))
    assert [preset.stem for preset in presets] == sorted(DEFINITIONS["base"]["examples"])
    for file in [*presets, *(ROOT / "docs/examples").glob("*.yaml")]:
        VALIDATOR.validate(yaml.safe_load(file.read_text()))


def test_it_has_every_field_of_the_parser(tmp_path):
    message = parse("version: 1\nrules: [{module: fc}]", tmp_path)
    fields = re.split(", | or ", re.search(r"a field to set \((.*?)\)", message)[1])
    assert {*fields, *SELECTORS, "optional"} == set(KEYS)


@pytest.mark.parametrize("key", KEYS)
def test_it_takes_the_values_that_the_parser_takes(tmp_path, key):
    # The parser reads a bare `true` as a pattern, where an editor should ask for quotes, and it
    # alone knows the syntax of globs.
    values = [v for v in VALUES if key not in SELECTORS or v not in (True, False, *BRACES)]
    rules = [{"module": "fc", "frozen": True, key: value} for value in values]
    assert disagreements(rules, tmp_path) == []


def test_it_takes_the_rules_that_the_parser_takes(tmp_path):
    selectors = [{}, *({key: "weight"} for key in SELECTORS)]
    fields = [{}, {"optional": True}, {"unit": True}, {"math": "fp32"}, {"skip": True}, {"x": 1}]
    assert disagreements([s | f for s in selectors for f in fields], tmp_path) == []


@pytest.mark.parametrize(
    "policy",
    [{}, {"version": 99}, {"version": 1, "rule": []}, {"version": 1, "rules": {"kind": "bias"}}],
)
def test_both_refuse_a_malformed_file(tmp_path, policy):
    assert not VALIDATOR.is_valid(policy)
    assert "error" in parse(json.dumps(policy), tmp_path)
