"""Tensors of one call that share memory give PyTorch's result, or an error."""

import ctypes

import pytest
import torch

import diecast
import handwritten
from diecast import _native, _session
from models import Function

MODEL = Function(lambda _, x, y: x.add_(1) + y.float())


@pytest.fixture(scope="module")
def fast():
    return diecast.compile(MODEL, (torch.ones(2, 2), torch.ones(2, 2)))


@pytest.mark.parametrize(
    "split",
    [
        lambda m: (m[:4].view(2, 2),) * 2,
        lambda m: (m[:4].view(2, 2), m[3:7].view(2, 2)),
        lambda m: (m[:4].view(2, 2), m[:4].view(2, 2).T),
        lambda m: (m.view(2, 4)[:, :2], m.view(2, 4)[:, 1:3]),
        lambda m: (m[:4].view(2, 2), m[3].expand(2, 2)),
        lambda m: (m[:4].view(2, 2), m.view(torch.bfloat16)[:4].view(2, 2)),
        lambda m: (m[:4].view(2, 2), torch.from_numpy(m.numpy())[:4].view(2, 2)._neg_view()),
    ],
    ids=["same", "shifted", "transposed", "columns", "expanded", "narrower", "negated"],
)
def test_a_state_that_overlaps_an_input_is_refused(fast, split):
    memory = torch.arange(8.0)
    with pytest.raises(
        diecast.RunError, match="changes 'x' in place, but it shares memory with 'y'"
    ):
        fast(*split(memory))
    assert torch.equal(memory, torch.arange(8.0))


@pytest.mark.parametrize(
    "split", [lambda m: m.view(2, 2, 2).unbind(), lambda m: m.view(2, 4).split(2, 1)]
)
def test_views_that_are_apart_work(fast, split):
    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    assert torch.equal(fast(*split(ours)), MODEL(*split(theirs)))
    assert torch.equal(ours, theirs)


def test_the_c_api_checks_destinations_and_reads_inputs_at_each_run(fast):
    handle, memory = fast._diecast.session._handle, torch.arange(16.0).view(4, 2, 2)
    x, y, result, _ = memory

    def set_inputs(**tensors):
        outputs, count = ctypes.c_void_p(), ctypes.c_int64()
        _session._set_inputs(
            handle, _native.describe(tensors), 2, ctypes.byref(outputs), ctypes.byref(count)
        )

    def run(*destinations):
        _session._run(handle, (ctypes.c_void_p * 2)(*(d.data_ptr() for d in destinations)), 2)

    set_inputs(x=x, y=y)
    with pytest.raises(diecast.RunError, match="destinations of 'output0' and 'x' overlap"):
        run(x, x)
    with pytest.raises(diecast.RunError, match="overlaps the input 'y' without starting where"):
        run(y[1], x)
    assert torch.equal(memory.flatten(), torch.arange(16.0))
    expected = x + 1 + y
    run(y, x)
    assert torch.equal(y, expected)

    narrow = torch.zeros(2, 2, dtype=torch.bfloat16)
    set_inputs(x=x, y=narrow)
    for value in (1, 2):
        expected = x + 1 + narrow.fill_(value)
        run(result, x)
        assert torch.equal(result, expected)
    with pytest.raises(diecast.RunError, match="'x' is bf16, but the model expects fp32"):
        set_inputs(x=x.view(torch.bfloat16)[0].view(2, 2), y=y)


def test_a_state_that_was_widened_cannot_be_written_in_place(tmp_path):
    text = """
      func.func @f(%x: [2]f32 {diecast.state = "x"}) -> ([2]f32 {diecast.state = "x"}) {
        %y = arith.addf %x, %x : [2]f32
        return %y : [2]f32
      }"""
    model = handwritten.write(tmp_path, text).compile()
    session = _session.Session([*model.artifact.iterdir()], "auto", 1, False)
    session.load_weights(model.folder)
    state = torch.ones(4, dtype=torch.bfloat16)[:2]
    with pytest.raises(diecast.RunError, match="in place, so expected fp32, found bf16"):
        session.run({}, _native.describe({"x": state}), False)
