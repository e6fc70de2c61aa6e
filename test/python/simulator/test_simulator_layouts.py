"""The simulator's fragments, matrix descriptors and swizzles are those in CuTe's headers."""

import importlib.metadata
import subprocess

import numpy as np
import pytest

from snippets import Run, registers, store

# Prints a table to a line: its name, the extent of its first mode, and its values.
PROGRAM = r"""
#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/copy_traits_sm90.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
#include <iostream>
#include <string>
using namespace cute;
using namespace SM90::GMMA;

template <class Layout> void show(std::string name, Layout layout) {
  std::cout << "\n= " << name << ' ' << int(size<0>(layout));
  for (int i = 0; i < size<0>(layout); ++i)
    for (int j = 0; j < size<1>(layout); ++j)
      std::cout << ' ' << layout(i, j);
  std::cout << std::endl;
}
template <class Op> void showProduct(std::string name) {
  show(name + ".a", typename MMA_Traits<Op>::ALayout());
  show(name + ".b", typename MMA_Traits<Op>::BLayout());
  show(name + ".c", typename MMA_Traits<Op>::CLayout());
}
template <class Op> void showMove(std::string name) {
  show(name + ".from", recast_layout<uint1_t, half_t>(typename Copy_Traits<Op>::SrcLayout()));
  show(name + ".to", recast_layout<uint1_t, half_t>(typename Copy_Traits<Op>::DstLayout()));
}
// A tile of 128 lines by a depth of 64: where each element lies, and how to describe a part.
template <Major major, class Atom> void showTile(std::string name, Atom atom) {
  alignas(1024) static half_t memory[128 * 64];
  auto layout = tile_to_shape(atom, Shape<_128, _64>());
  show(name, as_position_independent_swizzle_layout(layout));
  auto part = local_tile(make_tensor(make_smem_ptr(memory), layout), Shape<_64, _16>(), 0);
  uint64_t descriptor = make_gmma_desc<major>(part);
  std::cout << "\n= " << name << ".descriptor 1 " << descriptor << std::endl;
}
int main() {
  showProduct<SM80_16x8x16_F32F16F16F32_TN>("m16n8k16");
  showProduct<SM80_16x8x8_F32F16F16F32_TN>("m16n8k8");
  showProduct<SM80_16x8x8_F32TF32TF32F32_TN>("tf32");
  showProduct<MMA_64x64x16_F32F16F16_RS<Major::K, Major::K>>("wgmma");
  showMove<SM75_U32x4_LDSM_N>("ldmatrix");
  showMove<SM75_U16x8_LDSM_T>("ldmatrix.trans");
  showMove<SM90_U32x4_STSM_N>("stmatrix");
  showMove<SM90_U16x8_STSM_T>("stmatrix.trans");
  showTile<Major::K>("k0", Layout_K_INTER_Atom<half_t>());
  showTile<Major::K>("k32", Layout_K_SW32_Atom<half_t>());
  showTile<Major::K>("k64", Layout_K_SW64_Atom<half_t>());
  showTile<Major::K>("k128", Layout_K_SW128_Atom<half_t>());
  showTile<Major::MN>("mn0", Layout_MN_INTER_Atom<half_t>());
  showTile<Major::MN>("mn32", Layout_MN_SW32_Atom<half_t>());
  showTile<Major::MN>("mn64", Layout_MN_SW64_Atom<half_t>());
  showTile<Major::MN>("mn128", Layout_MN_SW128_Atom<half_t>());
}
"""
SWIZZLES = [0, 32, 64, 128]


@pytest.fixture(scope="module")
def cute(tmp_path_factory):
    program = tmp_path_factory.mktemp("cute") / "layouts"
    folders = [
        importlib.metadata.distribution(wheel).locate_file(folder)
        for wheel, folder in [
            ("nvidia-mathdx", "nvidia/mathdx/external/cutlass/include"),
            ("nvidia-cuda-cccl", "nvidia/cu13/include/cccl"),
            ("nvidia-cuda-runtime", "nvidia/cu13/include"),
        ]
    ]
    includes = [f"-isystem{folder}" for folder in folders]
    line = ["clang++-22", "-std=c++17", *includes, "-xc++", "-", "-o", program]
    subprocess.run(line, input=PROGRAM, text=True, check=True)
    # CuTe also complains that the host has no shared memory, and describes address 0.
    lines = subprocess.check_output(program, text=True).splitlines()
    return {
        name: np.array([int(value) for value in values], np.uint64).reshape(int(rows), -1)
        for _, name, rows, *values in (line.split() for line in lines if line.startswith("="))
    }


def matrices(*shapes):
    """Small integers, so that every sum is exact."""
    random = np.random.default_rng(0)
    return [random.integers(-30, 31, shape).astype(np.float32) for shape in shapes]


def fragments(matrix, layout, dtype=np.float32):
    """Each thread's words. CuTe numbers a matrix's elements down its columns."""
    return np.ascontiguousarray(matrix.ravel("F")[layout], dtype).view(np.uint32)


@pytest.mark.parametrize(
    ("name", "depth", "kind"), [("m16n8k16", 16, "f16"), ("m16n8k8", 8, "f16"), ("tf32", 8, "tf32")]
)
def test_mma(cute, name, depth, kind):
    a, b, c = matrices((16, depth), (8, depth), (16, 8))
    dtype = np.float16 if kind == "f16" else np.float32
    parts = [
        fragments(a, cute[f"{name}.a"], dtype),
        fragments(b, cute[f"{name}.b"], dtype),
        fragments(c, cute[f"{name}.c"]),
    ]
    in_a, in_b, _ = (part.shape[1] for part in parts)
    words = in_a + in_b + 4
    body = f"mad.wide.u32 %from, %t, {4 * words}, %in;"
    body += "".join(f"ld.global.b32 %r{i}, [%from+{4 * i}];" for i in range(words))
    body += f"""mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32 {registers("d", 4)},
        {registers("r", in_a)}, {registers("r", in_b, in_a)}, {registers("r", 4, in_a + in_b)};"""
    run = Run(body + store(4), np.hstack(parts), threads=32, stride=16)
    np.testing.assert_array_equal(run.output(), fragments(a @ b.T + c, cute[f"{name}.c"]).ravel())


@pytest.mark.parametrize("name", ["ldmatrix", "ldmatrix.trans", "stmatrix", "stmatrix.trans"])
def test_matrix_moves(cute, name):
    words = registers("d", 4)
    move = f"{name}.sync.aligned.m8n8.x4.shared.b16"
    put, get = (move, "ld.shared.v4.b32") if name.startswith("st") else ("st.shared.v4.b32", move)
    body = f"""ld.global.v4.b32 {words}, [%from];
        {put} [%slot], {words};
        bar.sync 0;
        {get} {words}, [%slot];"""
    data = cute[f"{name}.from"].astype(np.uint16)
    run = Run(body + store(4), data, threads=32, stride=16, target="sm_90")
    np.testing.assert_array_equal(run.output(np.uint16), cute[f"{name}.to"].ravel())


@pytest.mark.parametrize("a_in_registers", [False, True])
@pytest.mark.parametrize("swizzle", SWIZZLES)
@pytest.mark.parametrize("major", ["k", "mn"])
def test_wgmma(cute, major, swizzle, a_in_registers):
    # A is the tile's first 64 lines and B the rest, both from a depth of 16.
    places = cute[f"{major}{swizzle}"]
    (tile,) = matrices(places.shape)
    a, b = tile[:64, 16:32], tile[64:, 16:32]
    image = np.empty(tile.size, np.float16)
    image[places] = tile
    descriptor = int(cute[f"{major}{swizzle}.descriptor"][0, 0])
    transposes = ", 1" if major == "mn" else ", 0"
    copies = "".join(
        f"""ld.global.v4.b32 {registers("r", 4)}, [%from+{at}];
        st.shared.v4.b32 [%slot+{at}], {registers("r", 4)};"""
        for at in range(0, 128, 16)
    )
    body = f"""{copies}
        mad.wide.u32 %rd0, %t, 16, %in;
        ld.global.v4.b32 {registers("r", 4)}, [%rd0+{image.nbytes}];
        shr.u32 %r4, %tile, 4;
        cvt.u64.u32 %rd0, %r4;
        add.u64 %rd1, %rd0, {descriptor + int(places[0, 16]) // 8};
        add.u64 %rd2, %rd0, {descriptor + int(places[64, 16]) // 8};
        fence.proxy.async;
        bar.sync 0;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {registers("d", 32)},
            {registers("r", 4) if a_in_registers else "%rd1"}, %rd2, 0, 1, 1
            {transposes * (1 if a_in_registers else 2)};
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;"""
    data = np.append(image.view(np.uint32), fragments(a, cute["wgmma.a"], np.float16))
    run = Run(body + store(32), data, threads=128, stride=128, target="sm_90a")
    np.testing.assert_array_equal(run.output(), fragments(a @ b.T, cute["wgmma.c"]).ravel())


@pytest.mark.parametrize("swizzle", SWIZZLES)
def test_tma(cute, swizzle):
    row_bytes = swizzle or 16
    places = cute[f"k{swizzle}"][:, : row_bytes // 2]
    box = np.arange(places.size, dtype=np.uint16).reshape(places.shape)
    barrier = f"[%tile+{box.nbytes}]"
    body = f"""@%first mbarrier.init.shared.b64 {barrier}, 1;
        bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, {barrier}, {box.nbytes};
        @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%tile], [%map, {{0, 0}}], {barrier};
        WAIT: mbarrier.try_wait.parity.shared.b64 %p0, {barrier}, 0;
        @!%p0 bra WAIT;"""
    body += "".join(f"ld.shared.b32 %d{i}, [%slot+{4 * i}];" for i in range(row_bytes // 4))
    options = {"threads": 128, "stride": row_bytes, "shared": box.nbytes + 8, "target": "sm_90"}
    run = Run(body + store(row_bytes // 4), box, tensor=(box.shape, swizzle), **options)
    np.testing.assert_array_equal(run.output(np.uint16)[places], box)
