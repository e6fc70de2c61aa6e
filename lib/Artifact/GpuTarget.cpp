// The table of GPUs, with their tensor-core instructions and their tiles.

#include "diecast/Artifact/GpuTarget.h"

#include <algorithm>

namespace diecast::gpuabi {

using enum DType;
using enum Engine;

// clang-format off
constexpr MatrixInstruction ampereInstructions[] = {
    // engine    m    n   k  A     B     sums
    {Warp,      16,   8, 16, BF16, BF16, F32},
    {Warp,      16,   8, 16, F16,  F16,  F32}};
constexpr MatrixInstruction hopperInstructions[] = {
    {Warp,      16,   8, 16, BF16, BF16, F32},
    {Warp,      16,   8, 16, F16,  F16,  F32},
    {Warpgroup, 64, 256, 16, BF16, BF16, F32},
    {Warpgroup, 64, 256, 16, F16,  F16,  F32}};

// Few rows wait on memory, so they take long rows of the weight, and several
// blocks on each multiprocessor. Many rows wait on arithmetic, and take as many
// accumulators as registers allow.
constexpr GemmTile gemmTiles[] = {
    // engine  rows  features  depth  least  warps  stages  resident
    {Fma,        16,       64,    64,    32,     4,      4,        3},
    {Fma,       128,      128,    32,    32,     4,      3,        1},
    {Warp,       16,       64,   128,    64,     4,      4,        3},
    {Warp,       64,      128,    64,    64,     4,      4,        2},
    {Warp,      128,      128,    64,    64,     4,      4,        2},
    {Warpgroup,  16,      128,   128,    64,     8,      8,        2},
    {Warpgroup,  64,      128,   128,    64,     8,      8,        1},
    {Warpgroup, 128,      128,    64,    64,     8,      8,        1},
    {Warpgroup, 256,      128,    64,    64,     8,      8,        1}};

// Few rows wait on memory, so their warps divide the keys and keep several
// tiles in flight. Many rows wait on arithmetic, and each warp takes as many of
// them as registers allow, to use a fragment of keys twice.
//   warps for     a warp's           resident  most
//   rows  keys   rows  keys  stages    blocks  depth
constexpr AttentionTile fewRowsOnTensorCores[] = {
    {   1,    4,    16,   16,      2,        2,   256},
    {   1,    4,    16,   16,      2,        1,   256},
    {   1,    4,    16,   16,      1,        1,   256},
    {   1,    2,    16,   16,      1,        1,   256}};
constexpr AttentionTile manyRowsOnTensorCores[] = {
    {   4,    1,    32,   64,      1,        2,    64},
    {   4,    1,    32,   48,      1,        2,   128},
    {   8,    1,    16,   64,      1,        1,   256},
    {   4,    1,    16,   32,      1,        1,   256}};
constexpr AttentionTile fewRowsInFp32[] = {
    {   1,    4,     8,   16,      2,        2,   256},
    {   1,    4,     8,    8,      2,        2,   256},
    {   1,    4,     8,    8,      2,        1,   256},
    {   1,    4,     8,    8,      1,        1,   256}};
constexpr AttentionTile manyRowsInFp32[] = {
    {   4,    1,    32,   32,      1,        2,    64},
    {   4,    1,    16,   32,      1,        2,   128},
    {   4,    1,    16,   32,      1,        1,   128},
    {   4,    1,    16,   16,      1,        1,   256}};

/// Gives a target the tiles above, for lack of any that are tuned for it.
static constexpr Target withCommonTiles(Target target) {
  target.gemmTiles = gemmTiles;
  target.tensorCoreAttention = {fewRowsOnTensorCores, manyRowsOnTensorCores};
  target.fp32Attention = {fewRowsInFp32, manyRowsInFp32};
  return target;
}

// PTX 8.1 brings fp8 conversions and more than 4 KiB of arguments, and 8.3 the
// fences for tensor maps.
constexpr Target table[] = {
    withCommonTiles({ // A100
        .name = "sm_80", .capability = 80, .ptx = 81, .cuda = "12.1",
        .multiprocessors = 108, .sharedKiB = 164, .memoryGiB = 80,
        .instructions = ampereInstructions}),
    withCommonTiles({ // A10
        .name = "sm_86", .capability = 86, .ptx = 81, .cuda = "12.1",
        .multiprocessors = 72, .sharedKiB = 100, .memoryGiB = 24,
        .instructions = ampereInstructions}),
    withCommonTiles({ // L40S
        .name = "sm_89", .capability = 89, .ptx = 81, .cuda = "12.1",
        .multiprocessors = 142, .sharedKiB = 100, .memoryGiB = 48,
        .convertsE4M3 = true,
        .instructions = ampereInstructions}),
    withCommonTiles({ // H100
        .name = "sm_90a", .capability = 90, .isSpecific = true,
        .ptx = 83, .cuda = "12.3",
        .multiprocessors = 132, .sharedKiB = 228, .memoryGiB = 80,
        .convertsE4M3 = true, .hasTensorMaps = true,
        .instructions = hopperInstructions}),
    withCommonTiles({ // B200
        .name = "sm_100", .capability = 100, .ptx = 86, .cuda = "12.8",
        .multiprocessors = 148, .sharedKiB = 228, .memoryGiB = 180,
        .convertsE4M3 = true, .hasTensorMaps = true,
        .instructions = ampereInstructions}),
    withCommonTiles({ // RTX 5090
        .name = "sm_120", .capability = 120, .ptx = 87, .cuda = "12.8",
        .multiprocessors = 170, .sharedKiB = 100, .memoryGiB = 32,
        .convertsE4M3 = true, .hasTensorMaps = true,
        .instructions = ampereInstructions})};
// clang-format on

constinit const std::span<const Target> targets = table;

static_assert(std::ranges::is_sorted(table, {}, &Target::capability),
              "the runtime suggests the last target that a device runs");

/// What the kernels take for granted: their lanes hold the fragments of a
/// 16 x 8 x 16 product, and only fp32 operands can do without tensor cores.
static constexpr bool suitsKernels(const Target &target) {
  auto hasTiles = [&](Engine engine) {
    return std::ranges::count(target.gemmTiles, engine, &GemmTile::engine) > 0;
  };
  auto isUsable = [&](const MatrixInstruction &it) {
    return hasTiles(it.engine) &&
           (it.engine != Warpgroup || target.hasTensorMaps);
  };
  auto multiplies = [&](DType type) {
    return std::ranges::any_of(target.instructions, [&](const auto &it) {
      return it.engine == Warp && it.m == 16 && it.n == 8 && it.k == 16 &&
             it.a == type && it.b == type && it.sums == F32;
    });
  };
  return target.warpSize == 32 && hasTiles(Fma) && multiplies(BF16) &&
         multiplies(F16) && std::ranges::all_of(target.instructions, isUsable);
}
static_assert(std::ranges::all_of(table, suitsKernels));

bool Target::runsOn(int deviceCapability) const {
  return isSpecific ? deviceCapability == capability
                    : deviceCapability >= capability;
}

int64_t Target::getSharedBytes(int64_t residentBlocks) const {
  // The driver keeps 1 KiB for each block.
  return sharedKiB * 1024 / residentBlocks - 1024;
}

const MatrixInstruction *Target::findInstruction(Engine engine, DType a,
                                                 DType b) const {
  for (const MatrixInstruction &it : instructions)
    if (it.engine == engine && it.a == a && it.b == b)
      return &it;
  return nullptr;
}

Engine Target::chooseEngine(DType compute, bool fitTensorMaps) const {
  if (fitTensorMaps && findInstruction(Warpgroup, compute, compute))
    return Warpgroup;
  return findInstruction(Warp, compute, compute) ? Warp : Fma;
}

int64_t Target::getRowsPerPass(DType compute) const {
  Engine engine = chooseEngine(compute, /*fitTensorMaps=*/true);
  int64_t rows = 0;
  for (const GemmTile &tile : gemmTiles)
    if (tile.engine == engine)
      rows = tile.rows;
  return rows;
}

const Target *findTarget(std::string_view name) {
  auto found = std::ranges::find(targets, name, &Target::name);
  return found == targets.end() ? nullptr : &*found;
}

std::string listTargets() {
  std::string names;
  for (const Target &target : targets)
    names.append(names.empty() ? "" : ", ").append(target.name);
  return names;
}

} // namespace diecast::gpuabi
