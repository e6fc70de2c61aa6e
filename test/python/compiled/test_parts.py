"""Code that walks the submodules of a module that trains has its effect, or gets an error."""

import pytest
import torch
from torch import nn

import diecast
from models import Function

X = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def pair():
    drop, frozen = nn.Dropout(0.5), nn.Linear(4, 4).requires_grad_(False)
    layers = nn.Sequential(frozen, drop, nn.Linear(4, 4), drop)
    model = Function(lambda self, x: self.layers(x), layers=layers).train()
    return diecast.compile(model, X, train=True), model


def test_a_loop_over_the_modules_finds_each_dropout(pair):
    fast, model = pair
    assert [*dict(fast.named_modules())] == [*dict(model.named_modules())]
    (drop,) = (module for module in fast.modules() if isinstance(module, nn.Dropout))
    fast.eval(), drop.train()
    assert fast(X).eq(0).any()
    fast.train(), drop.eval()
    torch.testing.assert_close(fast(X), model.eval()(X))
    with pytest.raises(diecast.RunError, match="'p' was fixed"):
        drop.p = 0.0
    assert (len(fast.layers), fast.layers[-1], [*fast.layers][1:2]) == (4, drop, [drop])


def test_a_save_keeps_the_mode(pair, tmp_path):
    fast, model = pair
    fast.eval().save(tmp_path)
    loaded = diecast.load(tmp_path)
    torch.testing.assert_close(loaded(X), model.eval()(X))
    assert loaded.train()(X).eq(0).any()


def test_a_frozen_part_does_not_seem_to_take_changes(pair):
    frozen = pair[0].layers[0]
    frozen.requires_grad_(False).float()
    for change in (
        frozen.parameters().__next__,
        frozen.state_dict,
        frozen.half,
        lambda: frozen(X),
        lambda: frozen.load_state_dict({"bias": torch.ones(4)}, strict=False),
    ):
        with pytest.raises(diecast.RunError):
            change()


def test_another_module_cannot_take_a_parts_place(pair):
    fast, layers = pair[0], pair[0].layers
    with pytest.raises(diecast.RunError, match="'layers' was fixed"):
        fast.layers = nn.Identity()
    drop = layers[3]
    layers.add_module("3", nn.ReLU())
    with pytest.raises(diecast.RunError, match=r"'layers\.3' was added, removed or replaced"):
        fast(X)
    layers.add_module("3", drop)


def test_state_that_forward_changes_is_neither_stale_nor_read_by_another_mode():
    def forward(self, x):
        y = self.fc(x)
        if self.training:
            self.fc.mean = y.detach().mean()
            return y
        return y - self.fc.mean

    model = Function(forward, fc=nn.Linear(4, 4)).train()
    model.fc.mean = 0.0
    fast = diecast.compile(model, X, train=True)
    torch.testing.assert_close(fast(X), model(X))
    with pytest.raises(diecast.RunError, match="forward changes 'mean'"):
        getattr(fast.fc, "mean", 0)
    with pytest.raises(diecast.RunError, match=r"one mode reads 'self\.fc\.mean'"):
        fast.eval()(X)


def test_parameters_keep_their_order_and_attributes_and_can_be_reset(tmp_path):
    model = Function(lambda self, x: self.a(self.b(x)), b=nn.Linear(4, 4), a=nn.Linear(4, 4))
    model.a.bias = model.b.bias
    model.a.weight._no_weight_decay = True
    (fast := diecast.compile(model, X, train=True)).save(tmp_path)
    for module in fast, diecast.load(tmp_path):
        assert [*module.state_dict()] == [*model.state_dict()]
        assert [hasattr(x, "_no_weight_decay") for x in module.parameters()] == [False, False, True]
    for module in fast, model:
        torch.manual_seed(1)
        module.apply(lambda x: x.reset_parameters() if hasattr(x, "reset_parameters") else None)
    torch.testing.assert_close(fast(X), model(X))


def test_a_method_that_a_loop_looks_for_is_not_passed_over():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4).eval())
    fast = diecast.compile(model, X, train=True)
    (norm,) = (x for x in fast.modules() if hasattr(x, "reset_running_stats"))
    with pytest.raises(diecast.RunError, match="cannot reach a compiled graph"):
        norm.reset_running_stats()


@pytest.mark.parametrize("is_loaded", [False, True])
def test_no_attribute_seems_to_change(is_loaded, tmp_path):
    model = Function(lambda self, x: self.fc(x) * self.scales["kl"], fc=nn.Linear(4, 4))
    model.scales, model._step = {"kl": 1.0}, 0
    model.gain = model.fc.gain = torch.ones(())
    fast = diecast.compile(model, X, train=True)
    if is_loaded:
        fast.save(tmp_path)
        fast = diecast.load(tmp_path)
    for owner, name in (fast, "function"), (fast, "gain"), (fast, "_step"), (fast.fc, "gain"):
        with pytest.raises(diecast.RunError, match=f"'{name}' was fixed"):
            setattr(owner, name, 2)
        with pytest.raises(diecast.RunError, match=f"'{name}' was fixed"):
            owner.register_buffer(name, torch.zeros(()))
    fast.scales["kl"] = 2.0
    with pytest.raises(diecast.RunError, match=r"'scales' was fixed.* has changed since"):
        fast(X)
    fast.scales["kl"], fast.note = 1.0, "a new name"
    torch.testing.assert_close(fast(X), model(X))


def test_an_optimiser_of_the_originals_parameters_is_refused():
    model = nn.Linear(4, 4)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    fast = diecast.compile(model, X, train=True)
    with torch.enable_grad():
        fast(X).sum().backward()
        model(X).sum().backward()
    # The original may still train by itself.
    for each in optimiser, torch.optim.SGD(fast.parameters(), 0.1):
        each.step()
    torch.testing.assert_close(fast(X), model(X))
    optimiser.zero_grad()
    del model
    with pytest.raises(diecast.RunError, match="holds the original model's parameters"):
        optimiser.step()


def test_an_optimiser_of_two_modules_that_were_tied_is_refused():
    first, second, third = (nn.Linear(4, 4) for _ in range(3))
    second.weight = first.weight
    first, second, third = (diecast.compile(x, X, train=True) for x in (first, second, third))
    with torch.enable_grad():
        third(second(first(X))).sum().backward()
    torch.optim.SGD([*first.parameters(), *third.parameters()], 0.1).step()
    with pytest.raises(diecast.RunError, match="each have a copy of 'weight'"):
        torch.optim.SGD([*first.parameters(), *second.parameters()], 0.1).step()
