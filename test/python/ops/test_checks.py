"""A model's checks on its data fail a run exactly where they fail in PyTorch."""

import pytest
import torch
import transformers

import diecast
from models import Function, randomized

ROWS = {"x": {0: "rows"}}
GOOD, BAD = torch.tensor([[1.0, 2], [3, 4], [5, 6]]), torch.tensor([[1.0, 2], [3, -40], [5, 6]])


@torch.autocast("cpu", enabled=False)
def inside_a_region(x):
    torch._check(x.min().item() / 2 > 0.25)


def checking(check):
    def forward(_, x):
        check(x)
        return x * 2

    return Function(forward)


@pytest.mark.parametrize(
    "check",
    [
        lambda x: torch._check_tensor_all(x > 0),
        lambda x: torch._check((x > 0).sum().item() == x.numel()),
        lambda x: torch._check(x[x > 0].numel() == x.numel()),
        lambda x: torch._check(x[x[:, 1] > 0].numel() // 2 == x.shape[0]),
        lambda x: torch._assert_async(x.sum() > 0, "too small"),
        inside_a_region,
    ],
)
def test_a_check_on_data_is_kept(check):
    model = checking(check)
    fast = diecast.compile(model, torch.ones(4, 2), dynamic=ROWS)
    with pytest.raises(RuntimeError):
        model(BAD)
    with pytest.raises(diecast.RunError, match=r"check fails in the root module|too small"):
        fast(BAD)
    for x in (GOOD, GOOD[:1]):
        torch.testing.assert_close(fast(x), model(x))


def test_a_checked_number_is_used_only_where_it_holds_on_a_simulated_gpu():
    calls = []

    def forward(_, x):
        calls.append(None)
        count = (x > 0).sum().item()
        torch._check(count == 6)
        return x * count

    fast = diecast.compile(Function(forward), GOOD, target="sm_90a", simulate=True)
    torch.testing.assert_close(fast(GOOD), GOOD * 6)
    with pytest.raises(diecast.RunError, match="check fails"):
        fast(BAD)


def test_a_check_made_only_at_size_one_does_not_vanish():
    model = checking(lambda x: x.shape[0] > 1 or torch._check_tensor_all(x > 0))
    fast = diecast.compile(model, GOOD, dynamic=ROWS)
    with pytest.raises(diecast.RunError, match="another path"):
        fast(BAD[1:2])


def test_a_check_that_cannot_be_computed_is_refused():
    model = checking(lambda x: torch._check(x.nonzero().shape[0] == 6))
    with pytest.raises(diecast.ExportError, match=r"aten\.nonzero.* depends on tensor data"):
        diecast.compile(model, GOOD)


def test_masked_scatter_matches_and_needs_enough_elements():
    def forward(_, x, y):
        rows = x[:, :1] > 2
        masks = (x > 2, rows, rows.expand_as(x), x[0] > 1)
        return [x.masked_scatter(mask, y) for mask in masks]

    model, source = Function(forward), torch.randn(5)
    fast = diecast.compile(model, (torch.ones(4, 2), source), dynamic=ROWS)
    for x in (GOOD, BAD, -GOOD):
        torch.testing.assert_close(fast(x, source), model(x, source))
    with pytest.raises(diecast.RunError, match="a source element for each"):
        fast(GOOD + 9, source)


def test_images_replace_their_tokens_and_a_wrong_count_fails():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    vision = sizes | {"image_size": 16, "patch_size": 8}
    text = sizes | {"vocab_size": 128, "num_key_value_heads": 1, "head_dim": 8}
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=text, image_token_index=127, vision_feature_layer=-1
    )
    model = randomized(transformers.LlavaForConditionalGeneration(config))

    def inputs(*ids):
        pixels = torch.randn(1, 3, 16, 16)
        return {"input_ids": torch.tensor([ids]), "pixel_values": pixels, "use_cache": False}

    other = inputs(127, 127, 9, 8, 127, 127)
    expected = model(**other).logits
    fast = diecast.compile(model, (), inputs(5, 127, 127, 127, 127, 6))
    torch.testing.assert_close(fast(**other).logits, expected)
    with pytest.raises(diecast.RunError, match=r"check fails in .*get_placeholder_mask"):
        fast(**inputs(5, 127, 127, 127, 7, 6))
