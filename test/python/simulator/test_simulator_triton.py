"""Kernels that Triton compiles, with no GPU, give NumPy's results in the simulator.

Diecast has no part in their PTX, so they show that the simulator reads the ISA as others do.
"""

import functools
import math
import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from simulator import Fault, Simulator

TYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8e5": torch.float8_e5m2,
    "fp8e4nv": torch.float8_e4m3fn,
}
TILE = tl.constexpr(64)


@triton.jit
def gemm(a, b, c, m, n, k, b_is_nk: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 32):
        across, down = start + tl.arange(0, 32)[None, :], start + tl.arange(0, 32)[:, None]
        x = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        place = columns * k + down if b_is_nk else down * n + columns
        w = tl.load(b + place, (columns < n) & (down < k), 0.0)
        total = tl.dot(x, w.to(x.dtype), total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def widening_gemm(weight, inputs, c, m, n, k):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 32):
        across = start + tl.arange(0, 32)[None, :]
        w = tl.load(weight + rows * k + across, (rows < m) & (across < k), 0.0)
        x = tl.load(inputs + columns[:, None] * k + across, (columns[:, None] < n) & (across < k))
        total = tl.dot(w.to(x.dtype), x.T, total)
    tl.store(c + rows * n + columns[None, :], total, (rows < m) & (columns[None, :] < n))


@triton.jit
def descriptor_gemm(a, b, c, k, a_is_km: tl.constexpr, b_is_nk: tl.constexpr, step: tl.constexpr):
    width: tl.constexpr = c.block_shape[1]
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * width
    total = tl.zeros((TILE, width), tl.float32)
    for start in range(0, k, step):
        x = a.load([start, row]).T if a_is_km else a.load([row, start])
        w = b.load([column, start]).T if b_is_nk else b.load([start, column])
        total = tl.dot(x.to(w.dtype), w, total)
    c.store([row, column], total)


@triton.jit
def softmax(x, y, n):
    columns = tl.arange(0, 1024)
    places = tl.program_id(0) * n + columns
    row = tl.load(x + places, columns < n, float("-inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + places, powers / tl.sum(powers), columns < n)


@triton.jit
def layer_norm(x, gain, bias, y, n):
    columns = tl.arange(0, 1024)
    places, inside = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + places, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / n, 0.0)
    scaled = centred / tl.sqrt(tl.sum(centred * centred) / n + 1e-5)
    result = scaled * tl.load(gain + columns, inside) + tl.load(bias + columns, inside)
    tl.store(y + places, result, inside)


@triton.jit
def functions(x, y):
    places = tl.arange(0, 128)
    value = tl.load(x + places)
    tl.store(y + places, libdevice.erf(value))
    tl.store(y + 128 + places, libdevice.tanh(value))
    tl.store(y + 256 + places, libdevice.sin(value))
    tl.store(y + 384 + places, libdevice.log(tl.abs(value)))
    tl.store(y + 512 + places, libdevice.pow(tl.abs(value), 1.5))


@functools.cache
def build(function, capability, *types, stages=3, **constants):
    """Pointers and integers are promised to be multiples of 16, which lets loads be wide."""
    kinds = [*types, *["constexpr"] * len(constants)]
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if "desc" not in kind
    }
    source = ASTSource(
        function, dict(zip(function.arg_names, kinds, strict=True)), constants, aligned
    )
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": stages})


def assert_uses(kernel, *patterns):
    for pattern in patterns:
        assert re.search(pattern, kernel.asm["ptx"]), pattern


def launch(simulator, kernel, grid, *arguments, edit=None):
    """`edit` is a mnemonic, and what replaces each instruction that begins with it."""
    ptx = re.sub(edit[0] + "[^;]*;", edit[1], kernel.asm["ptx"]) if edit else kernel.asm["ptx"]
    unused_scratch = [np.uint64(0)] * 2
    simulator.launch(
        simulator.load(ptx, kernel.name),
        *(grid, 32 * kernel.metadata.num_warps, *arguments, *unused_scratch),
        shared=kernel.metadata.shared,
    )


def upload(simulator, values, kind):
    tensor = torch.tensor(values).to(TYPES[kind]).contiguous()
    return simulator.upload(tensor.view(torch.uint8).numpy().view(f"u{tensor.itemsize}"))


def factors(m, n, k):
    """Every format holds these exactly, and float32 all their sums."""
    random = np.random.default_rng(0)
    return random.integers(-7, 8, (m, k)) / 4, random.integers(-7, 8, (k, n)) / 2


def check_gemm(kernel, capability, a_kind, b_kind, b_is_nk, seed=0, edit=None):
    # No size is a multiple of its tile, so the copies at the edges fill with zeros.
    m, n, k = 80, 112, 176
    a, b = factors(m, n, k)
    simulator = Simulator(capability, seed=seed)
    inputs = upload(simulator, a, a_kind), upload(simulator, b.T if b_is_nk else b, b_kind)
    c = simulator.empty((m, n), np.float32)
    launch(simulator, kernel, (2, 2), *inputs, c, *np.int32([m, n, k]), edit=edit)
    np.testing.assert_array_equal(simulator.download(c), a @ b)
    assert simulator.counters()["tensor_core_instructions"] > 0


def build_gemm(capability, a_kind, b_kind, b_is_nk):
    types = f"*{a_kind}", f"*{b_kind}", "*fp32", *["i32"] * 3
    return build(gemm, capability, *types, b_is_nk=b_is_nk)


@pytest.mark.parametrize(
    ("a_kind", "b_kind", "b_is_nk", "instructions"),
    [
        ("bf16", "bf16", False, [r"m16n8k16.row.col.f32.bf16", r"ldmatrix\S*trans"]),
        ("bf16", "bf16", True, [r"m16n8k16.row.col.f32.bf16"]),
        ("fp16", "fp16", False, [r"m16n8k16.row.col.f32.f16", r"ldmatrix\S*trans"]),
        ("fp16", "fp16", True, [r"m16n8k16.row.col.f32.f16"]),
        ("fp16", "fp8e5", True, [r"m16n8k16.row.col.f32.f16", "prmt"]),
        ("fp32", "fp32", True, [r"m16n8k8.row.col.f32.tf32"]),
    ],
)
def test_pipelined_gemm(a_kind, b_kind, b_is_nk, instructions):
    kernel = build_gemm(80, a_kind, b_kind, b_is_nk)
    assert_uses(kernel, "mma.sync", "cp.async.cg", "cp.async.wait_group", "ldmatrix", *instructions)
    for seed in range(3):
        check_gemm(kernel, 80, a_kind, b_kind, b_is_nk, seed)


def test_softmax():
    kernel = build(softmax, 80, "*fp32", "*fp32", "i32")
    assert_uses(kernel, "shfl.sync.bfly", "ex2.approx", "bar.sync")
    x = np.random.default_rng(0).normal(0, 3, (5, 784)).astype(np.float32)
    simulator = Simulator(80)
    y = simulator.empty(x.shape, np.float32)
    launch(simulator, kernel, 5, simulator.upload(x), y, np.int32(784))
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(simulator.download(y), powers / powers.sum(1)[:, None], rtol=1e-5)


def test_layer_norm():
    kernel = build(layer_norm, 80, "*fp16", *["*fp32"] * 3, "i32")
    assert_uses(kernel, "shfl.sync.bfly", "sqrt", "cvt.f32.f16", "bar.sync")
    random = np.random.default_rng(0)
    x = random.normal(1, 3, (5, 784)).astype(np.float16)
    gain, bias = random.normal(size=(2, 784)).astype(np.float32)
    simulator = Simulator(80)
    y = simulator.empty(x.shape, np.float32)
    launch(simulator, kernel, 5, *map(simulator.upload, (x, gain, bias)), y, np.int32(784))
    x = x.astype(np.float64)
    expected = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * gain + bias
    np.testing.assert_allclose(simulator.download(y), expected, atol=1e-5)


def test_libdevice():
    # The sine of a large number takes a table in global memory, a local array and doubles.
    kernel = build(functions, 80, "*fp32", "*fp32")
    assert_uses(kernel, "st.local", "mul.f64", "lg2.approx|rcp.approx")
    x = np.geomspace(1e-4, 1e12, 128, dtype=np.float32) * np.float32([1, -1] * 64)
    simulator = Simulator(80)
    y = simulator.empty((5, 128), np.float32)
    launch(simulator, kernel, 1, simulator.upload(x), y)
    x = x.astype(np.float64)
    expected = [list(map(math.erf, x)), np.tanh(x), np.sin(x), np.log(abs(x)), abs(x) ** 1.5]
    np.testing.assert_allclose(simulator.download(y), expected, rtol=5e-7)


A_IN_SHARED = r"wgmma.mma_async\S* \{[^}]*\}, %rd"
A_IN_REGISTERS = r"wgmma.mma_async\S* \{[^}]*\}, \{"


@pytest.mark.parametrize(("kind", "b_is_nk"), [("bf16", False), ("fp16", True), ("fp32", True)])
def test_wgmma_from_shared_memory(kind, b_is_nk):
    kernel = build_gemm(90, kind, kind, b_is_nk)
    assert_uses(kernel, A_IN_SHARED, "cp.async.cg")
    for seed in range(3):
        check_gemm(kernel, 90, kind, kind, b_is_nk, seed)


@pytest.mark.parametrize("kind", ["bf16", "fp16"])
def test_wgmma_from_registers(kind):
    kernel = build(widening_gemm, 90, "*fp8e4nv", f"*{kind}", "*fp32", *["i32"] * 3, stages=1)
    assert_uses(kernel, A_IN_REGISTERS, "cvt.rn.f16x2.e4m3x2")
    for seed in range(3):
        check_gemm(kernel, 90, "fp8e4nv", kind, True, seed)


def test_pipelined_wgmma_from_registers():
    # Triton converts the next step's A into registers that the last wgmma still has. The ISA
    # leaves that undefined, and Triton counts on ptxas to mend it.
    kernel = build(widening_gemm, 90, "*fp8e4nv", "*fp16", "*fp32", *["i32"] * 3)
    assert_uses(kernel, A_IN_REGISTERS, r"wgmma.wait_group.sync.aligned 1")
    with pytest.raises(Fault, match=r"'cvt.*write of a register that the wgmma"):
        check_gemm(kernel, 90, "fp8e4nv", "fp16", True)
    wait_for_all = "wgmma.wait_group", "wgmma.wait_group.sync.aligned 0;"
    check_gemm(kernel, 90, "fp8e4nv", "fp16", True, edit=wait_for_all)


def check_descriptor_gemm(a_kind, a_is_km, b_is_nk, tile, step, seed=0, edit=None):
    """Returns the kernel, and the swizzles of A and B."""
    m, n, k = 80, 144, 336
    a, b = factors(m, n, k)
    boxes = (
        (step, 64) if a_is_km else (64, step),
        (tile, step) if b_is_nk else (step, tile),
        (64, tile),
    )
    kinds = a_kind, "bf16", "fp32"
    types = [f"tensordesc<{kind}{list(box)}>" for kind, box in zip(kinds, boxes, strict=True)]
    constants = {"a_is_km": a_is_km, "b_is_nk": b_is_nk, "step": step}
    stages = 3 if a_kind == "bf16" else 1
    kernel = build(descriptor_gemm, 90, *types, "i32", stages=stages, **constants)
    simulator = Simulator(90, seed=seed)
    buffers = (
        upload(simulator, a.T if a_is_km else a, a_kind),
        upload(simulator, b.T if b_is_nk else b, "bf16"),
        simulator.empty((m, n), np.float32),
    )
    # Triton chooses each map's box and swizzle, and passes the shape and strides after it.
    maps = kernel.metadata.tensordesc_meta
    swizzles = [[0, 32, 64, 128][each["swizzle"]] for each in maps]
    arguments = []
    for buffer, each, swizzle in zip(buffers, maps, swizzles, strict=True):
        arguments.append(simulator.tensor_map(buffer, each["block_size"], swizzle))
        arguments += [*np.int32(buffer.shape), *np.int64([buffer.shape[1], 1])]
    launch(simulator, kernel, (2, triton.cdiv(n, tile)), *arguments, np.int32(k), edit=edit)
    np.testing.assert_array_equal(simulator.download(buffers[2]), a @ b)
    return kernel, swizzles[:2]


@pytest.mark.parametrize(
    ("a_kind", "a_is_km", "b_is_nk", "tile", "step", "swizzles"),
    [
        ("bf16", False, True, 64, 64, [128, 128]),
        ("bf16", False, False, 32, 32, [64, 64]),
        ("bf16", False, False, 16, 16, [32, 32]),
        ("bf16", True, False, 128, 32, [128, 128]),
        ("fp8e4nv", False, True, 64, 64, [64, 128]),
    ],
)
def test_tma_gemm(a_kind, a_is_km, b_is_nk, tile, step, swizzles):
    for seed in range(3):
        kernel, found = check_descriptor_gemm(a_kind, a_is_km, b_is_nk, tile, step, seed)
    assert found == swizzles
    assert_uses(
        kernel,
        A_IN_SHARED if a_kind == "bf16" else A_IN_REGISTERS,
        r"cp.async.bulk.tensor.2d.shared::\w+.global",
        "cp.async.bulk.tensor.2d.global.shared",
        "mbarrier.try_wait.parity",
    )


@pytest.mark.parametrize("drop", ["bar.sync", "cp.async.wait_group"])
def test_a_pipeline_needs_its_waits(drop):
    with pytest.raises(Fault, match=r"race: |uninitialised"):
        check_gemm(build_gemm(80, "bf16", "bf16", True), 80, "bf16", "bf16", True, edit=(drop, ""))


@pytest.mark.parametrize(
    ("drop", "finding"),
    [
        ("wgmma.wait_group", "wait for its group"),
        ("wgmma.fence", "missing wgmma.fence"),
        ("fence.proxy.async", "missing proxy fence"),
    ],
)
def test_a_hopper_pipeline_needs_its_fences(drop, finding):
    with pytest.raises(Fault, match=finding):
        check_descriptor_gemm("bf16", False, True, 64, 64, edit=(drop, ""))
