"""Ops at their edges: empty tensors, zero divisors, non-finite values and ids out of range."""

import functools
import math

import pytest
import torch
from torch.nn import functional as F

import diecast
import steps
from models import Function

INF, NAN = math.inf, math.nan
LENGTH = {"x": {1: "length"}}


def compiled(function, *example, dynamic=None):
    return diecast.compile(Function(lambda _, *xs: function(*xs)), example, dynamic=dynamic)


def check(function, *inputs, fast=None, **margins):
    actual = (fast or compiled(function, *inputs))(*inputs)
    torch.testing.assert_close(actual, function(*inputs), equal_nan=True, **margins)
    return actual


def every_pair(values, dtype):
    return torch.cartesian_prod(*[torch.tensor(values, dtype=dtype)] * 2).T.contiguous()


def assigned(x, window, value):
    z = x.clone()
    z[:, window] = value
    return z


def of_nothing(empty):
    """What has a value though `empty`, of shape [2, 0], has no elements."""
    return (
        *(empty.sum(1), empty.prod(1), empty.mean(1), empty.logsumexp(1), empty.norm(dim=1)),
        *((empty > 0).any(1), (empty > 0).all(1), empty @ empty.T, F.pad(empty, (1, 2), value=3)),
        *(empty.softmax(1), empty.cumsum(1), empty.sort(1), empty.amax(0), empty.flip(1).exp()),
    )


def test_empty_slices():
    def function(x):
        windows = [slice(3, None), slice(9, 12), slice(2, 1), slice(3, None, 2), slice(1, 1, 3)]
        return (
            [torch.cat([x[:, w].sin(), x * 2], 1) + x[:, w].sum() for w in windows],
            [assigned(x, w, 7.0) for w in windows],
            x.split([0, 3, 0], 1),
            x[:, 3:].reshape(0, 5),
            x[:, x[0, 3:].long()],
            of_nothing(x[:, 3:]),
        )

    check(function, torch.randn(2, 3))


def test_empty_input():
    check(of_nothing, torch.randn(2, 0))


def test_gradients_of_empty_slices(tmp_path):
    def loss(m, x):
        joined = torch.cat([m.w[:, :3] * x, m.w[:, 3:].sin(), m.w[:, 1:1:2]], 1)
        return joined.square().sum() + (m.w[:, 3:] @ m.w[:, 3:].T + m.w[:, 5::2].sum()).sum()

    module, batch = Function(loss, w=torch.randn(2, 3)), {"x": torch.randn(2, 3)}
    step = steps.run(steps.export(module, batch, tmp_path / "out"), [batch])
    torch.testing.assert_close(step.gradients["w"], 2 * module.w * batch["x"] ** 2)


@pytest.mark.filterwarnings("ignore:var")
def test_dynamic_size_of_zero():
    def function(x):
        return of_nothing(x), x.var(1), x.var(1, correction=2), x[:, ::2], torch.cat([x, x], 1)

    fast = compiled(function, torch.randn(2, 5), dynamic=LENGTH)
    for length in (0, 1, 4):
        check(function, torch.randn(2, length), fast=fast)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.argmax(), "at least one element to take the maximum of"),
        (lambda x: x.amin(1), "at least one element to take the minimum of"),
        (lambda x: x.topk(1).indices, "at least k elements"),
        (lambda x: torch.ones_like(x)[:, 0], "index that is in range"),
        (lambda x: torch.ones_like(x[:, :1]).sum(), "long enough for its slice"),
    ],
    ids=["argmax", "amin", "topk", "select", "slice"],
)
def test_choice_among_no_elements_is_an_error(function, message):
    fast = compiled(function, torch.randn(2, 5), dynamic=LENGTH)
    check(function, torch.randn(2, 1), fast=fast)
    with pytest.raises(diecast.RunError, match=message):
        fast(torch.randn(2, 0))


def test_float_division_at_zero_and_infinity():
    def function(x, y):
        return x // y, x.div(y, rounding_mode="trunc"), x % y, x.fmod(y), x // 0, x // INF

    x, y = every_pair([0, -0.0, 0.1, 1, -1, 7.5, -3e9, 1e-20, INF, -INF, NAN], torch.float32)
    floor, *_ = check(function, x, y, rtol=0, atol=0)
    assert torch.equal(floor.nan_to_num().signbit(), (x // y).nan_to_num().signbit())


def test_integer_powers_and_remainders():
    x, y = every_pair([0, 1, -1, 2, -2, 3, -3], torch.int64)
    check(lambda x, y: (x**y, 0**y, x**0, (x * 0 - 2**62 - 2**62) % (y * 2 + 1)), x, y)
    with pytest.raises(diecast.ExportError, match="negative"):
        compiled(lambda x: x**-1, x)


def test_integer_division_by_zero_is_an_error():
    x = torch.tensor([4, 5])
    for function in (lambda x, y: x // y, lambda x, y: x % y, lambda x, y: x // 0 + y):
        with pytest.raises(diecast.Error, match="divided by zero"):
            compiled(function, x, x + 1)(x, torch.tensor([1, 0]))


def test_numbers_that_a_dtype_cannot_hold():
    def function(x, y):
        return x + 1000, x * 200, x < 1000, x.int() * 2654435761, y.to(torch.int8), y.short()

    x = torch.arange(-40, 40, dtype=torch.int8)
    check(function, x, x * 1000.5)
    for refused in (lambda x: x.clamp(max=200), lambda x: torch.full_like(x, 200)):
        with pytest.raises(diecast.ExportError, match=r"int8"):
            compiled(refused, x)


def test_interpolation_to_a_size_that_a_whole_factor_gives():
    def function(x, y):
        factors = [(1.05, 1.05), (3.0, 1.05), (2.05, 2.05)]
        return (
            [F.interpolate(image, None, f) for f in factors for image in (x, y)],
            [F.interpolate(x, None, factors[1], mode) for mode in ("bilinear", "bicubic")],
            [F.interpolate(x[0], None, 1.05, mode) for mode in ("nearest", "linear")],
            F.interpolate(x[None], None, 1.05, "trilinear"),
        )

    check(function, torch.randn(1, 2, 3, 9), torch.randn(1, 1, 130, 9), rtol=0, atol=2e-5)


def test_interpolation_keeps_infinities():
    x = torch.tensor([[[1, -INF, -INF, 2, 3, INF, 4, 5]]])
    check(lambda x: F.interpolate(x, size=4, mode="linear"), x)


@pytest.mark.parametrize("aligned", [False, True])
def test_interpolation_of_a_dynamic_size(aligned):
    def function(x):
        resize = functools.partial(F.interpolate, x[None], mode="linear", align_corners=aligned)
        return resize(scale_factor=3), resize(size=4)

    fast = compiled(function, torch.randn(2, 5), dynamic=LENGTH)
    for length in (1, 4, 9):
        check(function, torch.randn(2, length), fast=fast)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: x.index_add(0, ids, x),
        lambda x, ids: x.index_copy(0, ids, x),
        lambda x, ids: F.cross_entropy(x, ids, label_smoothing=0.1),
    ],
    ids=["index_add", "index_copy", "smoothed-cross-entropy"],
)
def test_id_out_of_range_is_an_error(function):
    x, ids = torch.randn(2, 2), torch.tensor([1, 0])
    fast = compiled(function, x, ids)
    check(function, x, ids, fast=fast)
    for wrong in (2, -1):
        with pytest.raises(diecast.RunError, match="out of range"):
            fast(x, torch.tensor([wrong, 0]))


def test_range_with_a_step_from_a_size():
    def function(x):
        return torch.arange(x.shape[1] / 4, x.shape[1] / 4 + 2.5)

    check(function, torch.randn(2, 7), fast=compiled(function, torch.randn(2, 5), dynamic=LENGTH))


def test_no_rows_give_no_rows(small):
    model, _ = small("llama")
    (logits,) = model.run({"input_ids": torch.zeros(0, 3, dtype=torch.int64)})
    assert logits.shape[:2] == (0, 3)
