"""Exported ops and layers, compiled without a policy, against eager PyTorch."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from driver import Model
from models import Function, randomized
from reference import relative_error


def assigned(x, y):
    z = x.clone()
    z[:, :, 1:5:2] = y[:, :, :2]
    z[:, 0] += 1
    z[z > 1] = 0.5
    z[..., -1] = 3
    return z.mul_(2)


def put(x, index, value):
    z = x.clone()
    z[index] = value
    return z


def heads(x, count=2):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def ids(x, limit):
    return (x * 100).long().abs() % limit


def without_first_row(x):
    return (torch.arange(x.shape[1])[:, None] > 0) & (x[:, None, None, :, 0] > -1)


attend = F.scaled_dot_product_attention

# Each takes two tensors of [batch, length, 8].
FUNCTIONS = {
    "arithmetic": lambda x, y: (x + y, x - 2, 3 - x, x * y, x / (y.abs() + 1), -x, 2 / (x * x + 1)),
    "scaled-sums": lambda x, y: (x.add(y, alpha=3), x.sub(y, alpha=0.5), x.lerp(y, 0.25)),
    "broadcasts": lambda x, y: (x + y[0], x * y[:, :1], x[..., None] - y[:, :, None], x + y.sum()),
    "powers": lambda x, y: (x**2, x**3, x.abs() ** 0.5, (x.abs() + 1) ** y, 2**x, x.square()),
    "exponentials": lambda x, y: (x.exp(), x.expm1(), x.abs().log1p(), (x.abs() + 1).log()),
    "logarithms": lambda x, y: ((x * x + 2).log2(), (x * x + 2).log10(), (x * x + 1).rsqrt()),
    "trigonometry": lambda x, y: (x.sin(), (x * 40).cos(), (x / 4).tan(), x.atan(), x.erf()),
    "rounding": lambda x, y: (x.floor(), x.ceil(), x.trunc(), (x * 4).round(), x.sign()),
    "remainders": lambda x, y: (x % 0.75, x.fmod(0.75), x // 0.5, x.div(2, rounding_mode="trunc")),
    "integers": lambda x, y: ((n := (x * 9).long()) // 4, n % -4, n.abs(), n / 2, n**2, n * 3 - 1),
    "extrema": lambda x, y: (x.maximum(y), x.minimum(y), x.clamp(-0.5, 1), x.clamp(max=y)),
    "comparisons": lambda x, y: (x < y, x >= 0, x.long() == y.long(), x.long() != 0, x.int() > 0.5),
    "logic": lambda x, y: ((p := x > 0) & (y > 0), p | (y > 0), p ^ (y > 0), ~p, p.logical_and(y)),
    "selection": lambda x, y: (torch.where(x > 0, x, y), x.masked_fill(y[:1] > 0, -2.0)),
    "non-finite": lambda x, y: (x.log().isnan(), (1 / x.floor()).isinf(), x.log().relu().isnan()),
    "casts": lambda x, y: (x.bfloat16(), x.half().bfloat16(), x.int(), x.bool(), (x > 0).float()),
    "doubles": lambda x, y: ((x.double() / 3).sum(-1), (x.double() * y).float()),
    "activations": lambda x, y: (x.relu(), x.tanh(), x.sigmoid(), F.silu(x), F.gelu(x), F.glu(x)),
    "leaky": lambda x, y: (F.gelu(x, approximate="tanh"), F.leaky_relu(x), F.elu(x), F.selu(x)),
    "gates": lambda x, y: (F.softplus(x), F.mish(x), F.hardswish(x), F.relu6(x), F.logsigmoid(x)),
    "sums": lambda x, y: (x.sum(), x.sum(1), x.sum((0, 2), keepdim=True), (x > 0).sum(-1)),
    "moments": lambda x, y: (x.mean(), x.mean(1), x.var(-1), x.std((1, 2), correction=0)),
    "norms": lambda x, y: (x.norm(dim=-1), F.normalize(x, dim=1), x.logsumexp(1), x.prod(-1)),
    "other-norms": lambda x, y: [x.norm(order, dim=1) for order in (0, 1, 3, math.inf)],
    "peaks": lambda x, y: (x.max(), x.amin(1), x.max(-1), x.min(1, keepdim=True), x.argmax()),
    "tied-peaks": lambda x, y: (x.long().argmax(-1), x.long().argmin(1)),
    "any-all": lambda x, y: ((x > 1).any(-1), (x > -1).all(1), (x > 9).any(), (x < 9).all()),
    "scans": lambda x, y: (x.cumsum(1), (x > 0).cumsum(-1), x.diff(dim=-1)),
    "softmax": lambda x, y: (x.softmax(-1), (x * 50).softmax(1), x.log_softmax(-1)),
    "reshapes": lambda x, y: (x.flatten(), x.reshape(-1, 4), heads(x), heads(x).flatten(1)),
    "unit-axes": lambda x, y: (x[:, None], x[:, :1].squeeze(1), x[None].sum(0), x[:1, :1, :1] + y),
    "transposes": lambda x, y: (x.permute(2, 0, 1), x[0].T, x.mT.reshape(-1), x.movedim(0, -1)),
    "repeats": lambda x, y: (x[:, :1].expand_as(y), x.repeat(2, 1, 3), x.repeat_interleave(2, -1)),
    "sum-of-repeats": lambda x, y: (x[:, :1].expand_as(y).sum(1), torch.ones_like(x).mean(-1)),
    "slices": lambda x, y: (x[..., 1:7:2], x[:, -1], x[:, 1:], x[:, ::2], x[..., -3:], x[0, 0, 0]),
    "splits": lambda x, y: (x.split(3, -1), x.split([1, 7], 2), x.chunk(2, -1), x[0, 0].unbind()),
    "joins": lambda x, y: (torch.cat([x, y], 1), torch.cat([x, y.int()], -1), torch.stack([x, y])),
    "padding": lambda x, y: (F.pad(x, (1, 2, 3, 0), value=7.0), F.pad(x, (-1, 2))),
    "edge-padding": lambda x, y: (F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 2), "replicate")),
    "reordering": lambda x, y: (x.flip(1, 2), x.roll(3, -1), (x @ y.mT).tril(), x.triu(1)),
    "indexing": lambda x, y: (x[:, ids(y[0, 0], x.shape[1])], x[..., [0, -1, 3]]),
    "split-indexing": lambda x, y: x[ids(y[0, 0], x.shape[0]), :, ids(x[0, 0], 8)],
    "gathers": lambda x, y: (x.gather(2, ids(y, 8)), x.index_select(-1, ids(y[0, 0], 8))),
    "one-hot": lambda x, y: F.one_hot(ids(x, 5), 5),
    "assignment": assigned,
    "top-k": lambda x, y: (x.topk(3), y.topk(1, largest=False), x.mT.topk(2, dim=1)),
    "sorts": lambda x, y: (x.sort(1), x.argsort(descending=True), x.long().sort(stable=True)),
    "sorted-nans": lambda x, y: [
        x.log().sort(stable=True, descending=down).indices for down in (False, True)
    ],
    "scatters": lambda x, y: (
        x.scatter(2, y.topk(3).indices, y),
        x.scatter(-1, ids(y[:1, :, :2], 8), 2.0),
        x.scatter_add(1, ids(y, x.shape[1]), y),
    ),
    "indexed-updates": lambda x, y: (
        x.index_add(2, ids(y[0, 0], 8), y, alpha=2),
        x.index_copy(2, y[0, 0].argsort()[:3], y[..., :3]),
        x.index_fill(1, ids(y[0, 0], x.shape[1]), 5.0),
    ),
    "indexed-assignment": lambda x, y: (
        put(x, (..., [0, -1, 3]), y[:1, :, :3]),
        put(x, (ids(y[0, 0], x.shape[0]), slice(None), y[0, 0].argsort()), y[0].T),
        x.index_put((ids(y[0], x.shape[0]), ids(x[0, 0], x.shape[1])), y[0, 0], accumulate=True),
    ),
    "ranges": lambda x, y: (torch.arange(x.shape[1]), torch.arange(1, 3, 0.25), torch.eye(3)),
    "fills": lambda x, y: (x.new_zeros(2, 3), torch.full_like(x, 2.5), x.new_full([2], y.size(1))),
    "literals": lambda x, y: (x[..., :3] * torch.tensor([1.0, 1e-8, -2.5]), x + torch.tensor(2)),
    "sizes-as-numbers": lambda x, y: (x / x.shape[1], x * (1 / x.shape[1]), x * x.shape[0] ** 0.5),
    "products": lambda x, y: (x @ y.mT, x @ y[0].T, x[0] @ y.mT, x @ y[0, 0], x[0, 0] @ y[0, 0]),
    "fused-products": lambda x, y: torch.baddbmm(x[..., :1], x, y.mT, beta=2, alpha=0.5),
    "einsum": lambda x, y: (torch.einsum("bld,bmd->blm", x, y), torch.outer(x[0, 0], y[0, 0])),
    "attention": lambda x, y: (attend(x, y, y), attend(x, y, x, is_causal=True, scale=0.3)),
    "masked-attention": lambda x, y: (
        attend(heads(x), heads(y), heads(y), without_first_row(x)),
        attend(x, y, y, x @ x.mT),
    ),
    "grouped-attention": lambda x, y: attend(
        heads(x, 4), heads(y[..., :4]), heads(y[..., 4:]), enable_gqa=True
    ),
    "inputs-returned": lambda x, y: (x, y, x),
}
NARROW = ["arithmetic", "activations", "moments", "softmax", "products", "attention"]


def batch_norm():
    layer = nn.BatchNorm2d(4)
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def with_in_place_ops():
    """An in-place op sends the whole graph through PyTorch's decompositions."""
    norms = batch_norm(), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm(5)
    first = nn.Conv2d(4, 4, 3), nn.ReLU(inplace=True), nn.Dropout(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *norms, nn.AdaptiveAvgPool2d((3, 1)), nn.Flatten())


SEQUENCES, IMAGES = (5, 8), (4, 9, 12)
# A layer, and the shape of its input after the batch.
LAYERS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(8, 33), nn.GELU(), nn.Linear(33, 3)), SEQUENCES),
    "dropout": (lambda: nn.Sequential(nn.Dropout(), nn.Linear(8, 1, bias=False)), SEQUENCES),
    "layer-norm": (lambda: nn.LayerNorm(SEQUENCES), SEQUENCES),
    "rms-norm": (lambda: nn.RMSNorm(8), SEQUENCES),
    "prelu": (lambda: nn.PReLU(4), IMAGES),
    "group-norm": (lambda: nn.GroupNorm(2, 4), IMAGES),
    "batch-norm": (batch_norm, IMAGES),
    "instance-norm": (lambda: nn.InstanceNorm2d(4, affine=True), IMAGES),
    "in-place-ops": (with_in_place_ops, IMAGES),
    "conv1d": (lambda: nn.Conv1d(5, 3, 3, padding="same", dilation=2), SEQUENCES),
    "conv2d": (lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0)), IMAGES),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, stride=(1, 2, 2), bias=False), (2, 3, 4, 5)),
    "grouped-conv": (lambda: nn.Conv2d(4, 6, 3, groups=2), IMAGES),
    "depthwise-conv": (lambda: nn.Conv1d(5, 5, 4, padding=3, groups=5), SEQUENCES),
    "transposed-conv": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), groups=2), IMAGES),
    "max-pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "average-pool": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "unpadded-average": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGES),
    "adaptive-pool": (lambda: nn.AdaptiveAvgPool2d((1, 4)), IMAGES),
    "upsample": (lambda: nn.Upsample(scale_factor=2), IMAGES),
    "bilinear-upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGES),
    "pixel-shuffle": (lambda: nn.PixelShuffle(2), IMAGES),
    "encoder-layer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), SEQUENCES),
    "pre-norm-layer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, norm_first=True), SEQUENCES),
    "embedding": (lambda: Function(lambda m, x: m.e(ids(x, 7)), e=nn.Embedding(7, 3)), SEQUENCES),
    "weight-on-the-left": (lambda: Function(lambda m, x: m.w @ x, w=torch.randn(3, 5)), SEQUENCES),
    "stack-of-weights": (
        lambda: Function(lambda m, x: x[:, None] @ m.w, w=torch.randn(3, 8, 2)),
        SEQUENCES,
    ),
    "scalar-parameter": (lambda: Function(lambda m, x: x * m.w, w=torch.tensor(1.5)), SEQUENCES),
}


def check(model, module, inputs):
    expected = tree_leaves(module(**inputs))
    for actual, wanted in zip(model.run(inputs), expected, strict=True):
        assert actual.dtype == wanted.dtype
        if next(iter(inputs.values())).dtype == torch.float32:
            torch.testing.assert_close(actual, wanted, rtol=2e-5, atol=1e-5)
        else:
            assert relative_error(actual, wanted) < 2 * torch.finfo(wanted.dtype).eps


def check_function(name, dtype, folder):
    def inputs(batch, length):
        return {key: torch.randn(batch, length, 8).to(dtype) for key in "xy"}

    module = Function(lambda _, x, y: FUNCTIONS[name](x, y))
    axes = {0: "batch", 1: "length"}
    model = Model.export(module, inputs(3, 6), folder, {"x": axes, "y": axes}).compile()
    for batch, length in [(2, 19), (1, 1)]:
        check(model, module, inputs(batch, length))


def check_layer(name, dtype, folder):
    make, shape = LAYERS[name]
    module = randomized(Function(lambda m, x: m.layer(x), layer=make())).to(dtype)
    example = {"x": torch.randn(3, *shape).to(dtype)}
    model = Model.export(module, example, folder, {"x": {0: "batch"}}).compile()
    for batch in (4, 1):
        check(model, module, {"x": torch.randn(batch, *shape).to(dtype)})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, tmp_path):
    check_function(name, torch.float32, tmp_path / "out")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("name", NARROW)
def test_narrow_function(name, dtype, tmp_path):
    check_function(name, dtype, tmp_path / "out")


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, tmp_path):
    check_layer(name, torch.float32, tmp_path / "out")


@pytest.mark.parametrize("name", ["mlp", "layer-norm", "conv2d", "encoder-layer", "embedding"])
def test_bf16_layer(name, tmp_path):
    check_layer(name, torch.bfloat16, tmp_path / "out")


def test_convolution_over_a_dynamic_image(tmp_path):
    layers = nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1))
    module = Function(lambda m, x: m.layers(x), layers=layers)
    dynamic = {"x": {2: "height", 3: "width"}}
    model = Model.export(module, {"x": torch.randn(1, 2, 12, 16)}, tmp_path / "out", dynamic)
    check(model, module, {"x": torch.randn(1, 2, 21, 10)})


def test_scatter_out_of_range_is_an_error(tmp_path):
    inputs = {"x": torch.zeros(3), "y": torch.tensor([3])}
    model = Model.export(Function(lambda _, x, y: x.scatter(0, y, 1.0)), inputs, tmp_path / "out")
    assert "index" in model.fail(inputs)


def test_constants_keep_their_bits(tmp_path):
    values = [0.1, 1e-45, 3.4e38, -0.0, math.inf, -math.inf, 1e10, 16777217.0]
    module = Function(lambda _, x: x * torch.tensor(values))
    inputs = {"x": torch.ones(8)}
    (actual,) = Model.export(module, inputs, tmp_path / "out").run(inputs)
    assert torch.equal(actual.view(torch.int32), torch.tensor(values).view(torch.int32))
