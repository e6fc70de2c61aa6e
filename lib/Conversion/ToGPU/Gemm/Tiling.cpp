// Fits the table's tiles to a GEMM and a chip.

#include "ToGPU/Gemm/Gemm.h"

#include <numeric>

using namespace mlir;

namespace diecast::emit {

/// With fewer, a block waits for each copy as soon as it has issued it.
constexpr int64_t wantedStages = 3;
/// Room for the barriers of a warpgroup's stages.
constexpr int64_t barrierBytes = 256;

Tiling::Tiling(const Gemm &gemm, const GemmTile &tile,
               const gpuabi::Target &chip)
    : tile(tile), chip(chip), instruction(chip.findInstruction(
                                  tile.engine, gemm.compute, gemm.compute)),
      parts(gemm.countParts()), residentBlocks(tile.residentBlocks) {
  DType codes = gemm.getWeightType();
  depth = std::max(tile.depth * 8 / getBitWidth(codes), tile.leastDepth);
  scaleDepth = depth;
  if (gemm.hasScalePerPosition()) {
    scaleDepth = chip.warpSize;
  } else if (gemm.scalesVary()) {
    scaleDepth = std::gcd(depth, gemm.getScales().getExtent(gemm.axis));
    for (const Gemm::Product &product : gemm.products)
      scaleDepth = std::gcd(
          scaleDepth, gemm.axis == 1 ? product.parameter->firstColumn
                                     : product.parameter->getRowInLayer());
  }
  input = {tile.rows, countBytes(gemm.compute, depth)};
  weight = gemm.axis == 1
               ? SharedTile{countPartFeatures(), countBytes(codes, depth)}
               : SharedTile{depth, countBytes(codes, countPartFeatures())};

  // The sums, and a row for the scales and the ticket.
  int64_t epilogueBytes = (tile.rows + 1) * getSumPitch() * 4;
  auto getRoom = [&] {
    return chip.getSharedBytes(residentBlocks) - barrierBytes;
  };
  while (residentBlocks > 1 &&
         getRoom() < std::max(wantedStages * getStageBytes(), epilogueBytes))
    --residentBlocks;
  stages = std::min(tile.stages, getRoom() / getStageBytes());
  workBytes = std::max(stages * getStageBytes(), epilogueBytes);
}

int64_t Tiling::countThreads() const {
  // A warpgroup's kernel has four more warps, which only copy.
  return (tile.warps + (tile.engine == Engine::Warpgroup ? 4 : 0)) *
         chip.warpSize;
}

std::vector<Tiling> chooseTilings(const Gemm &gemm,
                                  const gpuabi::Target &chip) {
  // TMA cannot collect an expert's rows from all over the input.
  bool fitTensorMaps = gemm.hasParameters() && !gemm.hasExperts() && gemm.k > 0;
  Engine engine = chip.chooseEngine(gemm.compute, fitTensorMaps);
  std::vector<Tiling> tilings;
  for (const GemmTile &tile : chip.gemmTiles)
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
