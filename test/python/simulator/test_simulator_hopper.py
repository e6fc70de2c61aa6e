"""Each misuse of TMA, mbarriers and wgmma that the simulator reports, beside its correct twin."""

import numpy as np
import pytest

from snippets import Run, check_twins, registers, store

D, A = registers("d", 4), registers("r", 4, 4)
FULL, EMPTY = "[%tile+1024]", "[%tile+1032]"
OPTIONS = {
    "data": np.repeat(np.float16([1, 2]), 512).reshape(16, 64),
    "tensor": ((8, 64), 128),
    "stride": 16,
    "shared": 2064,
    "target": "sm_90a",
}


def load(row):
    return f"""mbarrier.arrive.expect_tx.shared.b64 _, {FULL}, 1024; // bytes of {row}
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%tile], [%map, {{0, {row}}}], {FULL};"""


def wait(barrier, parity):
    return f"{{ W: mbarrier.try_wait.parity.shared.b64 %p0, {barrier}, {parity}; @!%p0 bra W; }}"


# A is all ones, and %rd0 describes 8 columns of B with a 128-byte swizzle.
OPERANDS = """
    shr.u32 %r0, %tile, 4;
    cvt.u64.u32 %rd0, %r0;
    or.b64 %rd0, %rd0, 0x4000004000010000;
    and.b32 %r0, %t, 0;
""" + "".join(f"or.b32 %r{4 + i}, %r0, 0x3c003c00; or.b32 %d{i}, %r0, 0;\n" for i in range(4))
MULTIPLY = f"""wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {D}, {A}, %rd0, 1, 1, 1, 0;
    wgmma.commit_group.sync.aligned;"""
FINISH = "wgmma.wait_group.sync.aligned 0;"
RELEASE = f"mbarrier.arrive.shared.b64 _, {EMPTY};"

# Thread 128 fills one buffer twice, and a warp group multiplies by each filling.
PIPELINE = f"""
    @%first mbarrier.init.shared.b64 {FULL}, 1;
    @%first mbarrier.init.shared.b64 {EMPTY}, 128;
    bar.sync 0;
    setp.lt.u32 %p1, %t, 128;
    @%p1 bra CONSUME;
    {load(0)}
    {wait(EMPTY, 0)}
    {load(8)}
    ret;
CONSUME:
    {OPERANDS}
    {wait(FULL, 0)}
    wgmma.fence.sync.aligned; // first
    {MULTIPLY} // busy
    {FINISH} {RELEASE}
    {wait(FULL, 1)}
    or.b32 %r4, %r4, 0;
    wgmma.fence.sync.aligned; // second
    {MULTIPLY}
    {FINISH} // last
    {store(4)}
"""
NOT_LANDED = "race: read .* the bulk copy at line .* may still be writing|uninitialised shared"


def test_the_pipeline_multiplies():
    body = PIPELINE.replace("    ret;", store(4) + "ret;")
    sums = Run(body, threads=129, **OPTIONS).output(np.float32)[:512]
    assert set(sums) == {16 * 1 + 16 * 2}


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        (f"{FINISH} // last", "", "read of an accumulator that the wgmma .* may still be writing"),
        (f"{FINISH} // last", FINISH.replace("0", "1"), "read of an accumulator"),
        ("// busy", "add.f32 %r1, %d0, %d0;", "read of an accumulator"),
        ("// busy", "or.b32 %d0, %t, 0;", "write of a register that the wgmma"),
        ("// busy", "or.b32 %r5, %t, 0;", "write of a register that the wgmma"),
        ("// busy", "mov.b32 %r5, %t;", "write of a register that the wgmma"),
        ("// busy", "mov.b32 %r1, %d0; st.global.b32 [%mine], %r1;", "read of an accumulator"),
        ("wgmma.fence.sync.aligned; // first", "", "missing wgmma.fence before the first"),
        ("wgmma.fence.sync.aligned; // second", "", "missing wgmma.fence: line .* wrote"),
        (f"{FINISH} {RELEASE}", f"{RELEASE} {FINISH}", "race: write .* the wgmma of warp group 0"),
        (wait(FULL, 0), "", NOT_LANDED),
        (wait(FULL, 0), wait(FULL, 1), NOT_LANDED),
        (wait(FULL, 1), "", "race: "),
        (wait(EMPTY, 0), "", "race: |more arrivals"),
        ("0x4000004", "0x8000002", "wrong swizzle: expected 128 bytes, .* found 64 bytes"),
        ("0x4000004", "0x0000000", "wrong swizzle: expected 128 bytes, .* found none"),
        ("1024; // bytes of 8", "1040;", "deadlock.*lacks 0 of 1 arrivals and 16 bytes"),
        (f"{EMPTY}, 128", f"{EMPTY}, 129", "deadlock.*lacks 1 of 129 arrivals"),
        ("bar.sync 0;", "", "uninitialised mbarrier|race: "),
        ("[%tile], [%map, {0, 0}]", "[%tile+16], [%map, {0, 0}]", "misaligned bulk copy"),
        ("[%tile], [%map, {0, 8}]", "[%tile+1152], [%map, {0, 8}]", "out-of-bounds write"),
        ("[%map, {0, 0}]", "[%in, {0, 0}]", "expected a tensor map from cuTensorMapEncodeTiled"),
    ],
)
def test_pipeline_faults(right, wrong, finding):
    check_twins(PIPELINE, right, wrong, finding, threads=129, **OPTIONS)


def test_tma_data_is_not_loaded_before_its_mbarrier():
    body = f"""@%first mbarrier.init.shared.b64 {FULL}, 1;
        @!%first bra ISSUED;
        {load(0)}
        ISSUED: bar.sync 0;
        {wait(FULL, 0)}
        ld.shared.u32 %r0, [%slot];"""
    check_twins(body, wait(FULL, 0), "", "race: read .* wait for its mbarrier", **OPTIONS)


# The threads write B themselves, and then write over it.
WRITTEN = f"""
    {OPERANDS}
    st.shared.v4.b32 [%slot], {A};
    fence.proxy.async;
    bar.sync 0;
    wgmma.fence.sync.aligned;
    {MULTIPLY}
    {FINISH}
    st.shared.u32 [%slot], %t;
"""


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("fence.proxy.async;", "", "missing proxy fence"),
        ("fence.proxy.async;", "fence.proxy.async.global;", "missing proxy fence"),
        ("fence.proxy.async;", "@%low fence.proxy.async;", "missing proxy fence"),
        (FINISH, "bar.sync 0;", "race: write .* the wgmma .* may still be reading"),
    ],
)
def test_wgmma_on_what_threads_wrote(right, wrong, finding):
    check_twins(WRITTEN, right, wrong, finding, threads=128, **OPTIONS)


STORED = """
    st.shared.u32 [%slot], %t;
    fence.proxy.async;
    bar.sync 0;
    @%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 256;
    @%first cp.async.bulk.commit_group;
    @%first cp.async.bulk.wait_group.read 0;
    bar.sync 1;
    st.shared.u32 [%slot], 100;
"""


@pytest.mark.parametrize(
    ("right", "finding"),
    [
        ("fence.proxy.async;", "missing proxy fence"),
        ("@%first cp.async.bulk.wait_group.read 0;", "the bulk copy .* may still be reading"),
    ],
)
def test_bulk_stores(right, finding):
    np.testing.assert_array_equal(Run(STORED, target="sm_90").output(), np.arange(64))
    check_twins(STORED, right, "", finding, target="sm_90")
