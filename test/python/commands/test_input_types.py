"""An input of another dtype is widened only where the model would compute the same from it."""

import pytest
import torch
from torch import nn

import diecast
from driver import Model
from models import Function, small_llama, tokens

TABLE = torch.tensor([1.0, 10.0, 100.0, 1000.0])
IDS, REALS = torch.tensor([0, 1, 1, 0]), torch.tensor([0.5, 3.0, -7.25, 100.0])


class Uses(nn.Module):
    """Each input has one kind of use."""

    def __init__(self):
        super().__init__()
        self.table, self.fc = nn.Parameter(TABLE), nn.Linear(4, 4)

    def forward(self, index, shifted, mask, squared, moved, asked, compared, byte, x, y, scaled):
        return [
            self.table[index.flip(0)].sum(),
            self.table[shifted + 1],
            (self.table * mask, mask.to(mask.device).bool(), mask.sum()),
            (squared.long(), squared * squared),
            ~moved.to(moved.device),
            self.table * (2 if asked.dtype == torch.int64 else 3) + asked,
            compared != -100,
            byte.float(),
            self.fc(x),
            y.float().exp() + (y + self.table),
            scaled * 0.1,
        ]


EXAMPLE = {
    **dict.fromkeys(["index", "shifted", "mask", "squared", "moved", "asked", "compared"], IDS),
    "byte": IDS.to(torch.int8),
    **dict.fromkeys(["x", "y", "scaled"], REALS),
}


@pytest.fixture(scope="module")
def uses():
    model = Uses()
    return model, diecast.compile(model, (), EXAMPLE)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("index", torch.int32),
        ("shifted", torch.int32),
        ("mask", torch.bool),
        ("mask", torch.uint8),
        ("compared", torch.int8),
        ("byte", torch.bool),
        ("y", torch.bfloat16),
    ],
)
def test_what_gives_pytorchs_result_is_widened(uses, name, dtype):
    model, fast = uses
    given = {**EXAMPLE, name: EXAMPLE[name].to(dtype)}
    torch.testing.assert_close(fast(**given), model(**given))


def test_a_narrow_float_that_pytorch_cannot_multiply_is_widened(uses):
    model, fast = uses
    torch.testing.assert_close(fast(**{**EXAMPLE, "x": REALS.half()}), model(**EXAMPLE))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("index", torch.bool),
        ("index", torch.uint8),
        ("shifted", torch.int8),
        ("squared", torch.int32),
        ("moved", torch.bool),
        ("asked", torch.int32),
        ("compared", torch.uint8),
        ("byte", torch.uint8),
        ("index", torch.uint64),
        ("scaled", torch.bfloat16),
    ],
)
def test_what_could_give_another_result_is_refused(uses, name, dtype):
    with pytest.raises(diecast.RunError, match=f"'{name}' is .* could compute something else"):
        uses[1](**{**EXAMPLE, name: EXAMPLE[name].to(dtype)})


def test_an_artifact_knows_what_its_inputs_take(tmp_path):
    module = Function(lambda _, x, y: x[y])
    model = Model.export(module, {"x": TABLE, "y": IDS}, tmp_path / "out").compile()
    assert torch.equal(model.run({"x": TABLE, "y": IDS.int()})[0], TABLE[IDS])
    assert "'y' is bool" in model.fail({"x": TABLE, "y": IDS.bool()})


def test_a_language_model_takes_int32_ids_and_a_boolean_mask():
    model, ids = small_llama(), tokens(2, 5)["input_ids"]
    mask = (torch.arange(5) < torch.tensor([[5], [3]])).long()
    fast = diecast.compile(model, (ids,), {"attention_mask": mask})
    actual = fast(ids.int(), attention_mask=mask.bool()).logits
    torch.testing.assert_close(actual, model(ids, attention_mask=mask).logits)
