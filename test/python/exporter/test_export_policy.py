"""The starter policy that an export writes from the model's own lists."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

import diecast
import zoo
from driver import Model
from models import Function

X = torch.ones(2, 4)
FP8 = "  - {kind: [weight, bias, other], storage: fp8_e4m3}\n"


def report(model, general=""):
    """The parameters under the starter policy, with a general rule put before its own."""
    policy = model.folder.parent / "edited.yaml"
    text = (model.folder / "policy.yaml").read_text()
    policy.write_text(text.replace("rules:\n", f"rules:\n{general}"))
    explained = Model(model.folder, policy).explain()
    return {p["name"]: p for p in explained["parameters"]}


def having(parameters, **fields):
    return {name for name, p in parameters.items() if fields.items() <= p.items()}


def layers(*names, **attributes):
    module = nn.Sequential(OrderedDict({name: nn.Linear(4, 4, bias=False) for name in names}))
    vars(module).update(attributes)
    return module


def test_model_without_lists_gives_a_policy_without_rules(tmp_path):
    model = Model.export(layers("fc"), {"input": X}, tmp_path / "out")
    assert having(report(model), storage="fp32") == {"fc.weight"}


def test_diffusers_lists(tmp_path_factory):
    model = zoo.exported(tmp_path_factory, "wan", torch.bfloat16)
    parameters = {name: p for name, p in report(model, FP8).items() if p["kind"] != "buffer"}

    def containing(*words):
        return {name for name in parameters if any(word in name for word in words)}

    wide = containing("time_embedder", "scale_shift_table", "norm2")
    uncast = containing("patch_embedding", "condition_embedder", "norm") - wide
    assert having(parameters, storage="fp32") == wide
    assert having(parameters, storage="bf16") == uncast
    text = (model.folder / "policy.yaml").read_text()
    assert "# From WanTransformer3DModel._keep_in_fp32_modules" in text
    assert '"blocks.*.scale_shift_table"' in text


def test_transformers_list_does_not_hold_for_bf16(tmp_path_factory):
    parameters = report(zoo.exported(tmp_path_factory, "t5"), FP8)
    assert having(parameters, storage="fp32", kind="weight") == {
        name for name in parameters if name.endswith(".wo.weight")
    }
    assert not having(report(zoo.exported(tmp_path_factory, "t5", torch.bfloat16)), storage="fp32")


def test_strict_list_of_a_part_reaches_only_that_part(tmp_path):
    part = layers("0", "1", 'odd "[é*', _keep_in_fp32_modules_strict=["0", "odd", "absent"])
    module = nn.Sequential(part, layers("0")).bfloat16()
    model = Model.export(module, {"input": X.bfloat16()}, tmp_path / "out")
    assert having(report(model), storage="fp32") == {"0.0.weight", '0.odd "[é*.weight'}


def test_weight_transfer_changes_only_the_wire(tmp_path):
    module = layers("fc", "router", keep_in_fp32_for_weight_transfer=lambda name: "router" in name)
    parameters = report(Model.export(module.bfloat16(), {"input": X.bfloat16()}, tmp_path / "out"))
    assert having(parameters, wire="fp32") == {"router.weight"}
    assert not having(parameters, storage="fp32")


def test_lists_may_name_parts_that_never_run(tmp_path):
    module = Function(lambda m, x: m.fc(x), fc=nn.Linear(4, 4), spare=nn.Linear(4, 4))
    module._keep_in_fp32_modules = module._skip_layerwise_casting_patterns = ["spare"]
    model = Model.export(module, {"x": X}, tmp_path / "out")
    assert having(report(model, FP8), storage="fp8_e4m3") == {"fc.weight", "fc.bias"}


def test_unedited_policy_follows_the_model(tmp_path):
    for name in ("first", "second"):
        diecast.export(layers(name, _keep_in_fp32_modules=[name]), X, path=tmp_path)
        assert f'"{name}.weight"' in (tmp_path / "policy.yaml").read_text()


@pytest.mark.parametrize(
    "edit", [lambda text: text + b"# mine\n", lambda _: b"\xff", lambda _: b""]
)
def test_edited_policy_is_kept(edit, tmp_path):
    diecast.export(layers("fc"), X, path=tmp_path)
    policy = tmp_path / "policy.yaml"
    policy.write_bytes(edited := edit(policy.read_bytes()))
    diecast.export(layers("fc", _keep_in_fp32_modules=["fc"]), X, path=tmp_path)
    assert policy.read_bytes() == edited
