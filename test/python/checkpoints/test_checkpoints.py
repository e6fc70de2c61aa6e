"""Checkpoints as people have them: scales, names, experts, caches and damaged files."""

import json
import struct

import pytest
import torch
from safetensors.torch import save_file

from driver import command, read_outputs
from quantized import encode, rounded
from reference import same_bits
from saved import FP8, INDEX, convert, decode, holder, load, refuse, save

CODES = torch.tensor([[0x40, 0xC8]], dtype=torch.uint8).view(FP8)


def run(model, weights, tmp_path):
    outputs = tmp_path / "outputs.safetensors"
    command("run", model.artifact or model.ir, "--weights", weights, "--outputs", outputs)
    return read_outputs(outputs)


def as_exponents(scales):
    return (scales.log2() + 127).to(torch.uint8)


@pytest.fixture
def pair(tmp_path):
    return holder(tmp_path, {"fc.weight": (1, 2)})


@pytest.mark.parametrize("name", ["weight_scale", "weight_scale_inv", "scale_weight"])
def test_every_scale_multiplies(pair, tmp_path, name):
    tensors = {"fc.weight": CODES, f"fc.{name}": torch.tensor(0.25)}
    weights = save(tmp_path, {**tensors, "scaled_fp8": torch.empty(0, dtype=FP8)})
    assert pair.explain("--weights", weights)["parameters"][0]["storage"] == "fp8_e4m3:tensor"
    assert run(pair, weights, tmp_path)[0].tolist() == [[0.5, -1]]
    assert run(pair.compile(), weights, tmp_path)[0].tolist() == [[0.5, -1]]


@pytest.mark.parametrize(
    ("tensors", "quantization", "words"),
    [
        ({"fc.weight": CODES.float(), "fc.weight_scale": 0.25}, None, "could still need that"),
        ({"fc.weight_scale": 0.25, "fc.scale_weight": 4}, None, "_scale' or 'fc.scale_weight'"),
        ({"fc.weight_scale": [1, 2, 3]}, None, "F32 [3], which does not fit 'fc.weight'"),
        ({"fc.weight_scale": 1, "fc.weight_zero_point": 0}, None, "'fc.weight_zero_point' beside"),
        ({}, {"quant_method": "fp8"}, "has no scale beside it"),
    ],
)
def test_no_scale_is_dropped_or_guessed(pair, tmp_path, tensors, quantization, words):
    given = {k: torch.as_tensor(v, dtype=torch.float32) for k, v in tensors.items()}
    assert words in refuse(pair, save(tmp_path, {"fc.weight": CODES, **given}, quantization))


def test_a_square_weights_vector_of_scales_has_two_readings(tmp_path):
    model = holder(tmp_path, {"weight": (3, 3)})
    tensors = {"weight": torch.ones(3, 3).to(FP8), "weight_scale": torch.tensor([1.0, 2, 4])}
    assert "groups of [1, 3] or of [3, 1]" in refuse(model, save(tmp_path, tensors))


@pytest.mark.parametrize(
    ("format", "name", "spell"),
    [
        ("fp8_e4m3:tensor", "weight_scale", lambda scales: scales.reshape(1)),
        ("fp8_e5m2:tensor", "scale_weight", lambda scales: scales.reshape(())),
        ("fp8_e4m3:channel", "weight_scale", lambda scales: scales),
        ("fp8_e4m3fnuz:channel", "weight_scale", torch.flatten),
        ("fp8_e4m3:block", "weight_scale_inv", lambda scales: scales),
        ("mxfp8", "weight_scale_inv", as_exponents),
        ("mxfp8", "weight_scale", lambda scales: scales.to(torch.float8_e8m0fnu)),
    ],
)
def test_a_stored_format_is_kept_byte_for_byte(tmp_path, format, name, spell):
    # Halved codes fill no group's range, so encoding them again would change them.
    codes, scales = encode(torch.randn(130, 300), format)
    codes = (codes.float() / 2).to(codes.dtype)
    model = holder(tmp_path, {"fc.weight": codes.shape})
    weights = save(tmp_path, {"fc.weight": codes, f"fc.{name}": spell(scales)})
    assert model.explain("--weights", weights)["parameters"][0]["storage"] == format

    kept = load(convert(model, weights)[0])
    assert same_bits(kept.pop("fc.weight"), codes)
    (kept_scales,) = kept.values()
    wanted = as_exponents(scales) if format == "mxfp8" else scales
    assert torch.equal(kept_scales.flatten(), wanted.flatten())

    for axis, extent in enumerate(codes.shape):
        group = {1: extent, extent: 1}.get(scales.shape[axis], 32 if format == "mxfp8" else 128)
        scales = scales.repeat_interleave(group, axis).narrow(axis, 0, extent)
    assert torch.equal(decode(model, weights)["fc.weight"], codes.float() * scales)
    assert torch.equal(run(model, weights, tmp_path)[0], codes.float() * scales)


def test_other_blocks_need_a_config_and_are_decoded(tmp_path):
    codes, scales = torch.randn(4, 6).to(FP8), torch.rand(2, 2).bfloat16()
    model, tensors = holder(tmp_path, {"weight": (4, 6)}), {"weight": codes, "weight_scale": scales}
    assert "give weight_block_size" in refuse(model, save(tmp_path, tensors))
    weights = save(tmp_path, tensors, {"quant_method": "fp8", "weight_block_size": [2, 3]})
    assert [w["code"] for w in model.explain("--weights", weights)["warnings"]] == [
        "foreign-scales"
    ]
    wanted = codes.float() * torch.kron(scales.float(), torch.ones(2, 3))
    assert torch.equal(run(model, weights, tmp_path)[0], wanted)


def test_either_name_of_a_tied_pair_with_or_without_a_prefix(tmp_path):
    tied = {"head.w": 'diecast.param = "head.w", diecast.aliases = ["base.embed.w"]'}
    model, w = holder(tmp_path, {"head.w": (2,)}, tied), torch.randn(2)
    for names in (["head.w"], ["embed.w"], ["module.head.w"], ["head.w", "base.embed.w"]):
        (found,) = decode(model, save(tmp_path, dict.fromkeys(names, w))).values()
        assert torch.equal(found, w)
    message = refuse(model, save(tmp_path, {"head.w": w, "base.embed.w": -w}))
    assert all(words in message for words in ("'head.w' in", "'base.embed.w' in", "differ"))


@pytest.mark.parametrize("format", ["fp32", "fp8_e4m3:block"])
@pytest.mark.parametrize(
    ("module", "parts"), [("mlp", ("gate_proj", "up_proj")), ("block_sparse_moe", ("w1", "w3"))]
)
def test_experts_saved_one_by_one(tmp_path, format, module, parts):
    stack, tensors = torch.randn(3, 256, 130), {}
    for i, matrix in enumerate(stack.view(6, 128, 130)):
        name = f"layer.{module}.experts.{i // 2}.{parts[i % 2]}.weight"
        tensors[name], scales = encode(matrix, format)
        tensors |= {} if scales is None else {f"{name}_scale_inv": scales}
    model = holder(tmp_path, {"layer.mlp.experts.gate_up_proj": stack.shape})
    assert torch.equal(run(model, save(tmp_path, tensors), tmp_path)[0], rounded(stack, format))

    fewer = holder(tmp_path, {"layer.mlp.experts.gate_up_proj": (2, 256, 130)})
    assert "has 2 experts" in refuse(fewer, save(tmp_path, tensors))
    del tensors[name]
    assert f"'{name}' is missing" in refuse(model, save(tmp_path, tensors))


def test_a_buffers_values_in_the_ir_serve_if_it_is_not_saved(tmp_path):
    buffer = {"b": 'diecast.buffer = "b", diecast.value = dense<[1.0, 2.0]> : [2]f32'}
    model, w = holder(tmp_path, {"w": (1,), "b": (2,)}, buffer).compile(), torch.ones(1)
    assert run(model, save(tmp_path, {"w": w}), tmp_path)[1].tolist() == [1, 2]
    assert (
        run(model, save(tmp_path, {"w": w, "b": -torch.ones(2)}), tmp_path)[1].tolist() == [-1] * 2
    )


def test_a_hugging_face_cache(pair, tmp_path):
    cached = tmp_path / "hub" / "models--org--name"
    (cached / "blobs").mkdir(parents=True)
    for value in (1, 2):
        save_file({"fc.weight": torch.full((1, 2), float(value))}, cached / f"blobs/{value}")
        (cached / f"snapshots/rev{value}").mkdir(parents=True)
        (cached / f"snapshots/rev{value}/model.safetensors").symlink_to(f"../../blobs/{value}")
    assert "rev1', " in refuse(pair, cached)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("rev2\n")
    for weights in (cached.parent, cached, cached / "snapshots/rev2"):
        assert decode(pair, weights)["fc.weight"].tolist() == [[2, 2]]
    (cached / "blobs/2").unlink()
    assert "a link to a missing file" in refuse(pair, cached)


def test_nothing_in_a_file_need_be_aligned(tmp_path):
    entries = {"byte": ("U8", [1], [0, 1]), "w": ("F32", [1], [1, 5]), "none": ("F32", [0], [5, 5])}
    keys = ("dtype", "shape", "data_offsets")
    header = json.dumps({k: dict(zip(keys, v, strict=True)) for k, v in entries.items()}).encode()
    assert len(header) % 8
    file = tmp_path / "odd.safetensors"
    file.write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<Bf", 7, 1.5))
    found = decode(holder(tmp_path, {"w": (1,), "none": (0,)}), file)
    assert {name: x.tolist() for name, x in found.items()} == {"w": [1.5], "none": [], "byte": [7]}


@pytest.fixture
def sharded(tmp_path):
    """A model, and an index that passes over the first shard's stale b."""
    folder = tmp_path / "sharded"
    folder.mkdir()
    save_file({"a": torch.tensor([1.0]), "b": torch.tensor([-1.0])}, folder / "1.safetensors")
    save_file({"b": torch.tensor([2.0])}, folder / "2.safetensors")
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    (folder / INDEX).write_text(json.dumps(index, indent=2))
    return holder(tmp_path, {"a": (1,), "b": (1,)}), folder / INDEX


def test_the_index_decides_and_a_missing_shard_is_named(sharded, tmp_path):
    model, index = sharded
    assert [x.item() for x in run(model, index.parent, tmp_path)] == [1, 2]
    (index.parent / "2.safetensors").unlink()
    assert "2.safetensors' is missing" in refuse(model, index)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("\n", "\r\n").replace("  ", "\t").encode(), None),
        (lambda text: text.encode("utf-8-sig"), None),
        (lambda text: text.replace('"2.', '"./2.').encode(), None),
        (lambda text: text.encode("utf-16"), "found UTF-16"),
        (lambda text: text.replace('"\n', '",\n').encode(), "on line 5: a comma before"),
        (lambda text: text.replace("{", '{"metadata": {"size": NaN},', 1).encode(), None),
        (lambda text: f"// mine\n{text}".encode(), "on line 1: a comment"),
        (lambda _: b"", "it is empty"),
        (lambda text: text.replace('"a"', '"b"').encode(), "'b' appears twice"),
        (lambda text: text[:30].encode(), "ends too soon"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_an_index_as_editors_save_it(sharded, change, words):
    model, index = sharded
    index.write_bytes(change(index.read_text()))
    if words:
        assert words in refuse(model, index)
    else:
        assert decode(model, index)["b"].item() == 2


def test_three_kinds_of_file_that_are_not_the_weights(pair, tmp_path):
    folder = save(tmp_path, {"fc.weight": torch.ones(1, 2)})
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    assert all(words in refuse(pair, folder) for words in ("is cut off", "download or copy it"))
    file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert all(words in refuse(pair, folder) for words in ("LFS pointer", "git lfs pull"))
    file.unlink()
    torch.save({"fc.weight": torch.ones(1, 2)}, folder / "pytorch_model.bin")
    assert all(words in refuse(pair, folder) for words in ("is a pickle", "save_file"))


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (lambda: b'{"t":' + b"[" * 64, "nested more than 64 deep"),
        (lambda: b"{" + b'"t":0,' * 1_000_000 + b'"t":0}', "more than 1000000 entries"),
    ],
)
def test_limits_are_named(pair, tmp_path, header, words):
    text, file, index = header(), tmp_path / "w.safetensors", tmp_path / INDEX
    file.write_bytes(struct.pack("<Q", len(text)) + text)
    index.write_bytes(text)
    assert words in refuse(pair, file)
    assert words in refuse(pair, index)


def test_a_file_that_is_too_long_is_not_read(pair, tmp_path):
    with (tmp_path / INDEX).open("wb") as index:
        index.truncate(100_000_001)
    assert "at most 100000000 bytes" in refuse(pair, tmp_path / INDEX)
