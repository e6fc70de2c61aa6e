"""What `diecast explain` says of rules, bytes and weights, its HTML form, and `--strict`."""

import json
import re
from html.parser import HTMLParser

import pytest
import torch
from torch import nn

import handwritten
import zoo
from driver import ROOT, Model, command
from reference import relative_error, through_e4m3, through_scaled_e4m3

FP8 = {"kind": ["weight", "embedding"], "storage": "fp8_e4m3:channel", "compute": "bf16"}
EXAMPLE = [
    FP8,
    {"module": "lm_head", "output": "fp32"},
    {"class": "*Norm", "storage": "fp32"},
    {"function": "apply_rotary*", "math": "fp32"},
]


def explain_text(model, *options):
    return command("explain", model.ir, "--policy", model.policy, *options).stdout


def codes(report):
    return [warning["code"] for warning in report["warnings"]]


def linears(folder, weights):
    """A model that multiplies `x` by each of the weights, which are [out, in]."""
    width = next(iter(weights.values())).shape[1]
    arguments, body, types = [f'%x: [1, {width}]f32 {{diecast.input = "x"}}'], [], []
    for i, (name, weight) in enumerate(weights.items()):
        matrix, result = f"{list(weight.shape)}f32", f"[1, {len(weight)}]f32"
        arguments.append(f"%w{i}: {matrix} {{diecast.param = {json.dumps(name)}}}")
        types.append(result)
        body.append(f"""%z{i} = arith.constant dense<0.0> : {result}
          %y{i} = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
              affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
            ins(%x, %w{i} : [1, {width}]f32, {matrix}) outs(%z{i} : {result}) -> {result}""")
    results, types = ", ".join(f"%y{i}" for i in range(len(weights))), ", ".join(types)
    lines = [f"func.func @f({', '.join(arguments)}) -> ({types}) {{", *body]
    return handwritten.write(folder, "\n".join([*lines, f"return {results} : {types} }}"]), weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_dtype_names_its_rule(tmp_path_factory, dtype):
    model = zoo.exported(tmp_path_factory, "tied-llama", dtype).under(*EXAMPLE)
    report = model.explain("--strict", "--weights", model.folder)
    parameters = {p["name"]: p for p in report["parameters"]}
    first, second, third = (f"{model.policy}:{line}" for line in (3, 4, 5))
    table = parameters["model.embed_tokens.weight"]
    assert table["rules"] == {"storage": first}
    lookup, head = table["uses"]
    assert lookup["rules"] == {"compute": first}
    assert head["rules"] == {"compute": first, "output": second}
    assert parameters["model.norm.weight"]["rules"] == {"storage": third}

    text = explain_text(model)
    assert re.search(r"\{0-1\}.mlp.up_proj.weight .* 2 x .* policy.yaml:3 storage, compute\n", text)
    assert "in lm_head: compute bf16 by policy.yaml:3, output fp32 by policy.yaml:4" in text


def test_a_fold_holds_exactly_the_layers_that_agree(tmp_path):
    names = [f"h.{layer}.e.{expert}.w" for layer in range(12) for expert in range(2)]
    model = linears(tmp_path, {name: torch.ones(2, 4) for name in names})
    model = model.under(FP8, {"name": ["h.3.*", "h.10.e.1.w"], "skip": True})
    rows = [line.split() for line in explain_text(model).split("\n\n")[0].splitlines()[1:]]
    assert {row[0]: row[4] for row in rows} == {
        "h.{0-2,4-11}.e.0.w": "fp8_e4m3:channel",
        "h.{0-2,4-9,11}.e.1.w": "fp8_e4m3:channel",
        "h.3.e.0.w": "fp32",
        "h.{3,10}.e.1.w": "fp32",
    }


def test_each_rank_counts_its_own_rows(tmp_path):
    rule = {"kind": "weight", "gather": "fp8_e4m3:channel", "compute": "bf16"}
    report = linears(tmp_path, {"w": torch.ones(5, 8)}).under(rule).explain("--ranks", 4)
    assert report["per_rank"] == [
        {"stored_bytes": rows * 32, "gathered_bytes": rows * (8 + 4), "sent_bytes": rows * 16}
        for rows in (2, 2, 1, 0)
    ]
    (weight,) = report["parameters"]
    assert (weight["bytes"], weight["gather_bytes"], weight["wire_bytes"]) == (160, 60, 80)


def through_blocks(weight):
    bands = [band.split(128, 1) for band in weight.split(128)]
    rounded = [[through_scaled_e4m3(block, (0, 1)) for block in band] for band in bands]
    return torch.cat([torch.cat(band, 1) for band in rounded])


def through_mxfp8(weight):
    blocks = weight.unflatten(1, (-1, 32))
    scales = (blocks.abs().amax(-1, keepdim=True) / 448).log2().ceil().exp2()
    return (through_e4m3(blocks / scales) * scales).flatten(1)


@pytest.mark.parametrize(
    ("fields", "rounding"),
    [
        ({"storage": "fp32"}, lambda w: w),
        ({"compute": "bf16"}, lambda w: w.bfloat16().float()),
        ({"storage": "fp8_e4m3"}, through_e4m3),
        ({"storage": "fp8_e4m3:tensor"}, lambda w: through_scaled_e4m3(w, (0, 1))),
        ({"storage": "fp8_e4m3:channel"}, lambda w: through_scaled_e4m3(w, 1)),
        ({"storage": "fp8_e4m3:block"}, through_blocks),
        ({"storage": "mxfp8"}, through_mxfp8),
        (
            {"storage": "bf16", "gather": "fp8_e4m3:channel"},
            lambda w: through_scaled_e4m3(w.bfloat16(), 1),
        ),
    ],
)
def test_damage_is_what_pytorch_finds(tmp_path, fields, rounding):
    # Several bands of rows, over a range that unscaled fp8 leaves at both ends.
    weight = torch.randn(1700, 352) * torch.logspace(-4, 3, 1700)[:, None]
    model = linears(tmp_path, {"w": weight}).under({"kind": "weight", **fields})
    (found,) = model.explain("--weights", model.folder)["parameters"]
    rounded = rounding(weight)
    assert found["error"] == pytest.approx(relative_error(rounded, weight), rel=1e-6)
    assert found["zeroed"] == pytest.approx((rounded == 0).double().mean().item())
    beyond = (weight.abs() > 464).double().mean().item()
    assert found["clipped"] == pytest.approx(beyond if rounding is through_e4m3 else 0)


def test_small_weights_in_unscaled_fp8_are_warned_of(tmp_path):
    model = linears(tmp_path, {"w": torch.randn(512, 512) * 0.002})
    unscaled = model.under({"kind": "weight", "storage": "fp8_e4m3"})
    (warning,) = unscaled.explain("--weights", model.folder)["warnings"]
    assert warning["code"] == "underflow"
    assert re.search(
        "turned 3[78]% .* a scaled format such as fp8_e4m3:channel", warning["message"]
    )
    assert codes(model.under(FP8).explain("--weights", model.folder)) == []


def test_values_that_are_not_finite_leave_the_error_finite(tmp_path):
    weight = torch.tensor([[448, 464, 465, -1000, torch.nan]])
    model = linears(tmp_path, {"w": weight}).under({"kind": "weight", "storage": "fp8_e4m3"})
    report = model.explain("--weights", model.folder)
    finite = weight[:, :4]
    assert codes(report) == ["clipped"]
    assert report["parameters"][0]["clipped"] == pytest.approx(2 / 5)
    expected = relative_error(through_e4m3(finite), finite)
    assert report["parameters"][0]["error"] == pytest.approx(expected)


@pytest.mark.parametrize("action", ["explain", "compile", "run"])
@pytest.mark.parametrize(
    ("rules", "code"),
    [
        ([{"name": "w", "skip": True}, FP8], "overridden-rule"),
        ([{"name": "w", "storage": "fp8_e4m3", "overflow": "saturate"}], "clipped"),
        ([FP8], None),
    ],
)
def test_strict_fails_on_a_warning_and_leaves_nothing(tmp_path, action, rules, code):
    model = linears(tmp_path, {"w": torch.full((2, 4), 500.0)}).under(*rules)
    line, output = model.run_line({"x": torch.ones(1, 4)})
    if action != "run":
        line = [action, model.ir, "--policy", model.policy, "--weights", model.folder, "-o", output]
    done = command(*line, "--strict", status=1 if code else 0)
    assert re.findall(r"warning: .* \[(.*)\]", done.stderr) == ([code] if code else [])
    assert output.exists() == (code is None)
    command(*line)
    assert output.exists()


def test_constants_are_measured_without_a_checkpoint(tmp_path):
    text = """func.func @f(%x: [1, 2]f32) -> [1, 1]f32 {
      %w = arith.constant dense<[[1000.0], [1.0]]> : [2, 1]f32
      %z = arith.constant dense<0.0> : [1, 1]f32
      %y = linalg.matmul ins(%x, %w : [1, 2]f32, [2, 1]f32) outs(%z : [1, 1]f32) -> [1, 1]f32
      return %y : [1, 1]f32 }"""
    model = handwritten.write(tmp_path, text).under({"kind": "weight", "storage": "fp8_e4m3"})
    for options in ([], ["--weights", model.folder]):
        assert model.explain(*options)["parameters"][0]["clipped"] == 0.5
    line = ["compile", model.ir, "--policy", model.policy, "-o", tmp_path / "artifact"]
    assert "[clipped]" in command(*line, "--strict", status=1).stderr


def test_an_artifact_cannot_be_explained(tmp_path):
    artifact = linears(tmp_path, {"w": torch.ones(2, 4)}).compile().artifact
    assert "needs the model's MLIR" in command("explain", artifact, status=1).stderr


def test_a_report_does_not_replace_a_base_of_its_policy(tmp_path):
    model = linears(tmp_path, {"w": torch.ones(2, 4)}).under(FP8)
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"version: 1\nextends: {model.policy}\n")
    done = command("explain", model.ir, "--policy", policy, "-o", model.policy, status=1)
    assert "would replace an input" in done.stderr


class Indirect(nn.Module):
    def __init__(self):
        super().__init__()
        names = ["left", "right", "scaled", "sliced", "positions", "plain"]
        for name in names:
            self.register_parameter(name, nn.Parameter(torch.randn(8, 8)))
        self.gain = nn.Parameter(torch.ones(8))

    def forward(self, x):
        x = (x + self.positions[: x.shape[0]]) @ self.plain
        joined = x @ torch.cat([self.left, self.right], 1)
        return joined, x @ (self.scaled * self.gain), x @ self.sliced[: x.shape[0]].T


def test_matrices_that_kind_weight_misses_are_named(tmp_path):
    model = Model.export(Indirect(), {"x": torch.ones(5, 8)}, tmp_path / "out", {"x": {0: "rows"}})
    missed = ["left", "right", "scaled", "sliced"]
    (warning,) = model.under(FP8).explain()["warnings"]
    assert warning["code"] == "missed-weight"
    assert sorted(re.findall(r"'(\w+)'", warning["message"].split("because")[0])) == missed
    assert codes(model.under(FP8, {"name": missed, "storage": "fp8_e4m3"}).explain()) == []


def test_fp8_for_every_weight_of_a_mixture_narrows_its_routers(tmp_path_factory):
    report = zoo.exported(tmp_path_factory, "mixtral").under(FP8).explain()
    assert codes(report) == ["narrowed-router"]
    assert "'model.layers.1.mlp.gate.weight'" in report["warnings"][0]["message"]


def test_the_manual_has_every_code():
    manual = (ROOT / "docs/explain.md").read_text()
    documented = set(re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE))
    assert documented >= {
        *("overridden-rule", "clipped", "underflow", "narrow-gather", "narrow-wire"),
        *("narrowed-buffer", "narrowed-norm", "narrowed-router", "missed-weight"),
    }


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def outline(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.elements]


def test_names_stay_text_in_the_page(tmp_path):
    hostile = [
        "</script><img src=x onerror=alert(1)>",
        "\" onmouseover=\"alert(1)' onclick='alert(1)",
        "</title></style></svg><!--&lt;{0}",
    ]
    pages = []
    for names in (hostile, ["a", "b", "c"]):
        folder = tmp_path / f"<i>{len(pages)}"
        folder.mkdir()
        model = linears(folder, {f"{name}.w": torch.full((2, 4), 500.0) for name in names})
        model = model.under({"kind": "weight", "storage": "fp8_e4m3"})
        pages.append(Page(explain_text(model, "--weights", model.folder, "--format", "html")))
    assert pages[0].outline() == pages[1].outline()
    assert not {"i", "img", "script"} & {tag for tag, _ in pages[0].elements}
    assert all(f"{name}.w" in pages[0].texts for name in hostile)


def test_the_page_draws_bytes_and_errors_to_scale_and_loads_nothing(tmp_path):
    weights = {"a.w": torch.randn(24, 8), "b.w": torch.randn(4, 8), "c.w": torch.randn(4, 8)}
    model = linears(tmp_path, weights).under(
        {"name": "a.w", "storage": "fp8_e4m3"}, {"name": "b.w", "storage": "bf16"}
    )
    text = explain_text(model, "--weights", model.folder, "--format", "html")
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", text)
    elements = Page(text).elements
    areas = {}
    for _, attributes in elements:
        if attributes.get("class", "").startswith("tile"):
            left, top, width, height = map(float, re.findall(r"[\d.]+", attributes["style"]))
            assert max(left + width, top + height) < 100.01
            areas[attributes["title"].split(":")[0]] = width * height / 1e4
    assert areas == pytest.approx({"a": 192 / 384, "b": 64 / 384, "c": 128 / 384}, abs=1e-4)
    fp8, bf16 = (float(attributes["cy"]) for tag, attributes in elements if tag == "circle")
    assert 0 < fp8 < bf16
    assert "<circle" not in explain_text(model, "--format", "html")
