"""What the simulator counts while a kernel runs."""

import numpy as np
import pytest

from snippets import Run, registers


def count(key, body, **options):
    return Run(body, **options).simulator.counters()[key]


def traffic(body, **options):
    memory = {each["name"]: each for each in count("memory", body, **options)}
    return memory["in"]["read"], memory["out"]["written"]


def test_instructions_count_once_for_a_warp():
    loop = "mov.u32 %r0, 0; AGAIN: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 5; @%p0 bra AGAIN;"
    more = count("instructions", loop, blocks=3) - count("instructions", "", blocks=3)
    assert more == (1 + 3 * 5) * 2 * 3


def test_mma_counts_as_a_tensor_core_instruction():
    d = registers("d", 4)
    mma = f"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {d}, {{%t, %t}}, {{%t}}, {d};"
    assert count("tensor_core_instructions", mma * 3 + "@%low " + mma) == 7
    assert count("tensor_core_instructions", "fma.rn.f32 %r0, %t, %t, %t;") == 0


def test_wgmma_counts_once_for_each_warp():
    body = f"""st.shared.v2.b32 [%slot], {{0, 0}};
        fence.proxy.async;
        bar.sync 0;
        shr.u32 %r0, %tile, 4;
        cvt.u64.u32 %rd0, %r0;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {registers("d", 4)}, %rd0, %rd0, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;"""
    assert count("tensor_core_instructions", body, threads=128, stride=8, target="sm_90a") == 4


@pytest.mark.parametrize(
    ("access", "stride", "conflicts"),
    [
        ("st.shared.u32 [%slot], 0", 4, 0),
        ("st.shared.u32 [%slot], 0", 8, 1),
        ("st.shared.u32 [%slot], 0", 128, 31),
        ("st.shared.u32 [%slot], 0", 132, 0),
        ("st.shared.u8 [%slot], 0", 1, 0),
        ("st.shared.u32 [%tile], 0", 4, 0),
        ("st.shared.u64 [%slot], 0", 8, 0),
        ("st.shared.u64 [%slot], 0", 16, 2),
        ("st.shared.v2.u64 [%slot], {0, 0}", 16, 0),
        ("st.shared.v2.u64 [%slot], {0, 0}", 128, 4 * 7),
        ("cp.async.cg.shared.global [%slot], [%in], 16", 144, 0),
        ("cp.async.cg.shared.global [%slot], [%in], 16", 32, 4),
    ],
)
def test_bank_conflicts(access, stride, conflicts):
    assert count("bank_conflicts", access + ";", threads=32, stride=stride) == conflicts


@pytest.mark.parametrize(("stride", "conflicts"), [(16, 0), (64, 4 * 3), (128, 4 * 7), (144, 0)])
def test_bank_conflicts_of_ldmatrix(stride, conflicts):
    fill = "st.shared.v2.u64 [%slot], {0, 0}; bar.sync 0;"
    read = f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {registers('d', 4)}, [%slot];"
    before, after = (
        count("bank_conflicts", body, threads=32, stride=stride) for body in (fill, fill + read)
    )
    assert after - before == conflicts


@pytest.mark.parametrize(
    ("body", "read", "written"),
    [
        ("ld.global.u32 %r0, [%from]; st.global.u16 [%mine], 0;", 256, 128),
        ("ld.global.u32 %r0, [%from]; ld.u32 %r0, [%from];", 512, 0),
        ("@%first ld.global.v2.u32 {%r0, %r1}, [%in]; @%low st.u8 [%mine], 0;", 8, 32),
        ("ld.global.u32 %r0, [%in];", 2 * 4, 0),
        ("cp.async.ca.shared.global [%slot], [%from], 4;", 256, 0),
        ("cp.async.ca.shared.global [%slot], [%from], 4, 1;", 64, 0),
        ("cp.async.ca.shared.global [%slot], [%from], 4, 0;", 0, 0),
    ],
)
def test_bytes(body, read, written):
    assert traffic(body) == (read, written)


def test_a_tensor_copy_counts_only_bytes_inside_the_tensor():
    body = """mbarrier.init.shared.b64 [%tile+256], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [%tile+256], 256;
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%tile], [%map, {16, 5}], [%tile+256];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [%tile+256], 0;
        @!%p0 bra WAIT;"""
    options = {"threads": 1, "shared": 264, "target": "sm_90", "tensor": ((8, 32), 0)}
    assert traffic(body, data=np.ones((8, 32), np.uint8), **options) == (3 * 16, 0)
