"""Under torchrun, `Trainer` trains a compiled model as it does one under FSDP2."""

import json
import subprocess

import pytest
import torch
import transformers

from driver import SUPPORT, TORCHRUN, script_environment


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainer")
    line = [*TORCHRUN, SUPPORT / "trainer_job.py", folder]
    done = subprocess.run(line, env=script_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize(
    "run", ["whole sharded", "whole resumed", "whole replicas", "lora sharded", "lora resumed"]
)
def test_losses_and_norms_are_fsdp2s(folder, run):
    logs = json.loads((folder / "logs.json").read_text())
    expected = logs[f"{run.split()[0]} fsdp2"]
    assert [len(values) for values in expected.values()] == [6, 6, 3]
    torch.testing.assert_close(logs[run], expected, rtol=0, atol=1e-4)


def test_a_checkpoint_holds_whole_tensors(folder):
    checkpoint = folder / "whole/checkpoint-6"
    model = transformers.GPT2LMHeadModel.from_pretrained(checkpoint)
    trained = torch.load(folder / "whole.pt")
    torch.testing.assert_close(dict(model.state_dict()), trained, rtol=0, atol=0)
    moments = [
        state["exp_avg"] for state in torch.load(checkpoint / "optimizer.pt")["state"].values()
    ]
    assert {type(x) for x in moments} == {torch.Tensor}
    assert sorted(x.shape for x in moments) == sorted(x.shape for x in model.parameters())
