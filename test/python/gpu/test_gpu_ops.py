"""What is not a matrix product gives PyTorch's results on a simulated GPU, or a clear error."""

import pytest
import torch

from driver import Model
from gpu import simulate
from models import Function, fp8_rule
from reference import same_bits


def for_gpu(model, target="sm_80"):
    return model.compile("--target", target)


def exported(folder, function, x, dynamic=(), target="sm_80"):
    axes = {"x": {axis: f"axis{axis}" for axis in dynamic}} if dynamic else None
    module = Function(lambda _, x: function(x))
    return for_gpu(Model.export(module, {"x": x}, folder / "out", axes), target)


def assert_same(actual, expected):
    """Bit for bit, but for the payload of a NaN."""
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert torch.equal(got.isnan(), wanted.isnan()), position
        got, wanted = (t.masked_fill(t.isnan(), 0).flatten() for t in (got, wanted))
        assert same_bits(got, wanted), position


def test_indexing_covers_any_shape(tmp_path):
    def function(x):
        halves = torch.cat([-x[..., 6:], x[..., :6]], -1)
        return x + x, x * x[:, :, :1], halves.transpose(0, 1) + 1, x[..., 1::3].permute(2, 0, 1) * 2

    model = exported(tmp_path, function, torch.randn(3, 5, 12), dynamic=(0, 1))
    for shape in [(1, 1, 12), (7, 53, 12), (0, 3, 12)]:
        x = torch.randn(shape)
        assert_same(model.run({"x": x}, "--simulate"), function(x))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_each_op_rounds_once_and_keeps_subnormals(tmp_path, target):
    def function(x):
        results = [x[0].bfloat16(), x[0].half()]
        for a, b, c in (x, x.bfloat16(), x.half()):
            results += [a * b + c, a / b, a.abs().sqrt()]
        return results

    x = torch.randn(3, 2048) * 2.0 ** torch.randint(-150, 128, (2048,))
    x[:, :1024] = torch.randn(3, 1024) * 2.0 ** torch.randint(-26, 17, (1024,))
    x[0, :4] = torch.tensor([torch.nan, torch.inf, -0.0, 1 + 2**-8])
    model = exported(tmp_path, function, x, target=target)
    expected = function(x)
    # PyTorch's own fp32 root is not correctly rounded.
    expected[4] = x[0].abs().double().sqrt().float()
    assert_same(model.run({"x": x}, "--simulate"), expected)


def small_integers(shape):
    return torch.randint(-9, 10, shape)


def test_reductions_over_any_axes(tmp_path):
    def function(x):
        return x.sum(0), x.sum(1), x.sum(2), x.sum((0, 2)), x.sum(), x.argmax(), x.argmin(2)

    x = small_integers((2, 33, 128)).float()
    model = exported(tmp_path, function, x, dynamic=(0,))
    assert_same(model.run({"x": x}, "--simulate"), function(x))


def test_sums_have_the_same_bits_in_any_schedule(tmp_path):
    x = torch.randn(5, 4096)
    model = exported(tmp_path, lambda x: x.sum(1), x)
    (first,), counters = simulate(model, {"x": x})
    torch.testing.assert_close(first, x.double().sum(1).float(), rtol=1e-6, atol=3e-5)
    assert counters["bank_conflicts"] == 0
    for seed in ("1", "2"):
        assert_same(simulate(model, {"x": x}, env={"DIECAST_SIM_SEED": seed})[0], [first])


def test_explain_predicts_the_bytes_that_cross_the_links(tmp_path):
    layers = torch.nn.Sequential(torch.nn.Embedding(400, 64), torch.nn.Linear(64, 32))
    module = Function(lambda m, x: m.layers(x), layers=layers)
    example = {"x": torch.zeros(3, dtype=torch.int64)}
    model = Model.export(module, example, tmp_path / "out", {"x": {0: "rows"}})
    model = model.under(fp8_rule("bf16"))
    gathers = model.explain("--target", "sm_80", "--ranks", 2)["gathers"]
    limits = sorted(each["staged_above_rows"] for each in gathers if "staged_above_rows" in each)
    assert limits == [128, 420]
    artifact = for_gpu(model)
    for rows in (128, 129, 421):
        predicted = sum(
            each["staged_link_bytes"]
            if rows > each.get("staged_above_rows", rows)
            else each["link_bytes"] + rows * each["link_bytes_per_row"]
            for each in gathers
        )
        _, counters = simulate(artifact, {"x": torch.randint(400, (rows,))}, "--ranks", 2)
        mean = sum(link["bytes"] for link in counters["links"]) / 2
        assert mean == pytest.approx(predicted, rel=0.05)
