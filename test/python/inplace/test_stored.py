"""Ops, writes and gradients on a Stored tensor, against PyTorch on the same rounded values."""

import copy
import ctypes
import io
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from decided import FP8, decide, narrow, pair, rounded
from diecast import RunError
from diecast.inplace import ops
from diecast.inplace.decisions import Use
from diecast.inplace.held import Held
from diecast.inplace.stored import Stored, install

BF16, FP32 = torch.bfloat16, torch.float32
CLOSE = {"atol": 1e-4, "rtol": 1e-4}
NUMBERS = torch.tensor([2, 0, -1, 1, 1])
ENDS = torch.tensor([2, 2, 5], dtype=torch.int32)

# The weight's shape, the input's, and the product.
FUSED = {
    "linear": ((8, 32), (2, 3, 32), lambda x, w: F.linear(x, w, x[0, 0, :8])),
    "by name": ((8, 32), (32,), lambda x, w: F.linear(input=x, weight=w)),
    "T": ((8, 32), (2, 3, 32), lambda x, w: x @ w.T),
    "t": ((8, 32), (3, 32), lambda x, w: torch.mm(x, w.t())),
    "addmm": ((32, 8), (3, 32), lambda x, w: torch.addmm(x[0, :8], x, w)),
    "left": ((8, 32), (2, 32, 3), lambda x, w: w @ x),
    "vector": ((8, 32), (32,), lambda x, w: w.mv(x)),
    "rows": ((8, 32), (3, 32), lambda x, w: F.linear(x, w.chunk(2)[1])),
    "pick": ((3, 8, 32), (3, 32), lambda x, w: F.linear(x, w[torch.tensor(1)])),
    "pick, transposed": ((3, 8, 32), (3, 32), lambda x, w: x @ w[2].T),
    "stack": ((3, 8, 32), (3, 2, 32), lambda x, w: torch.bmm(x, w.mT)),
    "stack, left": ((3, 8, 32), (3, 32, 2), lambda x, w: torch.bmm(w, x)),
    "picks": ((3, 8, 32), (5, 32, 1), lambda x, w: torch.bmm(w[NUMBERS], x)),
    "picks, right": ((3, 32, 8), (5, 1, 32), lambda x, w: torch.bmm(x, w[NUMBERS])),
    "grouped": ((3, 8, 32), (5, 32), lambda x, w: F.grouped_mm(x, w.mT, offs=ENDS)),
    "embedding": ((8, 32), (32,), lambda x, w: F.embedding(NUMBERS.abs(), w, 1) * x),
}
DECODED = {
    "columns": ((8, 32), (3, 16), lambda x, w: F.linear(x, w[:, 16:])),
    "every other row": ((8, 32), (3, 32), lambda x, w: F.linear(x, w[1::2])),
    "reshaped": ((8, 32), (3, 16), lambda x, w: F.linear(x, w.view(16, 16))),
    "scaled addmm": ((32, 8), (3, 32), lambda x, w: torch.addmm(x[0, :8], x, w, alpha=2)),
    "einsum": ((8, 32), (3, 32), lambda x, w: torch.einsum("ik,nk->in", x, w)),
    "convolution": ((4, 2, 3, 3), (1, 2, 5, 5), lambda x, w: F.conv2d(x, w, x[0, 0, 0, :4])),
    "picks in einsum": ((3, 8, 32), (5, 32), lambda x, w: torch.einsum("ik,ink", x, w[NUMBERS])),
}


def channels_of(shape):
    return (0, 1) if len(shape) == 3 else (0,)


def gradients(function, *tensors):
    with torch.enable_grad():
        result = function(*tensors)
        dy = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result.dtype)
        return result, torch.autograd.grad(result, [t for t in tensors if t.requires_grad], dy)


@pytest.mark.parametrize("name", FUSED | DECODED)
@pytest.mark.parametrize("trains", [False, True])
def test_products_and_gradients(name, trains, monkeypatch):
    shape, x_shape, function = (FUSED | DECODED)[name]
    values, x = torch.randn(shape), torch.randn(x_shape, requires_grad=True)
    decision = decide("fp32" if trains else FP8, gather=FP8, channels=channels_of(shape))
    weight = Stored.encode(values, decision).requires_grad_(trains)
    plain = rounded(values, channels_of(shape)).requires_grad_(trains)
    if name in FUSED:
        monkeypatch.delattr(ops, "decode")
    result, found = gradients(function, x, weight)
    assert {type(each) for each in (result, *found)} == {torch.Tensor}
    assert_close((result, found), gradients(function, x, plain), **CLOSE)
    with torch.inference_mode():
        assert_close(function(x, weight), result)


@pytest.mark.parametrize("storage", ["fp8_e4m3", "fp8_e4m3:tensor", "fp8_e4m3:block", "mxfp8"])
def test_views_across_groups_of_scales(storage):
    weight = Stored.encode(torch.randn(2, 160, 64), decide(storage, channels=(0, 1)))
    matrix = Stored.encode(torch.randn(300, 64) * torch.arange(300)[:, None] / 300, decide(storage))
    x = torch.randn(3, 64)
    views = [(weight, 1), (weight, (1, slice(100, 140)))]
    views += [(matrix, slice(a, b)) for a, b in [(0, 64), (100, 140), (128, 300), (130, 140)]]
    for tensor, index in views:
        plain = tensor.decode()[index]
        assert torch.equal(tensor[index], plain)
        assert_close(F.linear(x, tensor[index]), F.linear(x, plain), **CLOSE)
    expected = matrix.decode()
    matrix[130:140] = matrix[200:210]
    expected[130:140] = expected[200:210]
    assert_close(matrix.decode(), expected, rtol=0.07, atol=0.01)


def test_dtypes_of_results():
    x = torch.randn(3, 32)
    weight, plain = pair(8, 32, compute=BF16)
    expected = (x.bfloat16().float() @ plain.T).bfloat16().float()
    assert_close(F.linear(x, weight), expected)
    with torch.autocast("cpu"):
        assert_close(F.linear(x, weight), expected.bfloat16())
    weight, plain = pair(8, 32, dtype=BF16, compute=FP32)
    assert weight.dtype is F.embedding(NUMBERS.abs(), weight).dtype is BF16
    assert_close(F.linear(x.bfloat16(), weight), x.bfloat16().float() @ plain.T)
    assert_close(weight.float(), plain)
    weight, plain = pair(4, 2, 3, 3, compute=BF16)
    x = torch.randn(1, 2, 5, 5)
    assert_close(F.conv2d(x, weight), F.conv2d(x.bfloat16(), plain.bfloat16()).float())


@pytest.mark.parametrize("follows", [False, True])
def test_autocast_decides_what_the_policy_left(follows):
    x = torch.randn(3, 32)
    weight, plain = pair(8, 32, product=Use(FP32, FP32, follows))
    expected = (x.bfloat16().float() @ plain.T).bfloat16() if follows else x @ plain.T
    with torch.autocast("cpu"):
        assert_close(F.linear(x, weight), expected)


def test_norms_read_the_gathered_value_and_optimisers_the_master():
    x, values = torch.randn(3, 32), torch.randn(32)
    scale = Stored.encode(values, decide("fp32", gather="bf16"))
    seen = values.bfloat16().float()
    assert torch.equal(F.layer_norm(x, (32,), scale, scale), F.layer_norm(x, (32,), seen, seen))
    assert torch.equal(x * scale, x * seen)
    assert torch.equal(x.clone().add_(scale), x + seen)
    assert torch.equal(scale * values, values * values)
    wide = Stored.encode(values.bfloat16(), decide("fp32", dtype=BF16, other=Use(FP32, FP32)))
    wide.copy_(values)
    assert torch.equal(wide * x.bfloat16(), (values * x.bfloat16().float()).bfloat16())


@pytest.mark.parametrize(
    "read",
    [
        lambda w: w * 2 + w,
        lambda w: torch.cat([w.T, w.T]).sum(0),
        lambda w: w.T.reshape(-1)[5:50:3].exp(),
        lambda w: w[NUMBERS].double(),
        lambda w: w.clone().mul_(1.03).add_(0.01),
        lambda w: w.new_zeros(4, 32).add_(torch.linspace(0, 1, 32)),
        lambda w: torch.zeros_like(w),
        lambda w: torch.tensor(w.numpy().copy()),
        lambda w: torch.tensor(w[3].tolist()) + w[1, 2].item(),
        lambda w: torch.empty(8, 32).copy_(w),
        lambda w: w[4:4] + 1,
    ],
)
def test_other_ops_see_decoded_values(read):
    weight, plain = pair(8, 32)
    assert type(read(weight)) is torch.Tensor
    assert torch.equal(read(weight), read(plain))
    with torch.inference_mode():
        assert torch.equal(read(weight), read(plain))


def merge(w, x):
    w.data += x


@pytest.mark.parametrize("storage", [FP8, "bf16", "fp32"])
@pytest.mark.parametrize(
    "write",
    [
        merge,
        lambda w, x: w.copy_(x.double()),
        lambda w, x: w.copy_(x[0]),
        lambda w, x: setattr(w, "data", x),
        lambda w, x: nn.init.normal_(w, generator=torch.Generator().manual_seed(1)),
        lambda w, x: w.data[3].zero_(),
        lambda w, x: w.T[4:9].mul_(x.T[4:9]),
        lambda w, x: w.view(-1)[40:50].fill_(3),
        lambda w, x: w.__setitem__(torch.tensor([1, 5]), x[:2]),
        lambda w, x: torch.add(w, x, out=w),
        lambda w, x: torch.mm(x[:, :8], x, out=w),
        lambda w, x: torch._foreach_add_([w[:2], w[4:]], [x[:2], x[4:]]),
    ],
)
def test_writes_are_encoded(write, storage):
    round_ = {FP8: rounded, "bf16": lambda t: t.bfloat16().float(), "fp32": torch.clone}[storage]
    values, x = torch.randn(8, 32), torch.randn(8, 32)
    weight = nn.Parameter(Stored.encode(values, decide(storage, gather=FP8)))
    F.linear(x, weight)
    plain = round_(values)
    write(weight, x)
    write(plain, x)
    assert type(weight) is Stored
    assert_close(weight.decode(), round_(plain))
    assert_close(F.linear(x, weight), F.linear(x, rounded(round_(plain))), **CLOSE)


def test_data_is_rebound():
    weight, plain = pair(8, 32)
    old = weight.data
    weight.data = torch.ones(10, 32)
    assert torch.equal(F.linear(torch.ones(32), weight).round(), torch.full((10,), 32.0))
    weight.data = old
    assert torch.equal(weight, plain)


def test_statistics_of_a_batch_norm_are_written():
    norm, plain, x = nn.BatchNorm1d(4), nn.BatchNorm1d(4), torch.randn(5, 4)
    install(norm, {norm.running_mean: decide("bf16")})
    assert_close(norm(x), plain(x))
    assert torch.equal(norm.running_mean, plain.running_mean.bfloat16().float())


def lend(weight):
    plain = torch.ones(8, 32)
    plain.data = weight.data
    return plain.sum()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda w: w.t_(), "needs plain memory"),
        (lambda w: w.set_(torch.ones(8, 32)), "needs plain memory"),
        (lambda w: w.view(torch.int32), "no memory in torch.float32"),
        (lambda w: w.numpy().fill(0), "read-only"),
        (lambda w: torch.from_dlpack(w), "needs plain memory"),
        (lambda w: setattr(w, "data", w.half()), "convert the model before"),
        (lend, r"call decode\(\)"),
    ],
)
def test_what_cannot_work_is_an_error(misuse, message):
    with pytest.raises((RunError, ValueError, RuntimeError), match=message):
        misuse(pair(8, 32)[0])


def test_stale_values_are_errors():
    stack, _ = pair(3, 8, 32, channels=(0, 1))
    picked = stack[NUMBERS]
    with torch.enable_grad():
        y = F.linear(torch.ones(32, requires_grad=True), stack[0]).sum()
    stack.data.zero_()
    with pytest.raises(RunError, match="since matrices were picked"):
        picked + 1
    with pytest.raises(RunError, match="since the forward pass"):
        y.backward()


@pytest.mark.parametrize("reduce", [FP32, BF16])
def test_gradients_are_rounded_once(reduce):
    values, x, dy = torch.randn(8, 32), torch.randn(5, 32, requires_grad=True), torch.randn(5, 8)
    decision = decide("fp32", gather="bf16", compute=BF16, reduce=reduce)
    weight = nn.Parameter(Stored.encode(values, decision))
    with torch.enable_grad():
        F.linear(x, weight).backward(dy)
    w, x16, dy = (each.bfloat16().float() for each in (values, x, dy))
    assert_close(weight.grad, (dy.T @ x16).to(reduce).float())
    assert_close(x.grad, (dy @ w).bfloat16().float())


def test_a_frozen_weight_saves_nothing():
    saved = []
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(saved.append, None.__eq__):
        assert F.linear(torch.ones(32, requires_grad=True), pair(8, 32)[0]).requires_grad
    assert not saved


@pytest.mark.parametrize("dtype", [FP32, BF16])
@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_optimisers_update_the_master(options, dtype, monkeypatch):
    master = nn.Parameter(torch.randn(8, 32).to(dtype).float())
    weight = nn.Parameter(Stored.encode(master.to(dtype), decide("fp32", gather=FP8, dtype=dtype)))
    optimisers = [torch.optim.AdamW([each], 1e-3, **options) for each in (weight, master)]
    for _ in range(2):
        F.embedding(NUMBERS.abs(), weight)
        weight.grad = torch.randn(8, 32).to(dtype)
        master.grad = weight.grad.float()
        for optimiser in optimisers:
            optimiser.step()
    # In bf16 the optimiser's state is rounded. A step is 1e-3.
    assert_close(weight.planes[0], master.data, rtol=0, atol=1e-7 if dtype is FP32 else 5e-5)
    expected = rounded(weight.planes[0]).to(dtype)
    assert_close(F.embedding(torch.arange(8), weight), expected)
    monkeypatch.delattr(ops, "encode")
    assert_close(F.embedding(torch.arange(8), weight), expected)


def test_a_bias_follows_its_writes():
    x, (weight, plain) = torch.randn(32), pair(8, 32)
    bias = Stored.encode(torch.zeros(8), decide("fp8_e4m3"))
    with torch.inference_mode():
        assert_close(F.linear(x, weight, bias), plain @ x)
    with torch.enable_grad():
        assert (torch.ones(2, 8, requires_grad=True) * bias).requires_grad
    bias.data[2:].fill_(3)
    assert_close(F.linear(x, weight[2:], bias[2:]), plain[2:] @ x + 3)


@pytest.mark.parametrize("gather", ["bf16", FP8])
def test_what_a_cuda_graph_would_capture(gather, monkeypatch):
    """With no GPU, this only pretends to capture. The encoder is what would wait for the device."""
    values, x = torch.randn(8, 32), torch.randn(32)
    weight = Stored.encode(values, decide("fp32", gather=gather))
    expected = F.linear(x, weight)
    with monkeypatch.context() as patch:
        patch.setattr(Held, "_is_capturing", lambda _: True)
        patch.delattr(ops, "encode")
        assert torch.equal(F.linear(x, weight), expected)
        planes, encoding = weight.held.gathered()
    if gather == FP8:
        weight.mul_(2)
        assert torch.equal(ops.decode(planes, encoding, FP32), rounded(values * 2))


def reloaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(
    "remake",
    [
        lambda model: model,
        lambda model: model.to("cpu", FP32),
        copy.deepcopy,
        lambda model: reloaded(model, weights_only=False),
    ],
)
def test_quantised_parameters_cannot_train(remake):
    model, x = nn.Linear(32, 8), torch.randn(3, 32, requires_grad=True)
    reference = narrow(model)
    model = remake(model)
    assert type(model.weight) is Stored
    assert isinstance(model.weight, nn.Parameter)
    with torch.enable_grad():
        assert_close(torch.autograd.grad(model(x).sum(), x)[0][0], reference.weight.sum(0))
        for loss in (model(x), model.weight.T * 2):
            with pytest.raises(RunError, match=r"'weight'.*frozen: true.*requires_grad_.*gather"):
                loss.sum().backward()
        model.weight.requires_grad_(False)
        model.zero_grad()
        model(x).sum().backward()
    assert_close(model.bias.grad, torch.full((8,), 3.0))


def test_install_keeps_ties_and_frees_memory():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4)))
    model[1].weight = model[0].weight
    model[2].weight.data = model[0].weight.data
    model[0].weight.note = "kept"
    memory = weakref.ref(model[0].weight.untyped_storage())
    view = model[3].weight.T
    decisions = {layer.weight: decide(frozen=True) for layer in model}
    install(model, decisions)
    assert memory() is None
    assert model[0].weight is model[1].weight
    assert model[0].weight.note == "kept"
    assert not model[0].weight.requires_grad
    assert torch.equal(model[3].weight, rounded(view.T))
    for each in (model, copy.deepcopy(model)):
        assert each[2].weight.any()
        each[0].weight.zero_()
        assert not each[2].weight.any()
        model[0].weight.fill_(1)


@pytest.mark.parametrize("assign", [False, True])
def test_state_dicts(assign):
    model, other = nn.Linear(32, 8), nn.Linear(32, 8)
    reference = narrow(model)
    saved = reloaded(model.state_dict())
    assert type(saved["weight"]) is torch.Tensor
    assert_close(saved, reference.state_dict(), rtol=0, atol=0)
    model.load_state_dict(other.state_dict(), assign=assign)
    assert type(model.weight) is Stored
    assert torch.equal(model.weight, rounded(other.weight))
    model.state_dict()["weight"].zero_()
    assert not model.weight.any()


def test_addresses_lead_to_values():
    weight, plain = pair(8, 32)
    address = weight.data[2].data_ptr()
    assert address == weight.data_ptr() + 2 * 32 * 4
    row = torch.frombuffer((ctypes.c_float * 32).from_address(address), dtype=FP32)
    assert torch.equal(row, plain[2])
    weight.zero_()
    assert weight[2].data_ptr() == address
    assert not row.any()


def test_install_keeps_hooks_and_optimisers():
    model, calls = nn.Linear(32, 8, bias=False), []
    optimiser, expected = torch.optim.SGD(model.parameters(), 1), rounded(model.weight) - 2
    model.weight.register_hook(lambda gradient: gradient * 2)
    model.weight.register_post_accumulate_grad_hook(calls.append)
    for storage in (FP8, "fp32"):
        install(model, {model.weight: decide(storage)})
    with torch.enable_grad():
        model(torch.ones(32)).sum().backward()
    optimiser.step()
    assert len(calls) == 1
    assert_close(model.weight.decode(), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
def test_other_derivatives():
    (weight, plain), x = pair(8, 32), torch.randn(32, requires_grad=True)

    def curvature(w):
        with torch.enable_grad():
            (first,) = torch.autograd.grad(F.linear(x, w).sin().sum(), x, create_graph=True)
            return torch.autograd.grad(first.sum(), x)

    assert_close(curvature(weight), curvature(plain), **CLOSE)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        F.linear(forward_ad.make_dual(x.detach(), torch.ones(32)), weight)


def test_a_broadcast_is_encoded():
    weight, plain = pair(8, 32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.broadcast(weight.view(-1), 0)
        with pytest.raises(RunError, match="cannot write to 'w'"):
            dist.all_reduce(weight)
    finally:
        dist.destroy_process_group()
    assert_close(weight.decode(), plain)


def test_devices():
    model = nn.Linear(32, 8)
    reference = narrow(model)
    assert model.to("meta").weight.planes[1].is_meta
    assert model(torch.ones(3, 32, device="meta")).shape == (3, 8)
    with pytest.raises(RunError, match="convert the model before"):
        model.half()
    model.to_empty(device="cpu").load_state_dict(reference.state_dict())
    assert model.weight.planes[0].dtype is torch.float8_e4m3fn
    assert_close(model(torch.ones(32)), reference(torch.ones(32)))
    with pytest.raises(RunError, match="convert the model before"):
        model.half()


def test_sparse_and_misaligned_inputs():
    reference = narrow(model := nn.Linear(32, 8))
    misaligned = torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).view(2, 32)
    x = torch.eye(2, 32)
    misaligned.numpy()[:] = x.numpy()
    for each in x.to_sparse(), misaligned:
        assert_close(model(each), reference(x))
