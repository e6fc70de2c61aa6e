"""`save` and `diecast.load`: what comes back, what a load needs, and what is never lost."""

import dataclasses
import inspect
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import diecast
from driver import MPI_AS_ROOT, MPIRUN, ROOT
from models import Function, fp8_rule, randomized, small_llama, tokens
from reference import relative_error

FP8 = {"version": 1, "rules": [{**fp8_rule("bf16"), "kind": "weight"}]}


class Pair(NamedTuple):
    sum: torch.Tensor
    positive: torch.Tensor


@dataclasses.dataclass
class Extra:
    shift: torch.Tensor
    unused: None = None


torch.export.register_dataclass(Extra)


class Structured(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 6)

    def forward(self, x, /, parts, count, gain=2.0, *, floor=-math.inf, act=torch.tanh, **more):
        count += 1
        y = act(self.fc(x) * gain + parts["a"][0].shift + more["pair"].sum).clamp(min=floor)
        return {"y": [y, None, 1.5], 3: Pair(y.sum(), y > 0), "extra": Extra(x)}


def structured_call():
    parts = {"a": (Extra(torch.randn(6)), []), 0: "text"}
    pair = Pair(torch.randn(6), None)
    return (torch.randn(3, 4), parts, torch.zeros(2)), {"gain": 3.0, "pair": pair}


def python(script, *arguments, launcher=()):
    line = [*launcher, sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(
        line, env=os.environ | MPI_AS_ROOT, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def read_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def linear():
    """With weights that fp8 does not hold, so that encoding them twice would show."""
    model, x = torch.nn.Linear(64, 8), torch.randn(4, 64)
    return model, x, diecast.compile(model, x, policy=FP8)


@pytest.fixture
def saved(linear, tmp_path):
    linear[2].load_state_dict(linear[0].state_dict())
    linear[2].save(tmp_path / "new" / "saved")
    return tmp_path / "new" / "saved"


def test_the_call_and_the_result_come_back(tmp_path):
    model = Structured()
    diecast.compile(model, *structured_call()).save(tmp_path / "a")
    diecast.load(tmp_path / "a").save(tmp_path / "b")
    fast = diecast.load(str(tmp_path / "b"))
    (x, parts, count), kwargs = structured_call()
    found = fast(x, count=count, parts=parts, floor=-math.inf, **kwargs)
    assert count.tolist() == [1, 1]
    expected = model(x, parts, count, **kwargs)
    assert [*found] == [*expected]
    assert [*map(type, found.values())] == [list, Pair, Extra]
    assert torch.equal(found.pop("extra").shift, expected.pop("extra").shift)
    torch.testing.assert_close(found, expected)

    for change, message in [
        ({"gain": 2.0}, "expected 3.0 for 'gain'"),
        ({"act": torch.relu}, "expected the default, a builtin_function_or_method for 'act'"),
        ({"parts": {**parts, 0: "other"}}, "expected 'text' for 'parts.0'"),
        ({"pair": Pair(x, x)}, "expected None for 'pair.positive'"),
    ]:
        with pytest.raises(diecast.RunError, match=message):
            fast(x, **{"parts": parts, "count": count, **kwargs, **change})
    with pytest.raises(TypeError, match="missing a required argument: 'count'"):
        fast(x, parts)
    with torch.autocast("cpu"), pytest.raises(diecast.RunError, match="autocast to be off"):
        fast(x, parts, count, **kwargs)


def test_what_the_model_sees_of_its_arguments_is_still_checked(tmp_path):
    class Local(NamedTuple):
        joined: torch.Tensor

    a, b = torch.ones(2), torch.zeros(2)
    model = Function(lambda _, x: Local(torch.cat([*x.values()]) + (x["a"] is x["b"])))
    diecast.compile(model, ({"a": a, "b": b},)).save(tmp_path)
    fast = diecast.load(tmp_path)
    # The class cannot be imported, so one with the same fields stands in.
    result = fast({"a": a, "b": b})
    assert (type(result).__name__, result.joined.tolist()) == ("Local", [1, 1, 0, 0])
    with pytest.raises(diecast.RunError, match="expected the order"):
        fast({"b": b, "a": a})
    with pytest.raises(diecast.RunError, match="expected two tensors"):
        fast({"a": a, "b": a})


def test_a_container_that_could_not_be_read_again_is_refused(tmp_path):
    class Box:
        def __init__(self, value):
            self.value = value

    pytree = torch.utils._pytree
    pytree.register_pytree_node(
        Box,
        lambda box: ([box.value], None),
        lambda values, _: Box(*values),
        flatten_with_keys_fn=lambda box: ([(pytree.GetAttrKey("value"), box.value)], None),
    )
    x = torch.ones(2)
    for function, argument, message in [
        (lambda _, x: x.value + 1, Box(x), "'x.value', which is in a container of your own"),
        (lambda _, x: Box(x + 1), x, "the result, which holds a .*Box"),
    ]:
        with pytest.raises(diecast.RunError, match=f"cannot save {message}"):
            diecast.compile(Function(function), (argument,)).save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_decoder_generates_without_the_exporter_the_compiler_or_transformers(tmp_path):
    config, ids = small_llama(tied=True).config, tokens(1, 6)["input_ids"]
    config.num_hidden_layers = 1
    model = randomized(transformers.LlamaForCausalLM(config))
    diecast.compile(model, (ids[:, :5],), {"use_cache": True}).save(tmp_path)
    expected = model(ids)
    found = diecast.load(tmp_path, weights=model.state_dict())(ids, use_cache=True)
    assert (type(found), [*found]) == (type(expected), [*expected])
    assert relative_error(found.logits, expected.logits) < 1e-5

    script = f"""
import json, sys, torch
sys.modules["transformers"], torch.__version__ = None, "2.11.0"
import diecast
from diecast import *

fast, ids = diecast.load(sys.argv[1]), torch.tensor({ids.tolist()})
first = fast(ids[:, :5], use_cache=True)
result = fast(ids[:, 5:], past_key_values=first.past_key_values, use_cache=True)
assert result[0] is result["logits"] and result.loss is None
assert not [name for name in sys.modules if name.startswith("diecast.exporter")]
assert not [line for line in open("/proc/self/maps") if "LLVM" in line or "MLIR" in line]
try:
    diecast.compile(torch.nn.ReLU(), ids)
except diecast.ExportError as error:
    print(json.dumps([result.logits.tolist(), str(error)]))
"""
    logits, message = json.loads(python(script, tmp_path))
    assert relative_error(torch.tensor(logits), expected.logits[:, 5:]) < 1e-5
    assert "need PyTorch 2.13, found 2.11.0" in message


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Linear(8, 8).requires_grad_(False)
        self.fc = torch.nn.Linear(8, 5)

    def forward(self, x):
        return self.fc(self.frozen(x)).square().mean()


def train(module, x):
    with torch.enable_grad():
        module(x).backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()
    module.zero_grad()


def test_training_goes_on_from_a_save_on_another_number_of_ranks(tmp_path):
    model, x = Regression(), torch.arange(16.0).view(2, 8) / 16
    fast = diecast.compile(model, x, train=True)
    train(fast, x)
    fast.save(tmp_path)
    script = f"""
import sys, torch, diecast
{inspect.getsource(train)}
fast, x = diecast.load(sys.argv[1]), torch.tensor({x.tolist()})
train(fast, x)
try:
    fast.save(sys.argv[1] + "/module.json/inside")
except diecast.RunError as error:
    print("cannot save" in str(error))
fast.save(sys.argv[1])
assert diecast.load(sys.argv[1])(x) == fast(x)
"""
    assert python(script, tmp_path, launcher=[*MPIRUN, "-n", "2"]).count("True") == 2
    fast = diecast.load(tmp_path)
    for module in (fast, model, model, model):
        train(module, x)
    torch.testing.assert_close(dict(fast.named_parameters()), model.fc.state_dict(prefix="fc."))


def test_weights_come_from_the_folder_a_checkpoint_or_tensors(linear, saved, tmp_path):
    _, x, fast = linear
    assert torch.equal(diecast.load(saved)(x), fast(x))
    fast.save(tmp_path / "bare", weights=False)
    with pytest.raises(diecast.RunError, match="saved without weights; pass them as weights="):
        diecast.load(tmp_path / "bare")

    other = torch.nn.Linear(64, 8).state_dict()
    save_file(other, tmp_path / "other.safetensors")
    fast.load_state_dict(other)
    replaced = diecast.load(saved)
    replaced.load_state_dict(other)
    assert torch.equal(replaced(x), fast(x))
    for folder, weights in ((saved, other), (tmp_path / "bare", tmp_path / "other.safetensors")):
        assert torch.equal(diecast.load(folder, weights=weights)(x), fast(x))
    with pytest.raises(diecast.RunError, match="'bias'"):
        diecast.load(saved, weights={"weight": other["weight"]})


class Stack(torch.nn.Sequential):
    def __init__(self):
        super().__init__(*(torch.nn.Linear(64, 64, bias=False) for _ in range(5)))
        self.requires_grad_(False)[0].requires_grad_()

    def forward(self, x):
        return super().forward(x).float().square().sum()


@pytest.mark.filterwarnings("ignore:.*narrow-gather")
def test_the_tensors_of_a_save_give_the_bits_of_its_file(tmp_path):
    """The last layer has a second form, which the gradient of the first depends on."""
    formats = [("bf16", "fp8_e4m3:tensor"), ("fp8_e4m3:channel", "bf16")]
    formats += [("fp8_e4m3:tensor", "fp32"), ("fp8_e4m3:channel", "mxfp8")]
    rules = [
        {"module": str(i), "storage": storage, "gather": gather, "compute": "fp32"}
        | {"frozen": storage != "bf16"}
        for i, (storage, gather) in enumerate(formats, start=1)
    ]
    model, x = Stack().bfloat16(), torch.randn(32, 64).bfloat16()
    fast = diecast.compile(model, x, policy={"version": 1, "rules": rules}, train=True)

    def step(module):
        module.zero_grad()
        with torch.enable_grad():
            (loss := module(x)).backward()
        return loss.tolist(), [p.grad.tolist() for p in module.parameters()]

    expected = step(fast)
    fast.save(folder := tmp_path / "saved")
    tensors = load_file(next(folder.glob("weights-*")))
    assert any("_diecast_copy" in name for name in tensors)
    save_file(tensors, tmp_path / "no-metadata.safetensors")
    for weights in (None, tensors, tmp_path / "no-metadata.safetensors"):
        assert step(diecast.load(folder, weights=weights)) == expected
    new = Stack().bfloat16().state_dict()
    fast.load_state_dict(new)
    renewed = step(fast)
    assert fast.load_state_dict(tensors) == ([], [])
    assert step(fast) == expected != renewed

    with pytest.raises(diecast.RunError, match="leave out the second if the first holds new"):
        fast.load_state_dict(tensors | {"2.weight": new["2.weight"]})
    # The second form that was saved must not outlast its original.
    fast.load_state_dict({k: v for k, v in tensors.items() if "_diecast_copy" in k} | new)
    assert step(fast) == renewed


def test_new_weights_are_rounded_to_the_dtype_that_they_are_loaded_into(tmp_path):
    rules = [{"module": "0", "storage": "fp32", "gather": "fp16"}]
    rules += [{"module": str(i), "storage": "fp8_e4m3:tensor"} for i in range(1, 5)]
    options = {"policy": {"version": 1, "rules": rules}, "train": True}
    model, x, wide = Stack().half(), torch.randn(4, 64).half(), Stack().state_dict()
    diecast.compile(model, x, **options).save(tmp_path)
    fast = diecast.load(tmp_path)
    fast.load_state_dict(wide)
    assert torch.equal(fast.full_state_dict()["0.weight"], wide["0.weight"])
    model.load_state_dict(wide)
    assert torch.equal(fast(x), diecast.compile(model, x, **options)(x))
    assert not torch.equal(fast(x), diecast.load(tmp_path, weights=wide)(x))


def test_a_module_for_a_gpu_loads_in_the_simulator(tmp_path):
    model, x = torch.nn.Linear(32, 8), torch.randn(4, 32)
    fast = diecast.compile(model, x, policy=FP8, target="sm_80", simulate=True)
    expected = fast(x)
    fast.save(tmp_path)
    del fast
    assert torch.equal(diecast.load(tmp_path, simulate=True)(x), expected)


def test_version_1_opens_as_it_was_released():
    fast = diecast.load(ROOT / "test/Inputs/module-version1")
    result = fast(torch.tensor([[1.0, 2, 3, 4]]), tag="sample")
    assert (result["y"].tolist(), result["tag"]) == ([[20.5, 59.5]], "sample")


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def replacing(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("module.json", Path.unlink, "is not a saved module: it has no module.json"),
        ("module.json", lambda path: os.truncate(path, 99), "damaged: module.json is not JSON"),
        ("module.json", lambda path: path.write_text("[]"), "expected the format 'diecast-module'"),
        ("module.json", replacing('"input"', '"x"'), "module.json does not match its checksum"),
        ("module.json", replacing('"version": 1', '"version": 2'), "version 2, and .* version 1"),
        ("weights-*", flip_last_byte, r"damaged: weights-\w+.safetensors does not match"),
        ("weights-*", Path.unlink, r"damaged: weights-\w+.safetensors is missing"),
        ("artifact-*", shutil.rmtree, r"damaged: artifact-\w+/\S+ is missing"),
        ("artifact-*/schedule.json", flip_last_byte, "schedule.json does not match"),
    ],
)
def test_damage_is_named(saved, pattern, damage, message):
    damage(next(saved.glob(pattern)))
    with pytest.raises(diecast.RunError, match=message):
        diecast.load(saved)


def test_an_index_that_an_editor_has_saved_again_is_read(linear, saved):
    index = saved / "module.json"
    text = json.dumps(json.loads(index.read_text()), indent=4)
    index.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert torch.equal(diecast.load(saved)(linear[1]), linear[2](linear[1]))


def test_stray_files_beside_the_artifact_are_no_part_of_it(linear, saved):
    (artifact,) = saved.glob("artifact-*")
    (artifact / ".DS_Store").write_text("a file manager's")
    (artifact / ".ipynb_checkpoints").mkdir()
    diecast.load(saved).save(saved)
    assert torch.equal(diecast.load(saved)(linear[1]), linear[2](linear[1]))
    assert (artifact / ".DS_Store").exists()
    with pytest.raises(diecast.RunError, match="found the file"):
        diecast.load(saved / "module.json")


def test_the_last_of_tied_keys_counts_after_the_index_was_sorted(tmp_path):
    model = Function(lambda self, x: x * self.z + self.a, z=torch.ones(4))
    model.a, x = model.z, torch.randn(4)
    diecast.compile(model, x).save(tmp_path)
    index = tmp_path / "module.json"
    index.write_text(json.dumps(json.loads(index.read_text()), sort_keys=True))
    fast, weights = diecast.load(tmp_path), {"z": torch.randn(4), "a": torch.randn(4)}
    fast.load_state_dict(weights)
    model.load_state_dict(weights)
    assert torch.equal(fast(x), model(x))


def test_a_save_replaces_the_earlier_one_and_nothing_else(linear, saved):
    _, x, fast = linear
    (saved / "weights.safetensors").write_text("the user's")
    next(saved.glob("weights-*")).chmod(0o600)
    fast.load_state_dict(torch.nn.Linear(64, 8).state_dict())
    fast.save(saved)
    (weights,) = saved.glob("weights-*")
    assert weights.stat().st_mode & 0o777 == 0o600
    assert (saved / "weights.safetensors").read_text() == "the user's"
    assert len([*saved.iterdir()]) == 4
    assert torch.equal(diecast.load(saved)(x), fast(x))

    before = read_files(saved)
    with pytest.raises(diecast.RunError, match=f"{weights.name}' holds the earlier save's weights"):
        fast.save(saved, weights=False)
    assert read_files(saved) == before
    weights.unlink()
    fast.save(saved, weights=False)
    assert len([*saved.iterdir()]) == 3

    fast.save(saved)
    for edit, message in [
        (lambda: flip_last_byte(weights), "has changed since it was saved"),
        (lambda: (saved / "module.json").write_text("{}"), "is not as this Diecast saved it"),
    ]:
        edit()
        before = read_files(saved)
        with pytest.raises(diecast.RunError, match=message):
            fast.save(saved)
        assert read_files(saved) == before


def test_a_save_that_stops_midway_leaves_the_earlier_module(linear, saved, monkeypatch):
    _, x, fast = linear
    earlier, replace = fast(x), Path.replace

    def stop_at_the_index(path, target):
        if path.name == "module.json":
            raise KeyboardInterrupt
        return replace(path, target)

    fast.load_state_dict(torch.nn.Linear(64, 8).state_dict())
    monkeypatch.setattr(Path, "replace", stop_at_the_index)
    with pytest.raises(KeyboardInterrupt):
        fast.save(saved)
    assert torch.equal(diecast.load(saved)(x), earlier)
