"""With train=True, the loops that people write give the gradients that PyTorch gives."""

import copy
import gc

import pytest
import torch

import diecast
from models import Function


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(5, 5) for _ in range(2))
        self.layers[1].weight = self.layers[0].weight
        self.gain = torch.nn.Parameter(torch.tensor(1.5))
        self.row = torch.nn.Parameter(torch.randn(1, 5))
        self.fixed = torch.nn.Parameter(torch.randn(5), requires_grad=False)

    def forward(self, x):
        y = self.layers[1](self.layers[0](x).tanh()) * self.gain + self.row + self.fixed
        return y.square().mean(), y


X = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
# Compute stays in fp32, so a stale gathered copy shows, and rounding is easy to reproduce.
GATHER_BF16 = {"version": 1, "rules": [{"kind": "weight", "gather": "bf16", "compute": "fp32"}]}


def build(policy=None, dtype=torch.float32):
    torch.manual_seed(0)
    model = Tied().to(dtype)
    return model, diecast.compile(model, X[0].to(dtype), policy=policy, train=True)


@pytest.fixture(autouse=True)
def _grad_mode(_repeatable_inference):
    with torch.enable_grad():
        yield


@pytest.fixture(scope="module")
def compiled():
    return build()


@pytest.fixture
def pair(compiled):
    model, fast = compiled
    fast.load_state_dict(model.state_dict(), strict=False)
    fast.zero_grad()
    return copy.deepcopy(model), fast


def grads(module):
    return {name: p.grad for name, p in module.named_parameters() if name != "fixed"}


def penalty(module):
    return module.layers[0].weight.square().sum()


def zero_data(module):
    for grad in grads(module).values():
        if grad is not None:
            grad.data.zero_()


CLEARINGS = {
    "none": lambda module: module.zero_grad(),
    "zeros": lambda module: module.zero_grad(set_to_none=False),
    "data": zero_data,
}


def plain(module):
    module(X[0])[0].backward()


def microbatches(module):
    for x in X:
        (module(x)[0] / len(X)).backward()


def summed(module):
    sum(weight * module(x)[0] for weight, x in zip((1, -2, 0.5), X, strict=True)).backward()


def penalised(module):
    (module(X[0])[0] / 2 + penalty(module)).backward()


def twice(module):
    loss = module(X[0])[0]
    (-loss).backward(retain_graph=True)
    (3 * loss).backward()


def cancelling(module):
    (-module(X[0])[0]).backward()
    (module(X[0])[0] / 4).backward()


@pytest.mark.parametrize("loop", [plain, microbatches, summed, penalised, twice, cancelling])
def test_backward_gives_pytorchs_gradients(pair, loop):
    model, fast = pair
    # The second time, there are gradients to add to.
    for _ in range(2):
        loop(model), loop(fast)
        torch.testing.assert_close(grads(fast), grads(model))


@pytest.mark.parametrize("clearing", CLEARINGS)
@pytest.mark.parametrize("meanwhile", [None, plain, lambda module: penalty(module).backward()])
def test_gradients_may_be_cleared_before_backward(pair, clearing, meanwhile):
    for _ in range(2):
        for module in pair:
            loss = module(X[1])[0]
            CLEARINGS[clearing](module)
            if meanwhile:
                meanwhile(module)
            (loss / 2).backward()
        torch.testing.assert_close(grads(pair[1]), grads(pair[0]))


def test_a_call_alone_computes_no_gradient(pair):
    """As for a validation batch, or one that is skipped since its loss is not finite."""
    for module in pair:
        plain(module)
        module(X[1] * torch.inf)
        module.eval()(X[2])
        with torch.no_grad():
            assert not module.train()(X[2])[0].requires_grad
        microbatches(module)
    torch.testing.assert_close(grads(pair[1]), grads(pair[0]))


def test_autograd_grad_leaves_no_deposit(pair):
    expected, actual = (torch.autograd.grad(m(X[0])[0], m.gain) for m in pair)
    torch.testing.assert_close(actual, expected)
    assert all(grad is None for grad in grads(pair[1]).values())


def test_inputs_and_outputs_may_change_before_backward(pair):
    model, fast = pair
    (model(X[0])[0] / 2).backward()
    loss, y = fast(x := X[0].clone())
    with torch.no_grad():
        x.zero_(), y.zero_()
    loss /= 2
    loss.backward()
    torch.testing.assert_close(grads(fast), grads(model))


def test_scaling_loses_nothing_in_bf16():
    _, fast = build(dtype=torch.bfloat16)
    x = X[0].bfloat16()
    fast(x)[0].backward()
    whole = {name: grad.clone() for name, grad in grads(fast).items()}
    fast.zero_grad()
    for _ in range(2):
        (fast(x)[0] / 256).backward()
    assert all(torch.equal(grad, whole[name] / 128) for name, grad in grads(fast).items())


def test_what_cannot_be_differentiated_is_refused(pair):
    _, fast = pair
    loss, y = fast(X[0])
    with pytest.raises(diecast.RunError, match="only that has gradients"):
        (loss + y.sum()).backward()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    with pytest.raises(diecast.RunError, match="no second derivatives"):
        torch.autograd.grad(fast(X[0])[0], fast.gain, create_graph=True)
    loss = fast(X[0])[0]
    fast.gain.data += 1
    fast(X[0])
    with pytest.raises(diecast.RunError, match="parameters have changed"):
        loss.backward()
    loss = fast(X[0])[0]
    with torch.no_grad():
        fast.gain += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_parameters_have_the_models_names_and_ties(pair):
    model, fast = pair
    expected = {name: value for name, value in model.state_dict().items() if name != "fixed"}
    torch.testing.assert_close(fast.state_dict(), expected, rtol=0, atol=0)
    torch.testing.assert_close(fast.full_state_dict(), expected, rtol=0, atol=0)
    assert fast.layers[0].weight is fast.layers[1].weight


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_a_stock_optimiser_trains_it(pair, options):
    for module in pair:
        optimiser = torch.optim.AdamW(module.parameters(), lr=0.05, **options)
        for x in X:
            module(x)[0].backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(pair[1](X[0]), pair[0](X[0]))


def test_every_kind_of_change_is_noticed():
    with pytest.warns(diecast.DiecastWarning, match="narrow-gather"):
        model, fast = build(GATHER_BF16)

    def replace(module):
        module.layers[0].weight = module.layers[1].weight = torch.nn.Parameter(torch.eye(5))

    for change in (
        lambda module: module.layers[0].weight.data.mul_(2),
        lambda module: module.layers[0].weight.detach().numpy().__setitem__((4, 4), 3),
        lambda module: setattr(module.layers[0].weight, "data", module.layers[0].weight.data.T),
        replace,
        lambda module: module.layers[0].weight.data.add_(1),
    ):
        change(model), change(fast)
        rounded = copy.deepcopy(model)
        rounded.layers[0].weight.data = rounded.layers[0].weight.data.bfloat16().float()
        fast.zero_grad(), rounded.zero_grad()
        plain(fast), plain(rounded)
        torch.testing.assert_close(grads(fast), grads(rounded))
    with pytest.raises(diecast.RunError, match=r"from torch.float32 to torch.float16"):
        fast.half()
    fast.layers[0].weight.data = fast.layers[0].weight.data.half()
    with pytest.raises(diecast.RunError, match=r"to stay torch.float32 .* found torch.float16"):
        fast(X[0])


def test_parameters_outlive_the_module():
    model, fast = build()
    state = fast.state_dict()
    del fast
    gc.collect()
    assert torch.equal(state["row"], model.row)


def test_a_list_of_modules_can_be_iterated(pair):
    fast = pair[1]
    assert list(fast.layers) == [fast.layers[0], fast.layers[1]]


def test_a_loss_with_axes_of_one_can_be_scaled():
    model = Function(lambda self, x: self.fc(x).sum().reshape(1, 1), fc=torch.nn.Linear(5, 3))
    fast = diecast.compile(model, X[0], train=True)
    for module in (model, fast):
        (module(X[0]) / 4).backward()
    torch.testing.assert_close(grads(fast), grads(model))


def test_a_peft_model_trains_as_it_is():
    import peft
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=1,
        hidden_size=16,
        intermediate_size=16,
        num_attention_heads=2,
        vocab_size=32,
    )
    adapter = peft.LoraConfig(r=2, task_type="CAUSAL_LM", init_lora_weights=False)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)
    ids = torch.randint(32, (2, 5))
    fast = diecast.compile(model, (), {"input_ids": ids, "labels": ids}, train=True)
    for module in (model, fast):
        module(input_ids=ids, labels=ids).loss.backward()
    trained = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert len(trained) == 4
    torch.testing.assert_close(grads(fast), trained)
