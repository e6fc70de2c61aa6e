"""An unmodified `transformers.Trainer` trains a compiled model as it does the original."""

import copy

import peft
import pytest
import torch
import transformers

from hf_trainer import FP8_BASE, build, compile_for_trainer, make_arguments, round_base, train


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora-on-fp8"])
def test_it_follows_pytorchs_losses_and_resumes(lora, tmp_path):
    model = build(lora)
    fast = compile_for_trainer(model, FP8_BASE if lora else None)
    start = copy.deepcopy(fast.state_dict())
    expected = train(round_base(model) if lora else model, make_arguments(tmp_path / "pytorch"))
    assert min(expected["grad_norm"]) > make_arguments(tmp_path).max_grad_norm
    for resume in False, True:
        fast.load_state_dict(start)
        found = train(fast, make_arguments(tmp_path / "compiled"), resume)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    if lora:
        fast.save_pretrained(tmp_path / "adapter")
        saved = peft.PeftModel.from_pretrained(build(), tmp_path / "adapter")
    else:
        saved = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "compiled/checkpoint-6")
    assert all(torch.equal(saved.get_parameter(name), x) for name, x in fast.state_dict().items())


def test_it_learns_with_dropout_and_resumes_with_the_same_masks(tmp_path):
    model = build(dropout=True)
    fast = compile_for_trainer(model)
    found, resumed = (train(fast, make_arguments(tmp_path), resume) for resume in (False, True))
    assert resumed == found
    without = train(build(), make_arguments(tmp_path / "pytorch"))
    assert abs(found["loss"][0] - without["loss"][0]) > 1e-3
    assert found["eval_loss"][-1] < found["loss"][0] - 1
    assert found["eval_loss"][-1] == pytest.approx(without["eval_loss"][-1], rel=0.1)
