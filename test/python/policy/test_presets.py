"""The presets on every model of the zoo, and against the libraries that two of them imitate."""

import functools
import json
import re

import accelerate.big_modeling
import diffusers.hooks
import pytest
import torch

import zoo
from driver import ROOT, Model, command
from reference import relative_error

FP8 = torch.float8_e4m3fn
NAMES = {FP8: "fp8_e4m3", torch.float32: "fp32", torch.bfloat16: "bf16"}
MIXTURES = ["qwen3-moe", "mixtral", "olmoe", "deepseek-v3"]
# An fp32 export hides a preset that fails to widen.
CASES = [(name, torch.float32) for name in zoo.ALL] + [
    (name, torch.bfloat16) for name in ["tied-llama", "mixtral", "wan"]
]
every_model = pytest.mark.parametrize(("name", "dtype"), CASES, ids=lambda x: NAMES.get(x, x))


@pytest.fixture
def exported(tmp_path_factory):
    return functools.partial(zoo.exported, tmp_path_factory)


def extending(model, folder, *bases):
    policy = folder / "policy.yaml"
    policy.write_text(json.dumps({"version": 1, "extends": list(map(str, bases))}))
    return Model(model.folder, policy)


def explain(model, preset):
    """Its float parameters by name, without buffers, and the warnings' codes."""
    report = Model(model.folder, preset).explain()
    for tensor in report["parameters"]:
        assert tensor["kind"] != "buffer" or tensor["storage"] == tensor["graph_dtype"]
    parameters = {p["name"]: p for p in report["parameters"] if p["kind"] != "buffer"}
    assert "weight" in {p["kind"] for p in parameters.values()}
    return parameters, {warning["code"] for warning in report["warnings"]}


def computes(parameter):
    return {use["compute"] for use in parameter["uses"]}


def find_routers(name, parameters):
    routers = {path for path in parameters if path.endswith("mlp.gate.weight")}
    assert bool(routers) == (name in MIXTURES)
    return routers


def find_heads(name):
    module = zoo.ALL[name].module()
    head = getattr(module, "get_output_embeddings", lambda: None)()
    head = head or getattr(module, "classifier", None) or getattr(module, "proj_out", None)
    parts = [] if head is None else list(head.modules())
    return {f"{p}.weight" for p, m in module.named_modules() if m in parts and hasattr(m, "weight")}


def assert_stores_as(parameters, codes, module):
    hooked = dict(module.named_parameters(remove_duplicate=False))
    ours = {n: p["storage"] for p in parameters.values() for n in [p["name"], *p["aliases"]]}
    assert ours == {name: NAMES[tensor.dtype] for name, tensor in hooked.items()}
    # Casting a tied head casts the embedding with it, in these libraries too.
    casts_a_tie = any(p["aliases"] and p["storage"] != "fp32" for p in parameters.values())
    assert codes == ({"tied-storage"} if casts_a_tie else set())


@pytest.mark.parametrize("name", zoo.ALL)
def test_accelerate_stores_what_its_hooks_store(exported, name):
    module = zoo.ALL[name].module()
    accelerate.big_modeling.attach_layerwise_casting_hooks(module, FP8, torch.float32)
    assert_stores_as(*explain(exported(name), "accelerate"), module)


@pytest.mark.parametrize("name", zoo.ALL)
def test_diffusers_with_the_models_lists_stores_what_its_hooks_store(exported, name, tmp_path):
    module, model = zoo.ALL[name].module(), exported(name)
    # The preset leaves embeddings alone, as diffusers did before 0.37.
    skips = {"skip_modules_classes": (torch.nn.Embedding,)}
    if isinstance(module, diffusers.ModelMixin):
        module.enable_layerwise_casting(FP8, torch.float32, **skips)
        policy = extending(model, tmp_path, "diffusers", model.folder / "policy.yaml").policy
    else:
        # diffusers reads no list from a model of another library.
        diffusers.hooks.apply_layerwise_casting(module, FP8, torch.float32, **skips)
        policy = "diffusers"
    assert_stores_as(*explain(model, policy), module)


def test_diffusers_computes_what_its_hooks_compute(exported, tmp_path):
    family, model = zoo.ALL["wan"], exported("wan")
    module = family.module()
    module.enable_layerwise_casting(FP8, torch.float32)
    model = extending(model, tmp_path, "diffusers", model.folder / "policy.yaml")
    expected = zoo.outputs(module, family.inputs())[0]
    assert relative_error(model.run(family.inputs())[0], expected) < 1e-4


@every_model
def test_fp8_inference_narrows_all_weights_but_heads_and_routers(exported, name, dtype):
    parameters, codes = explain(exported(name, dtype), "fp8-inference")
    wide = find_routers(name, parameters) | find_heads(name)
    assert not codes
    for path, parameter in parameters.items():
        if parameter["kind"] == "weight" and not wide & {path, *parameter["aliases"]}:
            assert (parameter["storage"], computes(parameter)) == ("fp8_e4m3:channel", {"bf16"})
        else:
            assert {parameter["storage"], *computes(parameter)} == {parameter["graph_dtype"]}


def test_fp8_inference_finds_a_tied_head_of_any_name(tmp_path):
    module = torch.nn.Sequential(
        torch.nn.Embedding(9, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 9)
    )
    module[2].weight = module[0].weight
    model = Model.export(module, {"input": torch.arange(4)}, tmp_path / "out")
    parameters, codes = explain(model, "fp8-inference")
    assert [parameters[f"{i}.weight"]["storage"] for i in (0, 1)] == ["fp32", "fp8_e4m3:channel"]
    assert not codes


@every_model
def test_bf16_training_gathers_bf16_from_fp32_masters(exported, name, dtype):
    parameters, codes = explain(exported(name, dtype), "bf16-training")
    routers = find_routers(name, parameters)
    assert not codes
    for path, parameter in parameters.items():
        assert (parameter["storage"], parameter["reduce"]) == ("fp32", "fp32")
        if path in routers or parameter["kind"] in ("weight", "embedding"):
            dtypes = {parameter["gather"], parameter["wire"], *computes(parameter)}
            assert dtypes == {"fp32" if path in routers else "bf16"}, path


@every_model
def test_rl_widens_heads_and_routers_alone(exported, name, dtype):
    parameters, codes = explain(exported(name, dtype), "rl")
    assert not codes
    wide = set()
    for parameter in parameters.values():
        for use in parameter["uses"]:
            if use["kind"] in ("weight", "embedding") and use["compute"] != "bf16":
                assert (use["compute"], use["output"], parameter["wire"]) == ("fp32",) * 3
                wide.add(use["module"])
    assert {f"{path}.weight" for path in wide} == find_heads(name) | find_routers(name, parameters)


@every_model
def test_wan_keeps_in_fp32_what_diffusers_lists(exported, name, dtype):
    parameters, codes = explain(exported(name, dtype), "wan")
    assert codes == ({"narrowed-router"} if name in MIXTURES and dtype == torch.float32 else set())
    listed = set(diffusers.WanTransformer3DModel._keep_in_fp32_modules)
    for path, parameter in parameters.items():
        if listed & set(path.split(".")):
            assert {parameter["storage"], parameter["wire"], *computes(parameter)} == {"fp32"}
        elif parameter["kind"] == "weight":
            assert parameter["storage"] == parameter["graph_dtype"]
            assert "bf16" in computes(parameter)


def test_rl_routes_and_rotates_in_fp32(exported, tmp_path):
    family = zoo.ALL["mixtral"]
    module, inputs = family.module(torch.bfloat16), family.inputs()
    layer = module.model.layers[0].mlp
    x = torch.randn(1, 64, 64).bfloat16()
    model = Model.export(zoo.Observed(layer, "gate"), {"hidden_states": x}, tmp_path / "out")
    _, logits, scores, chosen = Model(model.folder, "rl").run({"hidden_states": x})
    exact = x[0].double() @ layer.gate.weight.double().T
    top = exact.softmax(-1).topk(2)
    assert relative_error(logits, exact) < 1e-6
    assert torch.equal(chosen, top.indices)
    assert relative_error(scores, top.values / top.values.sum(-1, keepdim=True)) < 1e-6

    # The rules for RoPE are optional, so only results can show that they match.
    model = exported("mixtral", torch.bfloat16)
    rules = [{"module": ["lm_head", "*.gate"], "compute": "fp32", "math": "fp32"}]
    rope = [{"class": "MixtralRotaryEmbedding"}, {"function": "apply_rotary_pos_emb"}]
    spelt_out = model.under(*rules, *({**rule, "math": "fp32"} for rule in rope))
    ours = Model(model.folder, "rl").run(inputs)[0]
    assert torch.equal(ours, spelt_out.run(inputs)[0])
    assert not torch.equal(ours, model.under(*rules).run(inputs)[0])


@pytest.mark.parametrize(
    ("name", "bases"),
    [
        ("mixtral", ["bf16-training", "rl"]),
        ("mixtral", ["fp8-inference", "rl"]),
        ("wan", ["fp8-inference", "wan"]),
        ("wan", ["bf16-training", "wan"]),
        ("wan", ["diffusers", "{out}/policy.yaml"]),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=NAMES.get)
def test_presets_combine_without_warnings(exported, name, bases, dtype, tmp_path):
    model = exported(name, dtype)
    bases = [base.format(out=model.folder) for base in bases]
    assert extending(model, tmp_path, *bases).explain("--strict")["warnings"] == []


def test_every_file_is_built_in_and_in_the_manual(exported):
    message = command("explain", exported("llama").ir, "--policy", "absent", status=1).stderr
    files = sorted(path.stem for path in (ROOT / "presets").iterdir())
    assert re.search("the presets are (.*)", message)[1].split(", ") == files
    manual = (ROOT / "docs/policy.md").read_text()
    assert all(f"(../presets/{name}.yaml)" in manual for name in files)
