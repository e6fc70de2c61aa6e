// Fits the table's tiles to a GEMM and a chip.

#include "ToGPU/Gemm/Gemm.h"

#include <numeric>

using namespace mlir;

namespace diecast::emit {

/// With fewer, a block waits for each copy as soon as it has issued it.
constexpr int64_t wantedStages = 3;
/// What the driver keeps for each block, and room for mbarriers.
constexpr int64_t reservedBytes = 1024 + 256;

static constexpr int64_t findMostRows(Engine engine) {
  int64_t rows = 0;
  for (const Tile &tile : tiles)
    rows = tile.engine == engine ? tile.rows : rows;
  return rows;
}

// Reports predict the gathers from these.
static_assert(
    std::ranges::all_of(gpuabi::targets, [](const gpuabi::Target &target) {
      return target.fp32RowsPerPass == findMostRows(Engine::Fma) &&
             target.rowsPerPass ==
                 findMostRows(target.hasWgmma ? Engine::Wgmma : Engine::Mma);
    }));

Tiling::Tiling(const Gemm &gemm, const Tile &tile, const gpuabi::Target &chip)
    : tile(tile), chip(chip), parts(gemm.countParts()),
      residentBlocks(tile.residentBlocks) {
  int64_t width = getByteWidth(gemm.getWeightType());
  depth = std::max(tile.depth / width, tile.leastDepth);
  scaleDepth = depth;
  if (gemm.hasScalePerPosition()) {
    scaleDepth = warpSize;
  } else if (gemm.scalesVary()) {
    scaleDepth = std::gcd(depth, gemm.getScales().getExtent(gemm.axis));
    for (const Gemm::Product &product : gemm.products)
      scaleDepth =
          std::gcd(scaleDepth, gemm.axis == 1 ? product.parameter->firstColumn
                                              : product.parameter->firstRow);
  }
  input = {tile.rows, depth * getByteWidth(gemm.compute)};
  weight = gemm.axis == 1 ? SharedTile{countPartFeatures(), depth * width}
                          : SharedTile{depth, countPartFeatures() * width};

  // The sums, and a row for the scales and the ticket.
  int64_t epilogueBytes = (tile.rows + 1) * getSumPitch() * 4;
  auto getRoom = [&] {
    return chip.sharedKiB * 1024 / residentBlocks - reservedBytes;
  };
  while (residentBlocks > 1 &&
         getRoom() < std::max(wantedStages * getStageBytes(), epilogueBytes))
    --residentBlocks;
  stages = std::min(tile.stages, getRoom() / getStageBytes());
  workBytes = std::max(stages * getStageBytes(), epilogueBytes);
}

int64_t Tiling::countThreads() const {
  return (tile.warps + (tile.engine == Engine::Wgmma ? 4 : 0)) * warpSize;
}

SmallVector<Tiling> chooseTilings(const Gemm &gemm, int capability) {
  const gpuabi::Target &chip = *std::ranges::find(gpuabi::targets, capability,
                                                  &gpuabi::Target::capability);
  Engine engine = Engine::Mma;
  if (gemm.compute == DType::F32)
    engine = Engine::Fma;
  // TMA cannot collect an expert's rows from all over the input.
  else if (chip.hasWgmma && gemm.hasParameters() && !gemm.hasExperts() &&
           gemm.k > 0)
    engine = Engine::Wgmma;
  SmallVector<Tiling> tilings;
  for (const Tile &tile : tiles)
    if (tile.engine == engine)
      tilings.emplace_back(gemm, tile, chip);
  return tilings;
}

Int countRowTiles(const Gemm &gemm, const Tiling &tiling, Int rows) {
  if (!gemm.hasExperts())
    return rows.ceilDiv(tiling.tile.rows);
  return (rows / tiling.tile.rows + gemm.getEncoding().getNumRows()).min(rows);
}

Int countFeatureTiles(const Gemm &gemm, const Tiling &tiling, Int n) {
  Int tiles = n.ceilDiv(tiling.countPartFeatures());
  for (const Gemm::Product &product : gemm.getAlternatives().drop_front())
    tiles = tiles + llvm::divideCeilSigned(product.n, tiling.tile.features);
  return tiles;
}

Int countSplits(const Tiling &tiling, Int tiles, Int k) {
  int64_t slots = std::min(tiling.chip.multiprocessors * tiling.residentBlocks,
                           gpuabi::Status::numTickets);
  // A shorter part would move more bytes of partial sums than of weights.
  int64_t shortest = std::max<int64_t>(256, 16 * tiling.tile.rows);
  return (k.like(slots) / tiles.max(1)).min(k / shortest).max(1);
}

} // namespace diecast::emit
