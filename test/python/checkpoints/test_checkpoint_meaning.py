"""What could change the meaning of a checkpoint's tensors is applied, or refused by name."""

import json
import random
import struct

import pytest
import torch
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

import diecast
from diecast.exporter.saved import Saved
from driver import Model, command, read_outputs
from saved import FP8, decode, holder, refuse, save

CODES = torch.tensor([[2.0, -4.0]]).to(FP8)
QUANTISED = {"fc.weight": CODES, "fc.weight_scale": torch.tensor([0.25])}
WIDE = {"fc.weight": torch.tensor([[0.5, -1]])}
ONE = torch.ones(())


@pytest.fixture
def pair(tmp_path):
    return holder(tmp_path, {"fc.weight": (1, 2)})


def is_read(model, weights):
    return decode(model, weights)["fc.weight"].tolist() == [[0.5, -1]]


def as_json_tensor(value):
    return torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)


@pytest.mark.parametrize("tensors", [QUANTISED, WIDE, {"fc.weight": CODES}], ids=range(3))
def test_an_unknown_tensor_beside_a_weight_is_refused(pair, tmp_path, tensors):
    for name in ("weights_scaling_factor", "pre_quant_scale", "v_input.weight", "g_idx", "bias"):
        weights = save(tmp_path, {**tensors, f"fc.{name}": ONE})
        assert f"'fc.{name}' in" in refuse(pair, weights)
    smoothed = save(tmp_path, {**tensors, "fc.input_scale": torch.ones(2)})
    assert "'fc.input_scale' in" in refuse(pair, smoothed)


def test_inputs_in_the_folder_do_not_lie_beside_a_weight_of_the_root(tmp_path):
    module, x = torch.nn.Linear(2, 3), torch.randn(1, 2)
    model = Model.export(module, {"input": x}, tmp_path / "out")
    save_file({"input": x}, model.folder / "inputs.safetensors")
    torch.testing.assert_close(model.run({"input": x})[0], module(x))


def test_tensors_that_change_nothing_are_passed_over(tmp_path):
    model = holder(tmp_path, {"h.0.attn.fc.weight": (1, 2)})
    in_layer = ["fc.input_scale", "fc.k_scale", "fc._extra_state", "v_scale", "bias", "masked_bias"]
    names = [f"h.0.attn.{name}" for name in (*in_layer, "rotary_emb.inv_freq")]
    names += ["position_ids", "pooler.dense.weight", "mtp.h.0.attn.fc.weight", "lm_head.bias"]
    tensors = {f"h.0.attn.{name}": x for name, x in QUANTISED.items()} | dict.fromkeys(names, ONE)
    tensors["h.0.attn.fc.bias"] = torch.zeros(1)
    tensors["h.0.attn.relative_position_index"] = torch.arange(3)
    assert decode(model, save(tmp_path, tensors))["h.0.attn.fc.weight"].tolist() == [[0.5, -1]]

    of_another_model = save(tmp_path, {**tensors, "h.0.attn.q_norm.weight": ONE})
    assert "is part of 'h.0.attn'" in refuse(model, of_another_model)


def test_the_names_in_published_encoders(tmp_path):
    names = ["word_embeddings.weight", "LayerNorm.weight", "LayerNorm.bias"]
    model = holder(tmp_path, dict.fromkeys(names, (1,)))
    saved = [
        "word_embeddings.weight",
        "LayerNorm.gamma",
        "LayerNorm.beta",
        "word_embeddings._weight",
    ]
    tensors = {name: torch.tensor([float(i)]) for i, name in enumerate(saved)}
    found = decode(model, save(tmp_path, tensors))
    assert [found[name].item() for name in saved] == [0, 1, 2, 3]


def compressed(preset, **more):
    """The config that compressed-tensors writes."""
    groups = {"group_0": preset_name_to_scheme(preset, ["Linear"])}
    config = QuantizationConfig(config_groups=groups, format="float-quantized")
    return {**config.model_dump(mode="json"), "sparsity_config": {}, "version": "0.20", **more}


def rotated(*locations):
    steps = [{"targets": ["Linear"], "location": place, "inverse": True} for place in locations]
    transforms = {"config_groups": {"v": {"type": "hadamard", "head_dim": 2, "apply": steps}}}
    return compressed("FP8_DYNAMIC", transform_config=transforms)


@pytest.mark.parametrize(
    "quantization",
    [
        compressed("FP8"),
        compressed("FP8_DYNAMIC", kv_cache_scheme={"num_bits": 8, "type": "float"}),
        compressed("FP8_BLOCK"),
        rotated("weight_input", "weight_output"),
        {"quant_method": "fp8", "activation_scheme": "static", "fmt": "e4m3", "new_feature": None},
        {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0},
        {"quant_method": "modelopt", "quant_algo": "FP8", "producer": {"name": "modelopt"}},
    ],
)
def test_ordinary_fp8_configs_are_read(pair, tmp_path, quantization):
    assert is_read(pair, save(tmp_path, QUANTISED, quantization))


@pytest.mark.parametrize("tensors", [QUANTISED, WIDE], ids=["fp8", "wide"])
@pytest.mark.parametrize(
    ("quantization", "words"),
    [
        (rotated("weight_input", "input"), 'config_groups.v.apply.1.location: "input"'),
        (compressed("W8A8"), 'input_activations.type: "int"'),
        (compressed("NVFP4"), "input_activations.num_bits: 4"),
        ({"quant_method": "fp8", "is_swizzled": True}, "is_swizzled: true"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, 'quant_algo: "NVFP4_AWQ"'),
        ({"quant_method": "bitnet", "linear_class": "autobitlinear"}, 'quant_method: "bitnet"'),
        ("fp8", '"fp8"'),
    ],
)
def test_what_a_config_adds_is_refused(pair, tmp_path, tensors, quantization, words):
    assert words in refuse(pair, save(tmp_path, tensors, quantization))


def test_every_place_for_a_config_is_read(pair, tmp_path):
    scheme = {"quant_algo": "W4A8_AWQ"}
    for name, config in [
        ("config.json", {"compression_config": scheme}),
        ("config.json", {"vision_config": {"quantization_config": scheme}}),
        ("hf_quant_config.json", {"producer": {"name": "modelopt"}, "quantization": scheme}),
    ]:
        weights = save(tmp_path, WIDE)
        (weights / name).write_text(json.dumps(config))
        assert f"{name}' has quant_algo" in refuse(pair, weights)
    weights = save(tmp_path, {"fc.weight": CODES})
    (weights / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    assert "has no scale beside it" in refuse(pair, weights)


def test_a_packing_method_leaves_wide_tensors_as_they_are(pair, tmp_path):
    quantization = {"quant_method": "torchao", "quant_type": {"is_swizzled_scales": True}}
    assert is_read(pair, save(tmp_path, WIDE, quantization))
    assert "says quant_method torchao" in refuse(pair, save(tmp_path, QUANTISED, quantization))


def test_a_broken_config_matters_if_it_could_describe_the_weights(pair, tmp_path):
    wide, quantised = save(tmp_path, WIDE), save(tmp_path, QUANTISED)
    for weights in (wide, quantised):
        (weights / "config.json").write_text("// another program's\n{}")
    assert pair.explain("--weights", wide)["parameters"][0]["error"] == 0
    assert "a comment" in refuse(pair, quantised)
    (wide / "config.json").write_text('{"quantization_config": {}}', encoding="utf-16")
    assert "UTF-16" in refuse(pair, wide)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"format": "float8_e4m3fn", "full_precision_matrix_mult": True}, None),
        ({"format": "mxfp8"}, 'format: "mxfp8"'),
        ({"format": "float8_e4m3fn", "convrot": True}, "convrot: true"),
    ],
)
def test_comfyui_describes_layers_in_metadata_or_in_a_tensor(pair, tmp_path, layer, words):
    file, described = tmp_path / "w.safetensors", {"format_version": "1.0", "layers": {"fc": layer}}
    save_file(QUANTISED, file, {"_quantization_metadata": json.dumps(described), "quant_by": "me"})
    for weights in (file, save(tmp_path, {**QUANTISED, "fc.comfy_quant": as_json_tensor(layer)})):
        assert words in refuse(pair, weights) if words else is_read(pair, weights)


def layers(count, **config):
    return {f"layers.{i}.fc.weight": torch.full((2,), float(i)) for i in range(count)}, config


@pytest.mark.parametrize(
    ("saved", "is_refused"),
    [
        (layers(3), True),
        (layers(3, num_hidden_layers=2, num_nextn_predict_layers=1), False),
        (layers(3, text_config={"num_hidden_layers": 2, "num_mtp_layers": 1}), False),
        (layers(4, num_hidden_layers=2, num_nextn_predict_layers=1), True),
        (layers(3, num_hidden_layers=3, num_nextn_predict_layers=1), True),
    ],
)
def test_more_layers_must_be_draft_layers(tmp_path, saved, is_refused):
    model = holder(tmp_path, dict.fromkeys(layers(2)[0], (2,)))
    weights, outputs = save(tmp_path, saved[0]), tmp_path / "outputs.safetensors"
    (weights / "config.json").write_text(json.dumps(saved[1]))
    for source in (model.ir, model.compile().artifact):
        done = command("run", source, "--weights", weights, "--outputs", outputs, status=is_refused)
        assert ("more layers than the model" in done.stderr) == is_refused
    assert is_refused or [x.tolist() for x in read_outputs(outputs)] == [[0, 0], [1, 1]]


def test_the_last_entry_of_a_sequential_may_be_a_head(tmp_path):
    model = holder(tmp_path, {"0.weight": (2, 2)})
    tensors = {"0.weight": torch.eye(2), "2.weight": torch.ones(5, 2)}
    assert torch.equal(decode(model, save(tmp_path, tensors))["0.weight"], torch.eye(2))
    assert "'4.weight'" in refuse(model, save(tmp_path, {**tensors, "4.weight": torch.ones(1, 5)}))


class StopsEarly(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(2))

    def forward(self, x):
        return x @ self.layers[0].weight.T


def test_an_artifact_knows_the_tensors_that_its_model_never_reads(tmp_path):
    module, inputs = StopsEarly(), {"x": torch.eye(2)}
    model = Model.export(module, inputs, tmp_path / "out")
    # An export is not subject to the config of the folder that it lies in.
    (model.folder / "config.json").write_text('{"quantization_config": {"quant_method": "new"}}')
    for each in (model, model.compile()):
        assert torch.equal(each.run(inputs)[0], module(**inputs))


def frame(header, data, longer=0):
    text = header if isinstance(header, bytes) else json.dumps(header).encode() + b"    "
    return struct.pack("<Q", len(text) + longer) + text + data


def entry(start, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - start], "data_offsets": [start, end]}


def list_files():
    """Sound files, and others with one fault each."""
    good = {"a": entry(0, 4, "F32", [1]), "b": entry(4, 6)}
    text = json.dumps(good).encode()
    yield from (frame(good, bytes(6), longer) for longer in range(-6, 7))
    yield from (frame(good, bytes(size)) for size in (5, 7, 14))
    yield from (frame({}, bytes(size)) for size in (0, 1))
    yield from (frame({**good, "b": entry(at, at + 2)}, bytes(at + 2)) for at in (2, 3, 5))
    yield from (frame({**good, "c": entry(at, at)}, bytes(6)) for at in range(8))
    yield frame({"a": entry(1, 2)}, bytes(2))
    for metadata in (None, {}, {"k": "v"}, {"k": 1}, {"k": None}, [], "text"):
        yield frame({"__metadata__": metadata, **good}, bytes(6))
    for padding in (b"\0", b"\0{", b"\n\t\r", b"x", b"\xef\xbb\xbf"):
        yield from (frame(text + padding, bytes(6)), frame(padding + text, bytes(6)))
    yield from (frame(text.replace(b"[0,", zero), bytes(6)) for zero in (b"[-0,", b"[0.0,"))
    for dtype in ("F4", "F6_E2M3", "F6_E3M2", "F8_E8M0", "F8_E5M2FNUZ", "C64", "C128", "f32"):
        for count, size in [(1, 1), (2, 1), (3, 1), (3, 2), (4, 3), (1, 8), (1, 16), (1, 4)]:
            yield frame({"a": entry(0, size, dtype, [count])}, bytes(size))
    generator = random.Random(0)
    for _ in range(1000):
        changed = bytearray(frame(good, bytes(6)))
        changed[generator.randrange(len(changed))] = generator.choice(b'0124567-[]{}", \0\xff')
        yield bytes(changed)


def opens(reader, error, *arguments):
    try:
        reader(*arguments)
    except error:
        return False
    return True


def test_a_file_opens_exactly_if_it_does_in_the_safetensors_library(tmp_path):
    file, verdicts = tmp_path / "w.safetensors", set()
    for content in list_files():
        file.write_bytes(content)
        verdicts.add(expected := opens(safe_open, SafetensorError, file, "pt"))
        assert opens(Saved, diecast.Error, tmp_path, file) == expected, content
    assert verdicts == {False, True}
