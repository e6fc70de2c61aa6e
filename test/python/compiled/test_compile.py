"""`diecast.compile` gives a module that stands in for the model."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch

import diecast
from models import TOKENS, Function, fp8_rule, small_llama, tokens
from reference import relative_error, with_fp8_channel_weights

FP8 = {"version": 1, "rules": [fp8_rule("fp32")]}


class Pair(NamedTuple):
    sum: torch.Tensor
    positive: torch.Tensor


class Structured(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 6)

    def forward(self, x, extra, mask=None, gain=2.0):
        y = self.fc(x) * gain + extra["shift"][0]
        pair = Pair(y.sum(), y > 0)
        return {"y": y, "twice": [y, None], "given": x, "pair": pair, "bytes": extra["bytes"]}


def extra():
    return {"shift": [torch.randn(6)], "bytes": torch.tensor([3, -100], dtype=torch.int8)}


@pytest.fixture(scope="module")
def structured():
    model = Structured()
    return model, diecast.compile(model, (torch.randn(3, 4), extra()), dynamic={"x": {0: "rows"}})


def linear():
    return Function(lambda self, x: self.fc(x), fc=torch.nn.Linear(64, 32))


def test_a_transformers_model_takes_any_length_and_returns_its_own_class():
    model = small_llama()
    fast = diecast.compile(model, (), tokens(2, 8), FP8, dynamic=TOKENS)
    reference = with_fp8_channel_weights(model)
    ids = tokens(1, 5)["input_ids"]
    expected = reference(ids)
    for actual in fast(ids), fast(input_ids=ids, attention_mask=None, use_cache=False):
        assert type(actual) is type(expected)
        assert list(actual.keys()) == ["logits"]
        assert relative_error(actual.logits, expected.logits) < 1e-5
    with pytest.raises(diecast.RunError, match=r"expected False for 'use_cache'.* found True"):
        fast(ids, use_cache=True)
    with pytest.raises(diecast.RunError, match="index 999 at position 0 is out of range"):
        fast(torch.tensor([[999]]))
    assert relative_error(fast(ids).logits, expected.logits) < 1e-5


@pytest.mark.parametrize("x", [torch.randn(5, 4), torch.randn(4, 2).T, torch.randn(9, 4)[1:]])
def test_the_result_has_the_same_structure(structured, x):
    model, fast = structured
    given = extra()
    actual, expected = fast(x, gain=2.0, extra=given), model(x, given)
    assert list(actual) == list(expected)
    assert (type(actual["pair"]), type(actual["twice"])) == (Pair, list)
    torch.testing.assert_close(actual, expected)


def test_an_earlier_result_never_changes(structured):
    _, fast = structured
    x = torch.randn(3, 4)
    first = fast(x, extra())
    saved = copy.deepcopy(first)
    x.zero_()
    for rows in (3, 5000):
        fast(torch.randn(rows, 4), extra())
    torch.testing.assert_close(first, saved, rtol=0, atol=0)


def test_a_call_allocates_its_result_and_copies_nothing():
    x = torch.randn(1000, 64)
    fast = diecast.compile(linear(), x)
    fast(x)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        y = fast(x)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) == y.nbytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gain": 3.0}, "expected 2.0 for 'gain'.* found 3.0"),
        ({"mask": torch.ones(1)}, "expected None for 'mask'.* found a tensor"),
        ({"x": 1.0}, "expected a tensor for 'x'.* found 1.0"),
        ({"extra": {}}, "expected a tensor for 'extra.shift.0'.* found nothing"),
        ({"x": torch.ones(3, 5)}, r"'x' has shape \[3, 5\], but the model expects \[\?, 4\]"),
        ({"x": torch.ones(3, 4).double()}, "'x' is fp64, but the model expects fp32"),
        ({"x": torch.ones(3, 4).cfloat()}, "'x' is torch.complex64"),
        ({"x": torch.ones(3, 4, device="meta")}, "expected a dense tensor with data for 'x'"),
    ],
)
def test_a_call_that_the_graph_does_not_cover_is_refused(structured, arguments, message):
    with pytest.raises(diecast.Error, match=message):
        structured[1](**{"x": torch.ones(3, 4), "extra": extra(), **arguments})


def test_misuse_raises_as_python_would(structured):
    with pytest.raises(TypeError, match="missing a required argument: 'extra'"):
        structured[1](torch.ones(3, 4))
    with pytest.raises(diecast.Error, match="cannot be copied"):
        copy.deepcopy(structured[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "typo.yaml"}, r"typo.yaml:2:\d+: .*'fd'.*'fc'"),
        ({"policy": "absent.yaml"}, "absent.yaml: cannot read the policy: no such file"),
        ({"policy": "fp8-inferenc"}, "the nearest is 'fp8-inference'"),
        ({"policy": {"version": 99}}, "needs a newer diecast"),
        ({"policy": 8}, "expected a file, a preset or a dict"),
        ({"target": "tpu"}, "^unknown target 'tpu'"),
    ],
)
def test_the_compilers_message_is_raised(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("version: 1\nrules: [{module: fd, storage: bf16}]\n")
    with pytest.raises(diecast.CompileError, match=message):
        diecast.compile(linear(), torch.ones(1, 64), **options)


def test_a_dict_extends_a_file_in_the_working_folder_and_warnings_surface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base").write_text("version: 1\nrules: [{kind: weight, storage: fp8_e4m3}]\n")
    model = linear()
    model.fc.weight[0, 0] = 1000
    rules = [{"kind": "weight", "compute": torch.float32, "overflow": "saturate"}]
    with pytest.warns(diecast.DiecastWarning, match=r"'fc.weight'.* clipped 1 value") as caught:
        fast = diecast.compile(
            model, torch.eye(64), policy={"version": 1, "extends": "base", "rules": rules}
        )
    assert caught[0].filename == __file__
    assert fast(torch.eye(64))[0, 0] == 448 + model.fc.bias[0]


def test_the_model_is_not_kept_alive():
    model = linear()
    weight = weakref.ref(model.fc.weight)
    fast = diecast.compile(model, torch.ones(1, 64))
    expected = model(torch.ones(1, 64))
    del model
    gc.collect()
    assert weight() is None
    torch.testing.assert_close(fast(torch.ones(1, 64)), expected)


def test_a_model_without_weights_is_refused():
    with pytest.raises(diecast.ExportError, match="meta device"):
        diecast.compile(linear().to("meta"), torch.ones(1, 64))


def test_on_a_simulated_gpu():
    model, x = linear(), torch.randn(8, 64)
    policy = {"version": 1, "rules": [fp8_rule("bf16")]}
    fast = diecast.compile(model, x, policy=policy, target="sm_90a", simulate=True)
    assert relative_error(fast(x), with_fp8_channel_weights(model)(x)) < 1e-2
    assert fast.stats()["simulator"]["tensor_core_instructions"] > 0


def test_arguments_are_told_apart_in_every_form_of_a_call():
    fast = diecast.compile(Function(lambda _, x, y: x - y), (torch.ones(2), torch.ones(2)))
    a, b = torch.randn(2, 2)
    for _ in range(2):
        assert not fast(a, a).any()
        for result in fast(a, b), fast(a, y=b), fast(x=a, y=b), fast(y=b, x=a):
            assert torch.equal(result, a - b)


def test_threads_of_python_and_of_the_runtime_share_a_module():
    model, inputs = linear(), torch.randn(8, 2000, 64)
    fast = diecast.compile(model, inputs[0], threads=2)
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(torch.stack([*pool.map(fast, inputs)]), model(inputs))


def test_the_cache_follows_the_policy_and_not_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIECAST_CACHE_DIR", "cache")
    for storage, dtype, entries in (
        ("bf16", "bfloat16", 1),
        ("bf16", "bfloat16", 1),
        ("fp16", "half", 2),
    ):
        (tmp_path / "base").write_text(
            f"{{version: 1, rules: [{{name: '*', storage: {storage}}}]}}"
        )
        model, x = linear(), torch.randn(2, 64)
        fast = diecast.compile(model, x, policy={"version": 1, "extends": "base"})
        torch.testing.assert_close(fast(x), getattr(model, dtype)().float()(x))
        assert len([*tmp_path.glob("cache/*")]) == entries


def test_a_returned_size_is_refused_before_any_call():
    model = Function(lambda self, x: (self.fc(x), x.shape[0]), fc=torch.nn.Linear(4, 2))
    with pytest.raises(diecast.ExportError, match="found a dynamic size; return it as a tensor"):
        diecast.compile(model, torch.ones(3, 4), dynamic={"x": {0: "rows"}})
