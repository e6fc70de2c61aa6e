"""What a model's Python code does besides calling ops gives PyTorch's result, or an error."""

import array
import collections
import copy
import dataclasses
import datetime
import functools
import itertools
import logging
import random
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np
import pytest
import torch
from torch import nn

import diecast
from models import Function

X = torch.tensor([0.5, -2.0, 3.0])
STEPS = 0
GENERATOR = random.Random(1)


@dataclasses.dataclass(slots=True)
class Slotted:
    calls: int = 0


def stateful(function):
    model = Function(function, fc=nn.Linear(3, 3))
    vars(model).update(
        step=0,
        log=[],
        table={},
        kept=None,
        total=torch.zeros(3),
        options=types.SimpleNamespace(flag=True),
        slotted=Slotted(),
        counts=np.zeros(1),
        ticks=itertools.count(),
        generator=np.random.default_rng(0),
    )
    return model


def counts_calls(self, x):
    self.step += 1
    return x * self.step


def warms_up(self, x):
    self.step += 1
    return x if self.step < 1000 else -x


def averages_history(self, x):
    self.log.append(x)
    return sum(self.log)


def remembers_last(self, x):
    previous, self.kept = self.kept, x
    return x if previous is None else x - previous


def remembers_first(self, x):
    return x - self.table.setdefault("mean", x.mean())


def accumulates(self, x):
    self.total = self.total + x
    return self.total


def accumulates_in_place(self, x):
    self.total += 1
    return x + self.total


def accumulates_lazily(self, x):
    if self.kept is None:
        self.kept = torch.zeros(3)
    return x + self.kept.add_(1)


def toggles(self, x):
    self.options.flag = not self.options.flag
    return x if self.options.flag else -x


def counts_globally(self, x):
    global STEPS
    STEPS += 1
    return x * STEPS


def counts_in_numpy(self, x):
    self.counts += 1
    return x * float(self.counts[0])


def counts_in_slots(self, x):
    self.slotted.calls += 1
    return x * self.slotted.calls


def asks_for_a_type(self, x):
    previous, self.kept = self.kept, x
    return x - previous if isinstance(previous, torch.Tensor) else x


def decays_rarely(self, x):
    self.step += 1
    y = x if self.options.flag else -x
    if self.step % 100 == 0:
        self.options.flag = False
    return y


def skips_rarely(self, x):
    self.step += 1
    return -x if self.step > 10 and not self.step % 7 else x


def make_closure():
    calls = 0

    def function(self, x):
        nonlocal calls
        calls += 1
        return x * calls

    return function


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (counts_calls, "self.step"),
        (warms_up, "self.step"),
        (averages_history, "self.log"),
        (remembers_last, "self.kept"),
        (remembers_first, "self.table"),
        (accumulates, "self.total"),
        (accumulates_in_place, "a tensor of its own in place"),
        (accumulates_lazily, "self.kept"),
        (toggles, "self.options.flag"),
        (counts_globally, "STEPS"),
        (counts_in_numpy, "self.counts"),
        (counts_in_slots, "self.slotted.calls"),
        (asks_for_a_type, "self.kept"),
        (decays_rarely, "self.options.flag"),
        (skips_rarely, "self.step"),
        (make_closure(), "calls"),
        (lambda self, x: x * next(self.ticks), "self.ticks"),
        (lambda self, x: x * random.random(), "random.random()"),
        (lambda self, x: x if random.random() < 0.999 else -x, "random.random()"),
        (lambda self, x: x + torch.from_numpy(np.random.randn(3)), "numpy.random.randn()"),
        (lambda self, x: x + torch.tensor(self.generator.normal(size=3)), "self.generator.normal"),
        (lambda self, x: x * np.random.default_rng().random(), "default_rng()"),
        (lambda self, x, draw=GENERATOR.random: x * draw(), "the defaults of"),
        (lambda self, x: x * (time.time() % 1), "time.time()"),
        (lambda self, x: (x, perf_counter()), "perf_counter()"),
        (lambda self, x: x * datetime.datetime.now().hour, "datetime.now()"),
    ],
)
def test_a_result_that_depends_on_python_state_is_refused(function, name, tmp_path):
    model = stateful(function)
    before = dict(vars(model))
    with pytest.raises(diecast.ExportError) as caught:
        diecast.export(model, X, path=tmp_path)
    assert name in str(caught.value)
    assert all(value is before[key] for key, value in vars(model).items())
    assert (model.log, model.table, model.options.flag, STEPS) == ([], {}, True, 0)
    assert (model.total.sum(), model.counts.sum(), model.slotted.calls) == (0, 0, 0)


def in_local_storage():
    storage = threading.local()
    storage.counts = [0]
    return storage


@pytest.mark.parametrize(
    "make", [lambda: array.array("i", [0]), lambda: collections.UserDict({0: 0}), in_local_storage]
)
def test_state_in_other_standard_containers_is_found(make, tmp_path):
    def counts(self, x):
        table = getattr(self.kept, "counts", self.kept)
        table[0] += 1
        return x * table[0]

    model = stateful(counts)
    model.kept = make()
    with pytest.raises(diecast.ExportError, match=r"depends on 'self\.kept"):
        diecast.export(model, X, path=tmp_path)
    assert torch.equal(model(X), X)


def keeps_first_size(self, x):
    self.kept = x.shape[0] if self.kept is None else self.kept
    return x / self.kept


def keeps_first_table(self, x):
    if "ramp" not in self.table:
        self.table["ramp"] = torch.arange(x.shape[0]).float()
    return x + self.table["ramp"].mean()


def stretches_table(self, x):
    if x.shape[0] > self.step:
        self.kept, self.step = torch.arange(x.shape[0]) / x.shape[0], x.shape[0]
    return x * self.kept[: x.shape[0]]


@pytest.mark.parametrize("function", [keeps_first_size, keeps_first_table, stretches_table])
def test_a_result_that_depends_on_an_earlier_size_is_refused(function, tmp_path):
    model = stateful(function)
    with pytest.raises(diecast.ExportError, match=r"keeps x\.shape\[0\] of an earlier call"):
        diecast.export(model, torch.zeros(4), path=tmp_path, dynamic={"x": {0: "n"}})
    assert (model.kept, model.step, model.table) == (None, 0, {})


def test_a_buffer_that_forward_creates_is_named(tmp_path):
    def creates_buffer(self, x):
        self.register_buffer("ramp", torch.arange(3))
        return x * self.ramp

    with pytest.raises(diecast.ExportError, match="forward creates the buffer 'ramp'"):
        diecast.export(Function(creates_buffer), X, path=tmp_path)


def test_a_memoised_function_keeps_none_of_the_tracers_tensors():
    ramp = functools.lru_cache(lambda n: torch.arange(n))
    model = Function(lambda _, x: x * ramp(x.shape[0]))
    assert torch.equal(diecast.compile(model, X)(X), model(X))


def keeps_records(self, x):
    start = time.time()
    self.step += 1
    if self.step % 100 == 0:
        logging.getLogger(__name__).info("another 100 calls")
    self.kept = self.fc(x)
    self.log.append(time.time() - start)
    logging.getLogger(__name__).warning(f"call {self.step} took {time.time() - start:.3f} s")
    return self.kept + 1


def fills_caches(self, x):
    if self.kept is None or x.shape[0] > self.step:
        self.kept, self.step = torch.arange(x.shape[0]).cos(), x.shape[0]
    if x.dtype not in self.table:
        self.table[x.dtype] = self.fc.weight.sum()
    self.total = self.total.to(x.device, x.dtype)
    return x * self.kept[: x.shape[0]] + self.table[x.dtype] + self.total.sum()


def draws_in_vain(self, x):
    skips = np.random.uniform(0, 1) < 0.1
    if (self.training and skips) or random.random() < 0:
        return x
    return x + torch.from_numpy(np.random.default_rng(5).normal(size=3)).float()


@pytest.mark.parametrize(
    ("function", "dynamic"),
    [(keeps_records, None), (fills_caches, {"x": {0: "n"}}), (draws_in_vain, None)],
)
def test_state_that_no_result_depends_on_is_harmless(function, dynamic):
    model = stateful(function).eval()
    fast = diecast.compile(model, X, dynamic=dynamic)
    assert (model.step, model.kept, model.log, model.table) == (0, None, [], {})
    for size in (3, 7, 1) if dynamic else (3, 3):
        x = torch.randn(size)
        torch.testing.assert_close(fast(x), model(x))


def test_a_hook_that_records_activations_is_harmless():
    model, seen = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), {}
    model[0].register_forward_hook(lambda _, __, y: seen.setdefault("fc", []).append(y))
    fast = diecast.compile(model, X)
    assert seen == {}
    torch.testing.assert_close(fast(X), model(X))


def test_a_value_that_is_handed_back_through_an_argument_is_refused(tmp_path):
    def appends(_, x, history):
        history.append(x)
        return sum(history)

    with pytest.raises(diecast.ExportError, match=r"sets y\[1\]"):
        diecast.export(Function(appends), (X, [X]), path=tmp_path)


def test_an_argument_may_be_changed_and_returned():
    def adds_entry(_, features):
        features["out"] = features.pop("in") * 2
        return features

    fast = diecast.compile(Function(adds_entry), ({"in": X},))
    torch.testing.assert_close(fast({"in": X + 1}), {"out": (X + 1) * 2})


def assigns_data(self, x):
    h = self.fc(x)
    earlier = h[1:]
    h.data = h.data.sign()
    h.data += 2
    h.data[0].mul_(3)
    return h * x, earlier


def test_an_assignment_to_data_is_traced():
    model = stateful(assigns_data)
    torch.testing.assert_close(diecast.compile(model, X)(X * 2), model(X * 2))


def test_a_result_may_also_feed_an_unused_op_after_no_grad():
    def function(_, x):
        with torch.no_grad():
            y = x.cos()
        h = x * y
        return (h, h.sum(0))[0]

    model = Function(function)
    torch.testing.assert_close(diecast.compile(model, X)(X), model(X))


def clips_weight(self, x):
    self.fc.weight.data = self.fc.weight.data * 0.5
    return self.fc(x).sum()


def rounds_unseen(self, x):
    h = self.fc(x)
    with torch.no_grad():
        h.data = h.round()
    return h.sum()


@pytest.mark.parametrize(("function", "train"), [(clips_weight, False), (rounds_unseen, True)])
def test_an_assignment_to_data_that_a_graph_cannot_make_is_refused(function, train, tmp_path):
    with pytest.raises(diecast.ExportError, match=r"assigns to .*\.data"):
        diecast.export(stateful(function), X, path=tmp_path, train=train)


class Keywords(nn.Module):
    def forward(self, **parts):
        return torch.cat([*parts.values()])


def test_the_order_of_a_dict_is_kept_only_if_it_matters():
    example, swapped = {"a": X, "b": X + 1}, {"b": X, "a": X * 2}
    by_key = diecast.compile(Function(lambda _, x: x["a"] - x["b"]), (example,))
    assert torch.equal(by_key(swapped), X)
    in_order = diecast.compile(Function(lambda _, x: torch.cat([*x.values()])), (example,))
    assert torch.equal(in_order(example), torch.cat([X, X + 1]))
    with pytest.raises(diecast.RunError, match=r"expected the order x\.a, x\.b"):
        in_order(swapped)
    with pytest.raises(diecast.RunError, match="expected the order a, b"):
        diecast.compile(Keywords(), (), example)(**swapped)


def test_an_argument_that_changes_after_compiling_is_noticed():
    options = {"gains": [2.0], "more": [], "zero": 0.0}
    model = Function(lambda _, x, y: x * sum(y["gains"] + y["more"]) / y["zero"])
    fast = diecast.compile(model, (X, options))
    original = copy.deepcopy(options)
    for name, value in ("gains", 3.0), ("more", 1.0):
        options[name][:] = [value]
        with pytest.raises(diecast.RunError, match=f"'y.{name}"):
            fast(X, options)
        options[name][:] = original[name]
    with pytest.raises(diecast.RunError, match=r"found -0\.0"):
        fast(X, {**original, "zero": -0.0})
    assert torch.equal(fast(X, original), model(X, original))


def test_a_model_that_compares_its_inputs_by_identity():
    model = Function(lambda _, x, y: x * 10 if x is y else x + y)
    shared, apart = diecast.compile(model, (X, X)), diecast.compile(model, (X, X + 1))
    assert torch.equal(shared(X, X), X * 10)
    assert torch.equal(apart(X, X.clone()), X * 2)
    with pytest.raises(diecast.RunError, match="expected one tensor for 'x' and 'y'"):
        shared(X, X.clone())
    with pytest.raises(diecast.RunError, match="expected two tensors for 'x' and 'y'"):
        apart(X, X)


def test_autocast_is_traced_and_must_stay_as_it_was():
    model, x = nn.Sequential(nn.Linear(3, 8), nn.ReLU()), torch.randn(50, 3)
    plain = diecast.compile(model, x)
    with torch.autocast("cpu"):
        narrow = diecast.compile(model, x)
        torch.testing.assert_close(narrow(x), model(x))
        with pytest.raises(diecast.RunError, match="expected autocast to be off"):
            plain(x)
    with pytest.raises(diecast.RunError, match=r"expected autocast to be torch\.bfloat16"):
        narrow(x)


def global_state():
    return (
        torch.backends.mha.get_fastpath_enabled(),
        torch.backends.mkldnn.enabled,
        torch.compiler.is_compiling(),
        torch.is_grad_enabled(),
        torch.get_rng_state().tolist(),
        nn.Module.__call__,
        nn.Module.__getattr__,
        torch.fx.proxy.TracerBase._filter_traceback_frames,
        (time.time, random.random, max),
    )


def test_threads_compile_and_call_at_once():
    models = [nn.Sequential(*(nn.Linear(3, 3) for _ in range(n))) for n in (2, 5)]
    expected, before = [model(X) for model in models], global_state()

    def work(index):
        fast = diecast.compile(models[index % 2], X[None].repeat(2, 1), dynamic={"input": {0: "n"}})
        return [fast(X[None])[0] for _ in range(200)][-1]

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close([*pool.map(work, range(6))], expected * 3)
    assert global_state() == before
    assert all(
        type(p) is nn.Parameter and model.training for model in models for p in model.parameters()
    )
