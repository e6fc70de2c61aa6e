"""The simulator's arithmetic against Python's integers and fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from snippets import Run

EDGES = [0, 1, 7, 8, 31, 32, 33, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]


def apply(instruction, operands):
    """Runs it with a row of `operands` in %r1, %r2 and %r3, and gives each %r0."""
    rows = np.zeros((len(operands), 4), np.uint32)
    rows[:, 1:] = operands
    body = f"""ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%from];
        {instruction};
        st.global.v4.b32 [%mine], {{%r0, 0, 0, 0}};"""
    run = Run(body, rows, blocks=len(rows) // 64, stride=16, target="sm_90")
    return run.output()[::4].copy()


def signed(value, bits=32):
    value %= 2**bits
    return value - (value >> (bits - 1) << bits)


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def permute(a, b, selectors):
    source = (b << 32 | a).to_bytes(8, "little")
    picks = [selectors >> shift & 15 for shift in (0, 4, 8, 12)]
    chosen = [255 * (source[pick - 8] >> 7) if pick > 7 else source[pick] for pick in picks]
    return int.from_bytes(bytes(chosen), "little")


# A divisor has its lowest bit set, since the ISA does not define division by zero.
INTEGERS = {
    "mad.lo.s32 %r0, %r1, %r2, %r3": lambda a, b, c: a * b + c,
    "mul.hi.u32 %r0, %r1, %r2": lambda a, b, _: a * b >> 32,
    "mul.hi.s32 %r0, %r1, %r2": lambda a, b, _: signed(a) * signed(b) >> 32,
    "or.b32 %r2, %r2, 1; div.s32 %r0, %r1, %r2": lambda a, b, _: quotient(signed(a), signed(b | 1)),
    "or.b32 %r2, %r2, 1; rem.u32 %r0, %r1, %r2": lambda a, b, _: a % (b | 1),
    "min.s32 %r0, %r1, %r2": lambda a, b, _: min(signed(a), signed(b)),
    "max.u32 %r0, %r1, %r2": lambda a, b, _: max(a, b),
    "shl.b32 %r0, %r1, %r2": lambda a, b, _: a << min(b, 32),
    "shr.s32 %r0, %r1, %r2": lambda a, b, _: signed(a) >> b,
    "shr.u32 %r0, %r1, %r2": lambda a, b, _: a >> b,
    "shf.l.wrap.b32 %r0, %r1, %r2, %r3": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 %r0, %r1, %r2, %r3": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "bfe.u32 %r0, %r1, 4, 14": lambda a, *_: a >> 4 & 0x3FFF,
    "bfe.s32 %r0, %r1, 8, 8": lambda a, *_: signed(a >> 8, 8),
    "bfi.b32 %r0, %r1, %r2, 8, 4": lambda a, b, _: b & ~0xF00 | (a & 15) << 8,
    "popc.b32 %r0, %r1": lambda a, *_: a.bit_count(),
    "clz.b32 %r0, %r1": lambda a, *_: 32 - a.bit_length(),
    "brev.b32 %r0, %r1": lambda a, *_: int(f"{a:032b}"[::-1], 2),
    "lop3.b32 %r0, %r1, %r2, %r3, 0xea": lambda a, b, c: a & b | c,
    "lop3.b32 %r0, %r1, %r2, %r3, 0xca": lambda a, b, c: a & b | ~a & c,
    "prmt.b32 %r0, %r1, %r2, %r3": permute,
    "cvt.s32.s8 %r0, %r1": lambda a, *_: signed(a, 8),
    "add.cc.u32 %r0, %r1, %r2; addc.u32 %r0, %r3, 0": lambda a, b, c: c + (a + b >> 32),
    "setp.lt.s32 %p0, %r1, %r2; selp.b32 %r0, %r3, 5, %p0": (
        lambda a, b, c: c if signed(a) < signed(b) else 5
    ),
    "mul.wide.s32 %rd0, %r1, %r2; shr.s64 %rd0, %rd0, 40; cvt.u32.u64 %r0, %rd0": (
        lambda a, b, _: signed(a) * signed(b) >> 40
    ),
}


@pytest.mark.parametrize("instruction", INTEGERS)
def test_integers(instruction):
    operands = np.random.default_rng(0).integers(2**32, size=(2048, 3))
    operands[:1000] = list(itertools.product(EDGES, repeat=3))
    expected = [INTEGERS[instruction](*row) % 2**32 for row in operands.tolist()]
    assert apply(instruction, operands).tolist() == expected


def round_once(function, operands, precision):
    """Even a double would round a fused sum twice, so this works in fractions."""
    near = float(function(*operands))
    if not math.isfinite(near):
        return near
    exact = function(*(Fraction(x) if math.isfinite(x) else x for x in operands))
    unit = Fraction(precision.eps * 2.0 ** (math.frexp(max(abs(near), precision.tiny))[1] - 1))
    return float(round(exact / unit) * unit)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("f32", torch.float32), ("f16x2", torch.half), ("bf16x2", torch.bfloat16)]
)
@pytest.mark.parametrize(
    ("instruction", "reference"),
    [
        ("add.rn.{} %r0, %r1, %r2", lambda a, b, _: a + b),
        ("sub.rn.{} %r0, %r1, %r2", lambda a, b, _: a - b),
        ("mul.rn.{} %r0, %r1, %r2", lambda a, b, _: a * b),
        ("fma.rn.{} %r0, %r1, %r2, %r3", lambda a, b, c: a * b + c),
        ("max.{} %r0, %r1, %r2", lambda a, b, _: b if math.isnan(a) or b > a else a),
        ("min.NaN.{} %r0, %r1, %r2", lambda a, b, _: b if math.isnan(b) or b < a else a),
    ],
)
def test_floats(instruction, reference, kind, dtype):
    # Random bits take in subnormals, overflow and NaN.
    words = np.random.default_rng(0).integers(2**32, size=(3, 2048), dtype=np.uint32)
    found = torch.from_numpy(apply(instruction.format(kind), words.T)).view(dtype)
    operands = torch.from_numpy(words).view(dtype).T.tolist()
    results = [round_once(reference, row, torch.finfo(dtype)) for row in operands]
    rounded = torch.tensor(results, dtype=torch.float64).to(dtype)
    torch.testing.assert_close(found, rounded, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("add", lambda a, b: a + b),
        ("sub", lambda a, b: a - b),
        ("mul", lambda a, b: a * b),
        ("fma", lambda a, b: a * b + a),
    ],
)
def test_pairs_of_floats(name, reference):
    words = np.random.default_rng(0).integers(2**32, size=(256, 4), dtype=np.uint32)
    body = f"""ld.global.v2.b64 {{%rd0, %rd1}}, [%from];
        {name}.rn.f32x2 %rd0, %rd0, %rd1{", %rd0" * (name == "fma")};
        st.global.v2.b64 [%mine], {{%rd0, %rd1}};"""
    found = Run(body, words, blocks=4, stride=16, target="sm_100").output().view(np.float32)
    operands = words.view(np.float32).reshape(-1, 2, 2).transpose(0, 2, 1).reshape(-1, 2)
    results = [round_once(reference, row, torch.finfo(torch.float32)) for row in operands.tolist()]
    rounded = torch.tensor(results, dtype=torch.float64).float()
    np.testing.assert_array_equal(found.reshape(-1, 4)[:, :2].flatten(), rounded)


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("shfl.sync.bfly.b32 %r0, %r1, 5, 31, -1", lambda lane: lane ^ 5),
        ("shfl.sync.down.b32 %r0, %r1, 3, 31, -1", lambda lane: lane + 3 * (lane < 29)),
        ("shfl.sync.up.b32 %r0, %r1, 3, 0, -1", lambda lane: lane - 3 * (lane >= 3)),
        ("shfl.sync.idx.b32 %r0, %r1, 2, 0x181f, -1", lambda lane: lane // 8 * 8 + 2),
        ("redux.sync.add.u32 %r0, %r1, -1", lambda _: sum(range(32))),
        ("setp.lt.u32 %p0, %r1, 4; vote.sync.ballot.b32 %r0, %p0, -1", lambda _: 15),
    ],
)
def test_exchanges_between_lanes(instruction, expected):
    lanes = np.arange(64) % 32
    assert apply(instruction, lanes[:, None]).tolist() == list(map(expected, lanes))
