"""A call in another mode, or with other gradients, gives what PyTorch gives."""

import gc
import json
import weakref

import pytest
import torch
from torch import is_inference_mode_enabled, nn

import diecast
from models import Function
from reference import through_scaled_e4m3

X = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
FP8 = {"kind": "weight", "storage": "fp8_e4m3:channel", "compute": "fp32"}


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


def policy(*rules):
    return {"version": 1, "rules": rules}


def check_alike(fast, model, wants=False):
    """Compares the results, and the gradients of the parameters and the input."""
    found = []
    for module in fast, model:
        module.zero_grad()
        y = module(x := X.clone().requires_grad_(wants))
        if y.requires_grad:
            y.square().sum().backward()
        grads = {name: module.get_parameter(name).grad for name, _ in fast.named_parameters()}
        found.append({"y": y.detach(), "x": x.grad, **grads})
    torch.testing.assert_close(*found)


class Adapted(nn.Module):
    """Each mode reads a frozen layer of its own."""

    def __init__(self):
        super().__init__()
        self.bases = nn.ModuleList(nn.Linear(32, 32) for _ in range(2)).requires_grad_(False)
        self.adapter = Function(
            lambda part, x: part.fc(x) * (1 + part.training), fc=nn.Linear(32, 32, bias=False)
        )
        self.gain = torch.tensor(3.0)
        self.scale = lambda x: x * float(self.gain)

    def forward(self, x):
        return self.scale(self.bases[int(self.training)](x)) + self.adapter(x)


def round_bases(model):
    for base in model.bases:
        base.weight.data = through_scaled_e4m3(base.weight.data, 1)
    return model


def test_each_mode_computes_with_the_modules_latest_weights():
    model = Adapted()
    fast, weight = diecast.compile(model, X, None, policy(FP8), train=True), model.bases[0].weight
    weight, model = weakref.ref(weight), Adapted()
    gc.collect()
    assert weight() is None

    def step(module):
        module.adapter.fc.weight.data -= 1e-3 * module.adapter.fc.weight.grad

    for change in (nn.Module.__repr__, lambda x: x.eval(), lambda x: x.adapter.train()):
        fast.load_state_dict(model.state_dict())
        round_bases(model)
        for _ in range(2):
            change(model), change(fast)
            check_alike(fast, model)
            step(model), step(fast)
        model = Adapted().train(model.training)


def test_a_mode_that_only_stops_a_gradient_counts_too():
    def forward(self, x):
        with torch.set_grad_enabled(self.training):
            hidden = self.first(x)
        return self.second(hidden)

    model = Function(forward, first=nn.Linear(32, 4), second=nn.Linear(4, 4))
    check_alike(diecast.compile(model, X, train=True).eval(), model.eval())


def test_an_input_gets_a_gradient_that_its_example_did_not():
    settings = {"gain": 2}
    model = Function(lambda self, x: self.policy(x) * settings["gain"], policy=nn.Linear(32, 4))
    fast = diecast.compile(model, X, train=True)
    # The variant is traced now, and must still have the values of the time of compiling.
    settings["gain"] = 3
    fast(X.clone().requires_grad_())
    assert settings == {"gain": 3}
    settings["gain"] = 2
    check_alike(fast, model, wants=True)


def test_a_branch_on_gradients_goes_as_in_pytorch(tmp_path):
    def forward(self, x):
        y = self.fc(x)
        return y * 2 if self.fc.bias.requires_grad and y.requires_grad else y.round()

    model = Function(forward, fc=nn.Linear(32, 4))
    fast = diecast.compile(model, X, train=True)
    with torch.no_grad():
        check_alike(fast, model)
    for wants in False, True:
        for module in fast, model:
            module.fc.bias.requires_grad_(wants)
        check_alike(fast, model)

    model.function = lambda self, x: (
        self.fc(x) + torch.is_grad_enabled() - 2 * is_inference_mode_enabled()
    )
    fast = diecast.compile(model.requires_grad_(False), X)
    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode:
        with mode():
            check_alike(fast, model)
    fast.save(tmp_path)
    with pytest.raises(diecast.RunError, match="asks whether gradients are enabled"):
        diecast.load(tmp_path)(X)


def test_what_a_variant_would_get_wrong_is_refused(tmp_path):
    class Merging(nn.Linear):
        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += -1 if mode else 1
            return super().train(mode)

    (base := tmp_path / "base.yaml").write_text(json.dumps(policy()))
    model = nn.Sequential(Merging(32, 4), nn.Linear(4, 4))
    model[1].bias.requires_grad_(False)
    fast = diecast.compile(model, X, None, {"version": 1, "extends": base}, train=True)
    check_alike(fast, model)
    with pytest.raises(diecast.RunError, match=r"own train\(\) works on tensors"):
        fast.eval()
    fast.train()
    for owner in fast, fast.get_submodule("1"):
        with pytest.raises(diecast.RunError, match=r"'1\.bias' was compiled as frozen"):
            owner.requires_grad_(True)
    base.write_text(json.dumps(policy(FP8)))
    with pytest.raises(diecast.RunError, match=r"base\.yaml' has changed"):
        fast(X.clone().requires_grad_())


@pytest.mark.parametrize("read", [float, torch.Tensor.tolist, lambda n: len(torch.arange(n))])
def test_an_attribute_on_the_meta_device_is_not_read_as_zero(read, tmp_path):
    model = Function(lambda self, x: x * read(self.count))
    model.count = torch.ones((), dtype=torch.int64, device="meta")
    with pytest.raises(diecast.ExportError, match="attribute 'count', which is on the meta device"):
        diecast.export(model, X, path=tmp_path)
