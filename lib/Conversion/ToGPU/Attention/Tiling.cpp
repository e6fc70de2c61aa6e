// Fits a chip's tiles for attention to a head.

#include "ToGPU/Attention/Attention.h"

using namespace mlir;

namespace diecast::emit::attention {

/// The pitch is an odd multiple of `accessBytes`, what one access takes from a
/// row, so that neighbouring rows lie in different banks.
static PaddedTile layOut(DType type, int64_t rows, int64_t depth,
                         int64_t accessBytes, int64_t moreColumns = 0) {
  int64_t columns = llvm::alignTo(depth, 16);
  int64_t accesses = llvm::divideCeil(
      (columns + moreColumns) * getByteWidth(type), accessBytes);
  return {type, rows, columns, (accesses | 1) * accessBytes};
}

Tiling::Tiling(const Attention &attention, const Tile &tile,
               const gpuabi::Target &chip)
    : tile(tile), threads(tile.rowWarps * tile.keyWarps * chip.warpSize),
      sumRun(attention.usesTensorCores() ? 2 : 4) {
  // Keys and values arrive in their own dtype, and are converted as they are
  // read. Only between bf16 and fp16 is that done as they are copied.
  auto getCopiedType = [&](const Operand &operand) {
    return attention.usesTensorCores() && operand.type != DType::F32
               ? attention.compute
               : operand.type;
  };
  bool readsKeysInPairs =
      attention.usesTensorCores() && attention.key.type == DType::F32;
  queries = layOut(attention.compute, tile.countRows(), attention.depth, 16);
  keys = layOut(getCopiedType(attention.key), tile.countKeys(), attention.depth,
                readsKeysInPairs ? 32 : 16);
  values = layOut(getCopiedType(attention.value), tile.countKeys(),
                  attention.valueDepth, 16);
  sums = layOut(DType::F32, tile.keyWarps * tile.countRows(),
                attention.valueDepth, 16 * sumRun, /*moreColumns=*/sumRun);
}

int64_t Tiling::getSharedBytes() const {
  return std::max(queries.getSize() + tile.stages * getStageBytes(),
                  sums.getSize());
}

/// A warp of 32 rows has no registers to spare for copying keys and values,
/// nor, unless its heads are shallow, for each row's part of a mask.
static bool fitsRegisters(const Attention &attention, const Tiling &tiling) {
  int64_t depth = std::max(attention.depth, attention.valueDepth);
  bool copiesAsync =
      tiling.keys.takesAsync(attention.key.type, attention.depth) &&
      tiling.values.takesAsync(attention.value.type, attention.valueDepth);
  bool masksRows = attention.mask && (attention.mask->layout.contains('q') ||
                                      attention.mask->layout.contains('h'));
  return depth <= tiling.tile.mostDepth &&
         (tiling.tile.warpRows < 32 ||
          (copiesAsync && (!masksRows || depth <= 80)));
}

static Tiling fit(const Attention &attention, std::span<const Tile> table,
                  const gpuabi::Target &chip) {
  for (const Tile &tile : table.first(table.size() - 1)) {
    Tiling tiling(attention, tile, chip);
    if (fitsRegisters(attention, tiling) &&
        tiling.getSharedBytes() <= chip.getSharedBytes(tile.residentBlocks))
      return tiling;
  }
  return {attention, table.back(), chip};
}

SmallVector<Tiling, 2> chooseTilings(const Attention &attention,
                                     const gpuabi::Target &chip) {
  const gpuabi::AttentionTiles &tiles = attention.usesTensorCores()
                                            ? chip.tensorCoreAttention
                                            : chip.fp32Attention;
  return {fit(attention, tiles.fewRows, chip),
          fit(attention, tiles.manyRows, chip)};
}

Int countMostSplits(const Attention &attention, const Tile &tile,
                    const gpuabi::Target &chip, Int tiles) {
  // A probability needs the total of all keys, and no block waits for another.
  if (!attention.dividesLater())
    return tiles.like(1);
  // One block joins all parts of a tile, so that must stay a short job.
  constexpr int64_t mostJoinedRows = 1024;
  int64_t slots = std::min(chip.multiprocessors * tile.residentBlocks,
                           gpuabi::Status::numTickets);
  return (tiles.like(slots) / tiles.max(1))
      .min(mostJoinedRows / std::max<int64_t>(tile.countRows(), 16))
      .max(1);
}

Int countUsefulSplits(const Tile &tile, Int keys) {
  // A shorter part would move about as many bytes of results as of keys.
  return keys.ceilDiv(std::max<int64_t>(128, 4 * tile.countRows())).max(1);
}

} // namespace diecast::emit::attention
