"""The simulator's float conversions against PyTorch's, for every code and every tie."""

import numpy as np
import pytest
import torch

from snippets import Run

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}


def all_codes(kind):
    size = TYPES[kind].itemsize
    codes = np.arange(256**size).astype(f"u{size}")
    return torch.from_numpy(codes.view(np.uint8)).view(TYPES[kind])


def boundaries(kind):
    """Each value of the format, each tie, the float32 on either side of those, and extremes."""
    values = all_codes(kind).double()
    values = values[values.isfinite() & (values >= 0)].unique()
    values = torch.cat([values, 2 * values[-1:] - values[-2:-1]])
    points = torch.cat([values, (values[1:] + values[:-1]) / 2]).float()
    extremes = torch.tensor([1e-45, 1e-39, 3.4e38, torch.inf, torch.nan])
    sides = [points.nextafter(torch.tensor(limit)) for limit in (0.0, torch.inf)]
    magnitudes = torch.cat([points, *sides, extremes])
    return torch.cat([magnitudes, -magnitudes])


def convert(modifiers, to, source, values):
    """Runs cvt on each element, or on each two where a type is a pair."""
    is_pair = to.endswith("x2")
    wide, narrow = values.dtype, TYPES[to.removesuffix("x2")]
    group = 2 if is_pair else 1
    loaded, stored = group * wide.itemsize, group * narrow.itemsize
    rows = torch.zeros((-(-len(values) // group // 256) * 256, 8), dtype=torch.uint8)
    rows[: len(values) // group, :loaded] = values.view(torch.uint8).view(-1, loaded)
    operand, result = "%h0" if loaded == 2 else "%r0", "%h1" if stored == 2 else "%r2"
    body = f"ld.global.b{8 * min(loaded, 4)} {operand}, [%from];"
    if loaded == 8:
        body += "ld.global.b32 %r1, [%from+4];"
        operand = "%r1, %r0"
    body += f"""cvt{modifiers}.{to}.{source} {result}, {operand};
        st.global.b64 [%mine], 0;
        st.global.b{8 * stored} [%mine], {result};"""
    run = Run(body, rows.numpy(), threads=256, blocks=len(rows) // 256, stride=8, target="sm_90")
    results = torch.from_numpy(run.output(np.uint8)).view(-1, 8)[:, :stored]
    return results.flatten().view(narrow)[: len(values)]


def assert_same(found, expected):
    """Bit for bit, but for which NaN."""
    found, expected = found.float(), expected.float()
    assert torch.equal(found.isnan(), expected.isnan())
    numbers = ~expected.isnan()
    assert torch.equal(found[numbers].view(torch.int32), expected[numbers].view(torch.int32))


@pytest.mark.parametrize(
    ("modifiers", "to", "source"),
    [
        ("", "f32", "f16"),
        ("", "f32", "bf16"),
        (".rn", "bf16", "f16"),
        (".rn", "f16", "bf16"),
        (".rn", "f16x2", "e4m3x2"),
        (".rn", "f16x2", "e5m2x2"),
    ],
)
def test_every_code(modifiers, to, source):
    values = all_codes(source.removesuffix("x2"))
    found = convert(modifiers, to, source, values)
    assert_same(found, values.float().to(found.dtype))


@pytest.mark.parametrize("to", ["f16", "bf16", "f16x2", "bf16x2"])
def test_rounding_to_nearest(to):
    values = boundaries(to.removesuffix("x2"))
    found = convert(".rn", to, "f32", values)
    assert_same(found, values.to(found.dtype))


@pytest.mark.parametrize("to", ["f16", "bf16"])
def test_rounding_to_zero(to):
    values = boundaries(to)
    nearest = values.to(TYPES[to])
    is_beyond = nearest.float().abs() > values.abs()
    expected = (nearest.view(torch.int16) - is_beyond.short()).view(TYPES[to])
    assert_same(convert(".rz", to, "f32", values), expected)


@pytest.mark.parametrize(
    ("to", "source"),
    [("e4m3", "f32"), ("e5m2", "f32"), ("e4m3", "f16x2"), ("e5m2", "f16x2"), ("f16", "f32")],
)
def test_saturation(to, source):
    values = boundaries(to) if source == "f32" else all_codes("f16")
    largest = torch.finfo(TYPES[to]).max
    expected = values.float().clamp(-largest, largest).to(TYPES[to])
    assert_same(convert(".rn.satfinite", f"{to}x2", source, values), expected)
