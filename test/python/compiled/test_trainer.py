"""An unmodified `transformers.Trainer` trains a compiled model as it does the original."""

import copy
from unittest import mock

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
def test_it_follows_pytorchs_losses_resumes_and_learns_with_dropout(lora, tmp_path):
    fast = compile_for_trainer(build(lora, dropout=True), FP8_BASE if lora else None)
    start = copy.deepcopy(fast.state_dict())

    def run(resume):
        fast.load_state_dict(start)
        return train(fast, make_arguments(tmp_path / "compiled"), resume)

    model = round_base(build(lora)) if lora else build()
    expected = train(model, arguments := make_arguments(tmp_path / "pytorch"))
    assert min(expected["grad_norm"]) > arguments.max_grad_norm
    # Staying in eval mode turns dropout off, and spares a second compile.
    with mock.patch.object(fast.eval(), "train"):
        for resume in False, True:
            torch.testing.assert_close(run(resume), expected, rtol=0, atol=1e-4)

    found = run(resume=False)
    assert run(resume=True) == found
    assert abs(found["loss"][0] - expected["loss"][0]) > 1e-3
    assert found["eval_loss"][-1] < found["loss"][0] - 0.5
    assert found["eval_loss"][-1] == pytest.approx(expected["eval_loss"][-1], rel=0.1)

    if lora:
        fast.save_pretrained(tmp_path / "adapter")
        saved = peft.PeftModel.from_pretrained(build(), tmp_path / "adapter")
    else:
        saved = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "compiled/checkpoint-6")
    assert all(torch.equal(saved.get_parameter(name), x) for name, x in fast.state_dict().items())
