"""A transfer reaches a running compiled module, and starts from a PEFT model."""

import copy

import peft
import pytest
import torch

import diecast
from diecast.transfer import Files, Manifest, Receiver, Sender, TransferError
from reference import relative_error

IDS = torch.tensor([1, 4, 2])
FP32 = {"version": 1, "rules": [{"module": "*", "wire": "fp32"}]}


class Net(torch.nn.Module):
    def __init__(self, tied=True):
        super().__init__()
        self.embed, self.up = torch.nn.Embedding(5, 16), torch.nn.Linear(16, 16)
        self.norm, self.head = torch.nn.LayerNorm(16), torch.nn.Linear(16, 5, bias=False)
        if tied:
            self.head.weight = self.embed.weight
        self.up.bias.requires_grad = False
        self.register_buffer("gain", torch.randn(16), persistent=False)
        self.register_buffer("order", torch.randperm(16))
        self.register_buffer("unread", torch.randn(2))

    def forward(self, ids):
        hidden = self.norm(self.up(self.embed(ids)) * self.gain)
        return self.head(hidden[:, self.order]).square().mean()


@pytest.fixture(scope="module")
def manifest():
    return Manifest.compile(Net(), IDS, policy=FP32)


def deliver(manifest, folder, *weights):
    Sender(manifest, Files(folder)).send(3, *weights)
    receiver = Receiver(manifest, Files(folder))
    receiver.receive()
    return receiver


@pytest.mark.parametrize("options", [{"policy": "fp8-inference"}, {"train": True}], ids=str)
def test_a_filled_module_is_one_compiled_with_those_weights(manifest, tmp_path, options):
    new, fast = Net(), diecast.compile(Net(), IDS, **options)
    fast(IDS)
    assert deliver(manifest, tmp_path, new).fill(fast) == 3
    assert torch.equal(fast(IDS), diecast.compile(new, IDS, **options)(IDS))
    assert relative_error(fast(IDS), new(IDS)) < 0.1


def test_values_that_a_compiled_part_refuses_change_nothing(manifest, tmp_path):
    new, engine = Net(), Net()
    policy = {"version": 1, "rules": [{"kind": "weight", "storage": "fp16"}]}
    engine.up = diecast.compile(engine.up, torch.ones(3, 16), policy=policy)
    before = engine(IDS)
    new.up.weight[0, 0] = 1e6
    with pytest.raises(TransferError, match=r"cannot fill a compiled module: .*weight"):
        deliver(manifest, tmp_path / "large", new).fill(engine)
    assert torch.equal(engine(IDS), before)
    new.up.weight[0, 0] = 1
    deliver(manifest, tmp_path / "small", new).fill(engine)
    assert relative_error(engine(IDS), new(IDS)) < 1e-3


def with_adapters(**options):
    config = peft.LoraConfig(r=2, init_lora_weights=False, **{"target_modules": ["up"], **options})
    trainer = peft.get_peft_model(Net(), config)
    for parameter in trainer.parameters():
        parameter += 0.3 * parameter.requires_grad
    return trainer


@pytest.mark.parametrize("state", ["apart", "merged", "disabled"])
@pytest.mark.parametrize("options", [{}, {"use_dora": True, "modules_to_save": ["norm"]}], ids=str)
def test_a_peft_trainer_sends_what_it_computes(manifest, tmp_path, options, state):
    trainer, engine = with_adapters(**options), Net()
    if state == "merged":
        trainer.merge_adapter()
    if state == "disabled":
        trainer.base_model.disable_adapter_layers()
    before = copy.deepcopy(trainer.state_dict())
    deliver(manifest, tmp_path, trainer).fill(engine)
    assert relative_error(engine(IDS), trainer(IDS)) < 1e-5
    torch.testing.assert_close(trainer.state_dict(), before, rtol=0, atol=0)


def test_later_values_of_adapters_are_the_ones_merged(manifest, tmp_path):
    trainer, engine = with_adapters(), Net()
    trained = {name: 2 * x for name, x in trainer.named_parameters() if x.requires_grad}
    deliver(manifest, tmp_path, trainer, trained).fill(engine)
    trainer.load_state_dict(trained, strict=False)
    assert relative_error(engine(IDS), trainer(IDS)) < 1e-5


def test_an_adapter_cannot_untie_the_engines_weights(manifest, tmp_path):
    with pytest.raises(TransferError, match="adapters make them differ"):
        deliver(manifest, tmp_path, with_adapters(target_modules=["head"]))
