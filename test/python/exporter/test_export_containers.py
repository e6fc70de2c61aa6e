"""Inputs inside `**kwargs` and dataclasses, and weights inside another library's tensors."""

import dataclasses

import pytest
import torch

import diecast


@dataclasses.dataclass
class Shift:
    by: torch.Tensor
    times: int = 2
    unused: torch.Tensor | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: torch.Tensor
    shift: Shift


class Keywords(torch.nn.Module):
    def forward(self, batch, *, gain=1.0, **more):
        shifted = batch.x * gain + batch.shift.by * batch.shift.times
        return (shifted - more["other"].by if more["flag"] else shifted) * more["scale"]


def call(rows):
    x, by, other = torch.randn(3, rows, 2)
    keywords = {"scale": torch.randn(()), "gain": 3.0, "other": Shift(other), "flag": True}
    return (Batch(x, Shift(by)),), keywords


def test_dynamic_axes_in_keywords_and_dataclasses(tmp_path):
    model = Keywords()
    dynamic = {name: {0: "rows"} for name in ("batch.x", "batch.shift.by", "other.by")}
    fast = diecast.compile(model, *call(3), dynamic=dynamic)
    assert "forward" not in vars(model)
    fast.save(tmp_path / "saved")
    for module, rows in ((fast, 1), (fast, 7), (diecast.load(tmp_path / "saved"), 4)):
        args, kwargs = call(rows)
        torch.testing.assert_close(module(*args, **kwargs), model(*args, **kwargs))
    with pytest.raises(diecast.RunError, match="flag"):
        fast(*args, **kwargs | {"flag": False})


def test_a_dataclass_that_changes_its_fields_is_refused():
    @dataclasses.dataclass
    class Doubled:
        x: torch.Tensor

        def __post_init__(self):
            self.x = self.x * 2

    with pytest.raises(diecast.ExportError, match="found a Doubled that changes them"):
        diecast.compile(torch.nn.Identity(), (Doubled(torch.ones(2)),))


def test_a_torchao_model_is_refused_and_left_as_it_was():
    from torchao.quantization import Float8WeightOnlyConfig, quantize_

    model = torch.nn.Sequential(torch.nn.Linear(16, 16)).bfloat16()
    quantize_(model, Float8WeightOnlyConfig())
    x, weight = torch.randn(2, 16).bfloat16(), model[0].weight
    before = model(x)
    with pytest.raises(diecast.ExportError, match=r"'0\.weight', found torchao's .* policy"):
        diecast.compile(model, x)
    assert type(model[0]) is torch.nn.Linear
    assert model[0].weight is weight
    assert [*model.state_dict()] == ["0.weight", "0.bias"]
    assert torch.equal(model(x), before)
