"""What `diecast.export` writes, and how it refuses."""

import re
from collections import OrderedDict
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import diecast
import zoo
from driver import Model, command
from models import TOKENS, Function, small_llama, tokens

X = torch.ones(2, 4)


def exported(module, args, folder, **options):
    diecast.export(module, args, path=folder, **options)
    return (folder / "model.mlir").read_text()


def refusal(module, args, folder, **options):
    with pytest.raises(diecast.ExportError) as caught:
        diecast.export(module, args, path=folder / "out", **options)
    assert not list(folder.iterdir())
    return str(caught.value)


def arguments(ir):
    return re.findall(r"%arg\d+: (tensor<\S+>) \{diecast\.(.*)\}", ir)


def origins(ir):
    """The scope and functions of each linalg op."""
    lists = dict(re.findall(r"^(#functions\d+) = (.*)$", ir, re.MULTILINE))
    for line in re.findall(r"= linalg\.(?!index).*", ir):
        scope, functions = re.search(r'scope = "(.*?)", diecast.functions = (#\w+)', line).groups()
        yield line, scope, re.findall(r'"(\w+)"', lists[functions])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("gain", torch.full((4,), 2.0), persistent=False)
        self.shift = torch.arange(4.0)

    def forward(self, ids, extras, *, Scale, double=False):
        h = self.embed(ids) * self.gain + self.shift + extras["a"] + extras["b"][0]
        return {"logits": self.head(h) * Scale, "nothing": None, "hidden": h * 2 if double else h}


def test_arguments_and_results_are_named(tmp_path):
    module = Block()
    args = (torch.tensor([0, 3]), {"a": X, "b": [X + 1]})
    kwargs = {"double": True, "Scale": torch.tensor(3.0)}
    ir = exported(module, args, tmp_path / "out", kwargs=kwargs)
    steps = 'dense<"0x000000000000803F0000004000004040"> : tensor<4xf32>'
    twos = f'dense<"0x{"00000040" * 4}"> : tensor<4xf32>'
    assert arguments(ir) == [
        ("tensor<2xi64>", 'input = "ids"'),
        ("tensor<2x4xf32>", 'input = "extras.a"'),
        ("tensor<2x4xf32>", 'input = "extras.b.0"'),
        ("tensor<f32>", 'input = "Scale"'),
        ("tensor<5x4xf32>", 'param = "embed.weight", diecast.aliases = ["head.weight"]'),
        ("tensor<4xf32>", f'buffer = "gain", diecast.value = {twos}'),
        ("tensor<4xf32>", f'buffer = "shift", diecast.value = {steps}'),
    ]
    assert set(load_file(tmp_path / "out/weights.safetensors")) == {"embed.weight", "gain", "shift"}
    inputs = {"ids": args[0], "extras.a": X, "extras.b.0": X + 1, "Scale": kwargs["Scale"]}
    expected = module(*args, **kwargs)
    actual = Model(tmp_path / "out").run(inputs)
    torch.testing.assert_close(actual, [expected["logits"], expected["hidden"]])


def test_one_example_for_two_arguments_gives_two_inputs(tmp_path):
    model = Model.export(Function(lambda _, x, y: x - y), {"x": X, "y": X}, tmp_path / "out")
    assert torch.equal(model.run({"x": X * 3, "y": X})[0], X * 2)


def test_every_op_knows_its_module_and_functions(tmp_path):
    ir = exported(small_llama(), tokens(2, 5)["input_ids"], tmp_path, dynamic=TOKENS)
    ops = list(origins(ir))
    layer = "model.layers.1"
    assert [s for line, s, _ in ops if "linalg.matmul" in line and s.startswith(layer)] == [
        *(f"{layer}.self_attn.{name}_proj" for name in "qkvo"),
        *(f"{layer}.mlp.{name}_proj" for name in ("gate", "up", "down")),
    ]
    rotary = {scope for _, scope, functions in ops if "apply_rotary_pos_emb" in functions}
    assert rotary == {"model.layers.0.self_attn", "model.layers.1.self_attn"}
    assert any("rotate_half" in functions for _, _, functions in ops)
    assert '"." = ["LlamaForCausalLM", "LlamaPreTrainedModel", "PreTrainedModel"]' in ir


def test_attention_is_not_hidden_by_its_fast_path(tmp_path):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    ir = exported(layer, torch.ones(2, 3, 4), tmp_path)
    scopes = [scope for line, scope, _ in origins(ir) if re.search("matmul|contract", line)]
    assert scopes == ["self_attn"] * 4 + ["linear1", "linear2"]
    assert '"self_attn.out_proj" = ["NonDynamicallyQuantizableLinear", "Linear"]' in ir


def test_narrow_contraction_accumulates_in_fp32_and_rounds_once(tmp_path):
    ir = exported(nn.Linear(4, 3).bfloat16(), X.bfloat16(), tmp_path)
    assert re.search(r"matmul.*tensor<2x4xbf16>, tensor<3x4xbf16>\).*-> tensor<2x3xf32>", ir)
    assert re.findall(r"arith\.(addf|truncf)", ir) == ["addf", "truncf"]


def test_odd_names_are_escaped(tmp_path):
    name = 'a "β\\'
    module = nn.Sequential(OrderedDict({name: nn.Linear(4, 3)}))
    model = Model.export(module, {"input": X}, tmp_path / "out")
    assert model.explain()["parameters"][0]["name"] == f"{name}.weight"


def test_model_is_left_as_it_was(tmp_path):
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout().eval())
    diecast.export(module, X, path=tmp_path, dynamic={"input": {0: "rows"}})
    assert [m.training for m in module.modules()] == [True, True, False]
    assert module[0].num_batches_tracked == 0
    assert module(torch.ones(3, 4)).shape == (3, 4)


def test_experts_are_left_as_they_were(tmp_path):
    module = zoo.RELATIVES["olmoe"].module()
    module.set_experts_implementation("eager")
    diecast.export(module, (), tokens(1, 2), tmp_path)
    assert module.config._experts_implementation == "eager"


def test_meta_model_has_no_weights(tmp_path):
    ir = exported(nn.Linear(4, 9, device="meta"), X.to("meta"), tmp_path)
    assert ("tensor<9x4xf32>", 'param = "weight"') in arguments(ir)
    assert {file.name for file in tmp_path.iterdir()} == {"model.mlir", "policy.yaml"}


def test_meta_model_gives_the_same_graph(tmp_path):
    def forward(m, x):
        return m.head(m.fc(x)) * torch.tensor([1.0, 2, 3, 4], device=x.device)

    def build():
        module = Function(forward, fc=nn.Linear(4, 4), head=nn.Linear(4, 4))
        module.head.weight = module.fc.weight
        return module

    with torch.device("meta"):
        module = build()
    assert exported(module, X.to("meta"), tmp_path) == exported(build(), X, tmp_path)
    assert all(parameter.is_meta for parameter in module.parameters())


def test_assumptions_about_sizes_are_checked_when_running(tmp_path):
    module = Function(lambda _, x, y: x + y if x.shape[0] > 3 else x - y)
    rows = {0: "rows"}
    example = {"x": torch.ones(5), "y": torch.ones(5)}
    model = Model.export(module, example, tmp_path / "out", {"x": rows, "y": rows})
    assert model.run({"x": torch.ones(4), "y": torch.ones(4)})[0].tolist() == [2] * 4
    assert "x.shape[0] > 3" in model.fail({"x": torch.ones(3), "y": torch.ones(3)})
    assert "y.shape[0] == x.shape[0]" in model.fail({"x": torch.ones(4), "y": torch.ones(6)})


def test_export_replaces_only_an_earlier_export(tmp_path):
    (tmp_path / "model.safetensors").write_text("a checkpoint")
    for width in (3, 5):
        diecast.export(nn.Linear(4, width), X, path=tmp_path)
    assert load_file(tmp_path / "weights.safetensors")["bias"].shape == (5,)
    assert (tmp_path / "model.safetensors").read_text() == "a checkpoint"
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("name", ["model.mlir", "weights.safetensors"])
def test_export_keeps_a_foreign_file(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(diecast.ExportError, match="not from an earlier export"):
        diecast.export(nn.Linear(4, 3), X, path=tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


def test_failed_write_keeps_the_earlier_export(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError("no space left on device")

    earlier = exported(nn.Linear(4, 3), X, tmp_path)
    monkeypatch.setattr("diecast.exporter.output.save_file", disk_full)
    with pytest.raises(diecast.ExportError, match="no space left"):
        diecast.export(nn.Linear(4, 5), X, path=tmp_path)
    assert (tmp_path / "model.mlir").read_text() == earlier
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _, x: torch.linalg.det(x), "linalg_det"),
        (lambda _, x: x if x.sum() > 0 else -x, "depends on tensor data"),
    ],
)
def test_what_is_refused_is_named_with_its_place(function, cause, tmp_path):
    inner = Function(function)
    message = refusal(Function(lambda m, x: m.inner(x), inner=inner), torch.eye(3), tmp_path)
    assert cause in message
    assert f"module 'inner' ({__file__}:{inner.function.__code__.co_firstlineno})" in message


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _, x: x[x > 0], "depends on tensor data"),
        (lambda _, x: x * x.sum().item(), "depends on tensor data"),
        (lambda _, x: x if x.sum() > 0 else -x, r"test_export.py:\d+\): .*on tensor data"),
        (lambda _, x: nn.functional.dropout(x), "dropout is random"),
        (lambda _, x: x.to(torch.uint8), "found torch.uint8"),
        (lambda _, x: x @ x, "can't trace the model"),
        (lambda _, x: 3, "at least one tensor"),
    ],
)
def test_bad_model(function, cause, tmp_path):
    assert re.search(cause, refusal(Function(function), X, tmp_path))


@pytest.mark.parametrize(
    ("dynamic", "cause"),
    [
        ({"z": {0: "n"}}, "the inputs are x, y"),
        ({"x": [0]}, "expected axes like"),
        ({"x": {2: "n"}}, "axis 2, but 'x' has 2"),
        ({"y": {0: "n"}}, "at least 2, found 1"),
        ({"x": {0: "n", 1: "n"}}, "'n' to be 2 in every example, found 4"),
        ({"x": {1: "n"}}, "axis 1 of 'x' can't be dynamic"),
    ],
)
def test_bad_dynamic_axes(dynamic, cause, tmp_path):
    module = Function(lambda _, x, y: x + y)
    assert cause in refusal(module, (X, X[:1]), tmp_path, dynamic=dynamic)


def test_bad_arguments(tmp_path):
    assert "don't fit forward" in refusal(nn.Linear(4, 3), (X, X), tmp_path)
    assert "expected a torch.nn.Module" in refusal(torch.relu, X, tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_an_exported_bias_is_a_bias_in_every_dtype(tmp_path, dtype):
    inputs = {"input": torch.randn(2, 3, 4).to(dtype)}
    model = Model.export(torch.nn.Linear(4, 5).to(dtype), inputs, tmp_path / "out")
    assert [p["kind"] for p in model.explain()["parameters"]] == ["weight", "bias"]


def test_an_export_can_be_compiled_into_and_still_give_the_weights(tmp_path):
    module = Function(lambda self, x: x * self.gain)
    module.register_buffer("gain", torch.tensor([2.0, 3.0]), persistent=False)
    inputs = {"x": torch.ones(2)}
    model = Model.export(module, inputs, tmp_path / "model")
    command("compile", model.folder, "-o", model.folder)
    assert (model.folder / "constants.safetensors").exists()
    assert replace(model, artifact=model.folder).run(inputs)[0].tolist() == [2, 3]
