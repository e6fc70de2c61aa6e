"""`diecast convert` loses nothing: not of its input, and not of what is in its output's folder."""

import json
import os
import re
import shutil
import stat

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from driver import command
from quantized import encode, rounded
from reference import same_bits
from saved import INDEX, convert, convert_line, holder, load, read_config, save, snapshot

SHARD = "model-00001-of-00001.safetensors"
CONFIG = '{"model_type": "tiny"}'


def stored_as(model, format):
    return model.under({"name": "*", "storage": format})


def add_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def names_in(folder):
    return {str(file.relative_to(folder)) for file in snapshot(folder)}


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


@pytest.fixture
def model(tmp_path):
    return holder(tmp_path, {"body.fc.weight": (128, 128)})


@pytest.fixture
def weights(tmp_path):
    folder = save(tmp_path, {"body.fc.weight": torch.randn(128, 128)})
    add_files(folder, {"config.json": CONFIG, "README.md": "theirs", "pool/config.json": "{}"})
    return folder


@pytest.mark.parametrize(
    ("saved_as", "written_as"),
    [("body.fc", "body.fc"), ("fc", "body.fc"), ("a.body.fc", "body.fc")],
)
@pytest.mark.parametrize("shard_size", ["1GB", "1"])
def test_tensors_that_the_model_lacks(tmp_path, model, saved_as, written_as, shard_size):
    extras = {
        "mtp.fc.weight": torch.randn(3, 5).bfloat16(),
        "mtp.phase": torch.randn(3, dtype=torch.complex64),
        "mtp.mask": torch.tensor([True, False, True]),
        "mtp.step": torch.tensor(7),
        "mtp.nothing": torch.ones(0, 2),
    }
    own = {f"{saved_as}.weight": torch.randn(128, 128), f"{saved_as}.k_scale": torch.tensor([0.5])}
    weights = save(tmp_path, {**own, **extras})
    output, _ = convert(stored_as(model, "fp8_e4m3:block"), weights, "--shard-size", shard_size)
    found = load(output)
    assert found.pop(f"{written_as}.k_scale").tolist() == [0.5]
    for name, tensor in extras.items():
        torch.testing.assert_close(found.pop(name), tensor, rtol=0, atol=0)
    assert set(found) == {"body.fc.weight", "body.fc.weight_scale_inv"}
    assert read_config(output)["quantization_config"]["modules_to_not_convert"] == ["mtp.fc"]


@pytest.mark.parametrize("format", ["fp8_e4m3:block", "fp8_e4m3:channel", "bf16"])
def test_a_scaled_extra_fits_the_new_config(tmp_path, model, format):
    draft = torch.randn(256, 128)
    codes, scales = encode(draft, "fp8_e4m3:block")
    tensors = {"mtp.fc.weight": codes, "mtp.fc.weight_scale_inv": scales}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    weights = save(tmp_path, {"body.fc.weight": torch.randn(128, 128), **tensors}, config)
    output, _ = convert(stored_as(model, format), weights)
    if format != "fp8_e4m3:block":
        tensors = {"mtp.fc.weight": rounded(draft, "fp8_e4m3:block")}
    found = {name: x for name, x in load(output).items() if name.startswith("mtp")}
    assert found.keys() == tensors.keys()
    assert all(same_bits(found[name], x) for name, x in tensors.items())
    if format == "fp8_e4m3:channel":
        assert read_config(output)["quantization_config"]["ignore"] == ["mtp.fc"]


def test_a_packed_extra_is_refused(tmp_path, model):
    tensors = {"body.fc.weight": torch.randn(128, 128), "mtp.qweight": torch.ones(2, 2).int()}
    weights = save(tmp_path, tensors, {"quant_method": "compressed-tensors"})
    message = command(*convert_line(model, weights, tmp_path / "out"), status=1).stderr
    assert "'mtp.qweight'" in message


def test_config_keys_that_are_not_about_weights(tmp_path, model):
    config = {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}
    weights = save(tmp_path, {"body.fc.weight": torch.randn(128, 128)}, config)
    assert read_config(convert(model, weights)[0])["quantization_config"] == config
    output, _ = convert(stored_as(model, "fp8_e4m3:channel"), weights)
    assert read_config(output)["quantization_config"]["kv_cache_scheme"] == {"num_bits": 8}
    line = convert_line(stored_as(model, "bf16"), output, tmp_path / "wide")
    assert "'quantization_config.kv_cache_scheme'" in command(*line).stdout


def test_activations_stay_quantised_while_the_weights_keep_their_format(tmp_path, model, weights):
    source, _ = convert(stored_as(model, "fp8_e4m3:channel"), weights)
    config = read_config(source)
    activations = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    config["quantization_config"]["config_groups"]["group_0"]["input_activations"] = activations
    (source / "config.json").write_text(json.dumps(config))
    assert read_config(convert(stored_as(model, "fp8_e4m3:channel"), source)[0]) == config
    line = convert_line(stored_as(model, "fp8_e4m3:block"), source, tmp_path / "out")
    assert "'quantization_config.input_activations'" in command(*line).stdout


def test_markers_of_the_earlier_format_are_left_out(tmp_path, model):
    weights = save(tmp_path, {"body.fc.weight": torch.ones(128, 128), "scaled_fp8": torch.ones(0)})
    printed = command(*convert_line(model, weights, tmp_path / "out")).stdout
    assert "left out: 'scaled_fp8'" in printed
    assert set(load(tmp_path / "out")) == {"body.fc.weight"}


def test_every_file_is_copied_or_named(model, weights):
    copied = {
        *("bpe.codes", "tokenizer.model.v3", ".gitattributes", "training_args.bin"),
        *("templates/tool.jinja", "original/params.json", "pool/pytorch_model.bin"),
    }
    copies = {"pytorch_model.bin", "original/consolidated.00.pth", "q8.gguf"}
    add_files(weights, {name: name for name in copied | copies})
    add_files(weights, {".git/HEAD": "", "onnx/config.json": CONFIG})
    save_file({"head": torch.ones(2)}, weights / "head.safetensors")
    shutil.copy(weights / "model.safetensors", weights / "original/best.safetensors")
    (weights / "linked").symlink_to("bpe.codes")
    (weights / "pool/up").symlink_to("..")
    (weights / "broken").symlink_to("nothing")
    output = weights / "converted"
    for _ in range(2):
        printed = command(*convert_line(model, weights, output)).stdout
    assert set(re.findall("'(.*?)'", printed)) == {
        *copies,
        *(".git/", "onnx/", "original/best.safetensors", "pool/up/", "broken"),
    }
    copied |= {"README.md", "pool/config.json", "head.safetensors", "linked"}
    assert names_in(output) == {*copied, "config.json", INDEX, SHARD}
    assert all((output / name).read_bytes() == (weights / name).read_bytes() for name in copied)


@pytest.mark.parametrize("is_current", [False, True])
def test_edits_stay(tmp_path, model, weights, is_current):
    add_files(weights, {"gone/a": "", "pool/b": "", "card.md": ""})
    output, _ = convert(model, weights)
    edits = dict.fromkeys(("README.md", "pool/config.json", "pool/notes", "card.md"), "mine")
    add_files(output, edits)
    shutil.rmtree(weights / "gone")
    (weights / "card.md").unlink()
    (weights / "pool/b").write_text("newer")
    launcher = ["env", "--chdir", str(output)] if is_current else []
    for _ in range(2):
        line = convert_line(stored_as(model, "bf16"), weights, output)
        printed = command(*line, launcher=launcher).stdout
        assert "your version of: 'README.md', 'pool/config.json'" in printed
    assert names_in(output) == {*edits, "pool/b", "config.json", INDEX, SHARD}
    assert all((output / name).read_text() == "mine" for name in edits)
    assert (output / "pool/b").read_text() == "newer"
    assert not (output / "gone").exists()
    assert not [*tmp_path.rglob(".*")]


def edit_index(output, change):
    index = json.loads((output / INDEX).read_text())
    change(index)
    (output / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize("name", ["config.json", "README.md", SHARD, INDEX])
def test_an_edit_that_cannot_stay_is_an_error(tmp_path, model, weights, name):
    output, _ = convert(model, weights)
    if name == INDEX:
        edit_index(output, lambda index: index["weight_map"].update(head="head.safetensors"))
    else:
        (output / name).write_bytes((output / name).read_bytes()[:-1] + b"!")
    (weights / "README.md").write_text("newer")
    line = convert_line(stored_as(model, "fp8_e4m3:block"), weights, output)
    before = snapshot(tmp_path)
    assert f"'{name}', which has changed" in command(*line, status=1).stderr
    assert snapshot(tmp_path) == before


def test_an_output_without_checksums_goes_by_its_times(model, weights):
    output, _ = convert(model, weights)
    edit_index(output, lambda index: index["metadata"].pop("diecast_checksums"))
    line = convert_line(stored_as(model, "fp8_e4m3:block"), weights, output)
    (output / "README.md").write_text("mine")
    os.utime(output / "README.md", (0, (output / SHARD).stat().st_mtime + 1))
    assert "'README.md', which has changed" in command(*line, status=1).stderr
    (output / "README.md").write_text("theirs")
    command(*line)
    assert "body.fc.weight_scale_inv" in load_file(output / SHARD)


def test_a_link_in_the_output_leads_no_write_outside(tmp_path, model, weights):
    output, _ = convert(model, weights)
    (output / "pool").rename(tmp_path / "elsewhere")
    (output / "pool").symlink_to(tmp_path / "elsewhere")
    assert "holds 'pool'" in command(*convert_line(model, weights, output), status=1).stderr
    shutil.rmtree(weights / "pool")
    command(*convert_line(model, weights, output))
    assert (output / "pool/config.json").exists()


def test_modes_are_the_sources_and_then_the_earlier_outputs(tmp_path, model, weights):
    save_file({"body.fc.weight": torch.ones(128, 128), "b": torch.ones(1)}, weights / SHARD)
    (weights / "model.safetensors").unlink()
    modes = {".": 0o755, SHARD: 0o640, "README.md": 0o755, "config.json": 0o600, "pool": 0o700}
    output = tmp_path / "out"
    for name, value in modes.items():
        (weights / name).chmod(value)
    launcher = ["sh", "-c", 'umask 022 && exec "$@"', "sh"]
    command(*convert_line(model, weights, output), launcher=launcher)
    assert {name: mode(output / name) for name in modes} == modes

    modes = {".": 0o770, SHARD: 0o660, "README.md": 0o400, "config.json": 0o664, "pool": 0o750}
    for name, value in modes.items():
        (output / name).chmod(value)
    command(*convert_line(model, weights, output), launcher=launcher)
    assert {name: mode(output / name) for name in modes} == modes
    command(*convert_line(model, weights, output), "--shard-size", 1, launcher=launcher)
    assert [mode(file) for file in output.glob("*.safetensors")] == [0o660] * 2


@pytest.mark.parametrize("is_current", [False, True])
def test_the_new_output_is_flushed_before_the_earlier_one_goes(
    tmp_path, model, weights, is_current
):
    output, _ = convert(model, weights)
    trace = tmp_path / "trace"
    launcher = ["env", "--chdir", str(output if is_current else tmp_path)]
    launcher += ["strace", "-y", "-o", str(trace), "-e", "trace=fsync,/rename,/unlink"]
    command(*convert_line(model, weights, output), launcher=launcher)
    calls = trace.read_text().splitlines()

    def first(pattern):
        return next(i for i, call in enumerate(calls) if re.search(pattern, call))

    moved = first(rf'rename.*"{output}(/[^.][^"]*)?"')
    for name in (*names_in(output), "pool"):
        assert first(rf"fsync\(.*/new/{name}>") < moved
    holder_of_names = output if is_current else output.parent
    assert moved < first(rf"fsync\(\d+<{holder_of_names}>") < first(r"unlink.*\.safetensors.*= 0")


def test_metadata_comes_along_unless_it_describes_the_old_bytes(tmp_path, model):
    kept = {"format": "pt", "modelspec.license": "MIT", "config": '{"depth": 1}'}
    file, output = tmp_path / "single.safetensors", tmp_path / "output"
    tensors = {"body.fc.weight": torch.randn(128, 128)}
    save_file(tensors, file, {**kept, "modelspec.hash_sha256": "0x1"})
    assert "modelspec.hash_sha256" in command(*convert_line(model, file, output)).stdout
    assert safe_open(output / SHARD, "pt").metadata() == kept
    assert torch.equal(load(output)["body.fc.weight"], tensors["body.fc.weight"])

    save_file(tensors, file, {"format": "pt", "producer": "diecast.export", "checksum": "0"})
    command(*convert_line(model, file, output))
    assert safe_open(output / SHARD, "pt").metadata() == {"format": "pt"}
