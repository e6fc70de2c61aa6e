"""Each mistake that the simulator reports, beside the correct kernel that it was made from."""

import numpy as np
import pytest

from simulator import Fault, Simulator
from snippets import SEEDS, Run, check_twins

SPACES = """
    .local .align 4 .b8 stack[8];
    ld.global.u32 %r0, [%from];
    st.local.u32 [stack], %r0;
    ld.local.u32 %r1, [stack];
    st.shared.u32 [%slot], %r1;
    ld.shared.u32 %r2, [%slot];
    st.global.u32 [%mine], %r2;
"""


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("[%from]", "[%from+4]", r"thread \(63, 0, 0\).*out-of-bounds read.*256 of 'in'"),
        ("[%from]", "[%from+-4]", "out-of-bounds read.*offset -4 of 'in'"),
        ("[%mine]", "[%mine+4]", "out-of-bounds write.*offset 256 of 'out'"),
        ("[%from]", "[%in+2]", "misaligned read of 4 bytes at offset 2 of 'in'"),
        ("[%mine]", "[%out+1]", "misaligned write of 4 bytes at offset 1 of 'out'"),
        ("[%from]", "[%mine]", "uninitialised read.*of 'out'"),
        ("[%slot], %r1", "[%tile+256], %r1", "out-of-bounds write.*256 of shared memory"),
        ("%r2, [%slot]", "%r2, [%tile+-4]", "out-of-bounds read.*-4 of shared memory"),
        ("%r2, [%slot]", "%r2, [%tile+2]", "misaligned read.*offset 2 of shared memory"),
        ("st.shared.u32", "st.shared.u16", "uninitialised shared memory"),
        ("[stack], %r0", "[stack+8], %r0", "out-of-bounds write.*offset 8 of local memory"),
        ("%r1, [stack]", "%r1, [stack+2]", "misaligned read.*of local memory"),
        ("%r1, [stack]", "%r1, [stack+4]", "uninitialised read.*of local memory"),
    ],
)
def test_accesses(right, wrong, finding):
    check_twins(SPACES, right, wrong, finding)


def test_a_finding_says_where():
    where = r"kernel 'snippet', block \(0, 0, 0\), thread \(5, 0, 0\), PTX line 25 '@%p0 trap'"
    with pytest.raises(Fault, match=where):
        Run("setp.eq.u32 %p0, %t, 5;\n@%p0 trap;")


def test_a_block_does_not_inherit_shared_memory():
    body = """mov.u32 %r0, %ctaid.x;
        setp.ne.u32 %p0, %r0, 8;
        @%p0 st.shared.u32 [%slot], %t;
        ld.shared.u32 %r1, [%slot];"""
    check_twins(body, "%r0, 8", "%r0, 5", r"block \(5, .*uninitialised shared", blocks=8)


def exchange(distance, barrier):
    """Each thread reads its partner's word, and then reuses its own."""
    return f"""
        xor.b32 %r0, %slot, {4 * distance};
        st.shared.u32 [%slot], 1000;
        bar.sync 0;
        st.shared.u32 [%slot], %t;
        {barrier}; // written
        ld.shared.u32 %r1, [%r0];
        {barrier}; // read
        st.shared.u32 [%slot], %r1;
        st.global.u32 [%mine], %r1;"""


@pytest.mark.parametrize("step", ["written", "read"])
@pytest.mark.parametrize(("distance", "barrier"), [(32, "bar.sync 0"), (1, "bar.warp.sync -1")])
def test_races(distance, barrier, step):
    body = exchange(distance, barrier)
    np.testing.assert_array_equal(Run(body).output(), np.arange(64) ^ distance)
    check_twins(body, f"{barrier}; // {step}", "", "race: .* with no barrier since")


def test_a_warp_barrier_does_not_order_other_warps():
    check_twins(exchange(32, "bar.sync 0"), "bar.sync 0; // read", "bar.warp.sync -1;", "race: ")


def test_writes_race_unless_atomic():
    body = "@%first st.shared.u32 [%tile], 0; bar.sync 0; red.shared.add.u32 [%tile], %t;"
    check_twins(body, "red.shared.add", "st.shared", "race: write .* wrote")


def test_neighbouring_bytes_do_not_race():
    body = "add.u32 %r0, %tile, %t; shl.b32 %r1, %t, 8; st.shared.u8 [%r0], %t;"
    check_twins(body, "st.shared.u8 [%r0]", "and.b32 %r0, %r0, -2; st.shared.u8 [%r0]", "race: ")


# Two groups of copies. Each thread reads its partner's part of the first, which is then refilled.
PIPELINE = """
    xor.b32 %r0, %slot, 512;
    cp.async.cg.shared.global [%slot], [%from], 16;
    cp.async.commit_group; // first
    cp.async.cg.shared.global [%slot+1024], [%from], 16;
    cp.async.commit_group;
    cp.async.wait_group 1;
    bar.sync 0; // landed
    ld.shared.u32 %r1, [%r0];
    bar.sync 0; // read
    cp.async.cg.shared.global [%slot], [%in], 16;
    cp.async.wait_all;
"""
NOT_LANDED = "race: read .* the cp.async of thread .* may still be writing"


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("cp.async.wait_group 1;", "", NOT_LANDED),
        ("wait_group 1", "wait_group 2", NOT_LANDED),
        ("cp.async.commit_group; // first", "", NOT_LANDED),
        ("%r1, [%r0]", "%r1, [%slot+1024]", NOT_LANDED),
        ("cp.async.wait_group 1;\n    bar.sync 0;", "bar.sync 0; cp.async.wait_all;", NOT_LANDED),
        ("bar.sync 0; // landed", "", f"{NOT_LANDED}|uninitialised shared"),
        ("bar.sync 0; // read", "", f"race: write .* read at line|{NOT_LANDED}"),
        ("[%in], 16", "[%in+8], 16", "misaligned read of 16 bytes"),
        ("[%in], 16", "[%in+1024], 16", "out-of-bounds read"),
    ],
)
def test_async_copies(right, wrong, finding):
    check_twins(PIPELINE, right, wrong, finding, stride=16, shared=2048)


def test_a_short_copy_fills_with_zeros_and_reads_no_further():
    body = """cp.async.ca.shared.global [%slot], [%in], 4, 3;
        cp.async.wait_all;
        ld.shared.u32 %r0, [%slot];
        st.global.u32 [%mine], %r0;"""
    assert set(Run(body, np.uint8([1, 2, 3])).output()) == {0x030201}
    check_twins(body, "4, 3", "4, 4", "out-of-bounds read", data=np.uint8([1, 2, 3]))


def test_deadlock_at_barriers():
    body = "@%low bar.sync 1, 64; @!%low bar.sync 1, 64;"
    finding = "deadlock.*warp 0 waits at .*bar.sync 1.*warp 1 waits at .*bar.sync 2"
    check_twins(body, "@!%low bar.sync 1", "@!%low bar.sync 2", finding)


def test_deadlock_within_a_warp():
    body = """@%first bra ALONE;
        bar.warp.sync -1;
        ret;
        ALONE: bar.warp.sync -1; // meets"""
    check_twins(body, "bar.warp.sync -1; // meets", "bar.sync 0;", "deadlock.*lanes 0x1,")


def test_deadlock_on_a_flag():
    body = """@%first st.shared.u32 [%tile], 0;
        bar.sync 0;
        @%first st.volatile.shared.u32 [%tile], 1;
        POLL: ld.volatile.shared.u32 %r0, [%tile];
        setp.eq.u32 %p0, %r0, 0;
        @%p0 bra POLL;"""
    check_twins(body, "[%tile], 1", "[%tile], 0", "deadlock")


def test_lanes_that_part_meet_again_at_a_barrier():
    # The lone lane's path lies after the barrier, as compilers place unlikely code.
    body = """@%first bra ALONE;
        MEET: bar.sync 0;
        ld.shared.u32 %r0, [%tile];
        st.global.u32 [%mine], %r0;
        ret;
        ALONE: st.shared.u32 [%tile], 7;
        nanosleep.u32 10;
        bra MEET;"""
    for seed in SEEDS:
        assert set(Run(body, seed=seed).output()) == {7}


def test_seeds_order_blocks_and_warps():
    def tickets(seed):
        body = "atom.global.add.u32 %r0, [%in], 1; st.global.u32 [%mine], %r0;"
        return tuple(Run(body, blocks=4, seed=seed).output())

    assert tickets(1) == tickets(1)
    assert sorted(tickets(1)) == list(range(256))
    assert len({tickets(seed) for seed in SEEDS}) > len(SEEDS) // 2


@pytest.mark.parametrize(
    ("instruction", "target", "message"),
    [
        ("vadd.u32.u32.u32 %r0, %t, %t", "sm_80", "instruction vadd.u32.u32.u32 is not simulated"),
        ("add.odd.u32 %r0, %t, %t", "sm_80", "instruction add.odd.u32 is not simulated"),
        ("barrier.cluster.arrive", "sm_90a", "instruction barrier.cluster.arrive is not simulated"),
        ("cvt.rn.f16x2.e4m3x2 %r0, %h0", "sm_80", "sm_89 or later, found sm_80, in 'cvt.rn.f16x2"),
        ("fence.proxy.async", "sm_89", "sm_90 or later, found sm_89, in 'fence.proxy.async'"),
        ("wgmma.fence.sync.aligned", "sm_90", "sm_90a, found sm_90, in 'wgmma.fence"),
        ("add.u32 %r0, %t, %nowhere", "sm_80", "'%nowhere' is not declared"),
        ("add.u64 %rd0, %in, %t", "sm_80", "expected a register of 64 bits, found '%t' of 32"),
        ("add.u32 %r0, %t", "sm_80", "expected more than 2 operands"),
        ("bra NOWHERE", "sm_80", "expected a label, found 'NOWHERE'"),
        ("ld.global.u32 %r0, [%in", "sm_80", "expected ']'"),
    ],
)
def test_refusals(instruction, target, message):
    # It is refused when the module is loaded, though no thread would reach it.
    with pytest.raises(Fault, match=f"PTX line 24: .*{message}"):
        Run(f"ret; {instruction};", target=target)


@pytest.mark.parametrize(("capability", "target"), [(80, "sm_89"), (89, "sm_90a")])
def test_a_target_that_the_device_lacks(capability, target):
    module = f".version 8.0\n.target {target}\n.address_size 64\n.entry k() {{ ret; }}"
    Simulator(90).load(module, "k")
    with pytest.raises(Fault, match=f"that sm_{capability} can run, found {target}"):
        Simulator(capability).load(module, "k")
