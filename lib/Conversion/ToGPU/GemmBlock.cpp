// The arguments of a GEMM kernel, and the part of the work that a block has.

#include "Conversion/ToGPU/GemmBlock.h"

using namespace mlir;

namespace diecast::emit {

/// Blocks that run together cover this many tiles of rows, so that they share
/// both operands in the L2 cache.
constexpr int64_t rowTilesInBand = 8;

static Matrix getDenseMatrix(Emitter &e, Value base, Int batch, Int rows,
                             Int columns, DType type) {
  Int pitch = columns * getByteWidth(type);
  Value start = e.advance(base, batch.toI64() * rows * pitch);
  return {[&e, start, pitch](Int row) {
            return e.advance(start, row.toI64() * pitch);
          },
          rows, pitch, getByteWidth(type), (pitch % chunkBytes).equals(0)};
}

static Matrix getWindow(Emitter &e, const ShardTable &shards,
                        const Gemm::Window &window, Int rows, Int columns) {
  int64_t width = getByteWidth(window.encoding.format.element);
  int64_t firstByte = window.firstColumn * width;
  bool isAligned = (shards.getPitch() | firstByte) % chunkBytes == 0;
  return {[&, firstByte](Int row) {
            return e.advance(shards.getRowAddress(row + window.firstRow),
                             firstByte);
          },
          rows, columns * width, width, e.constant(isAligned, e.getI1Type())};
}

GemmBlock::GemmBlock(Kernel &kernel, const Gemm &gemm, const Tiling &tiling)
    : e(kernel), gemm(gemm), tiling(tiling) {
  Value inputBase = e.addPointer();
  Value weightBase = gemm.parameter ? nullptr : e.addPointer();
  bias = gemm.biasType ? e.addPointer() : nullptr;
  if (linalg::GenericOp activation = gemm.activation)
    for (int64_t i = 1; i < activation.getNumDpsInputs(); ++i)
      operands.push_back(e.addPointer());
  result = e.addPointer();
  partialSums = e.addPointer();
  auto addSize = [&](int64_t known) {
    Int given = e.addInteger();
    return ShapedType::isDynamic(known) ? given.toI32() : e.i32(known);
  };
  m = addSize(ShapedType::kDynamic);
  n = addSize(gemm.n);
  k = addSize(gemm.k);
  splits = addSize(ShapedType::kDynamic);
  if (gemm.parameter)
    shards.emplace(e, gemm.parameter->encoding);

  findTile();
  input = getDenseMatrix(e, inputBase, batch, m, k, gemm.compute);
  auto [rows, columns] = gemm.axis == 1 ? std::pair(n, k) : std::pair(k, n);
  weight = shards ? getWindow(e, *shards, *gemm.parameter, rows, columns)
                  : getDenseMatrix(e, weightBase, batch, rows, columns,
                                   gemm.compute);
  if (tiling.tile.engine == Engine::Wgmma &&
      (input.isAligned | weight.isAligned).getConstant() != 0)
    maps = e.addPointer();
  e.addStatus();
}

void GemmBlock::findTile() {
  split = e.block % splits;
  tile = e.block / splits;
  Int steps = k.ceilDiv(tiling.depth);
  auto getStart = [&](Int part) {
    return (steps.toI64() * part / splits).toI32();
  };
  firstStep = getStart(split);
  endStep = getStart(split + 1);

  Int rowTiles = m.ceilDiv(tiling.tile.rows);
  Int featureTiles = n.ceilDiv(tiling.tile.features);
  batch = shards ? e.i32(0) : tile / (rowTiles * featureTiles);
  Int inItem = tile - batch * rowTiles * featureTiles;
  Int bandStart = inItem / (featureTiles * rowTilesInBand) * rowTilesInBand;
  Int inBand = inItem - bandStart * featureTiles;
  Int height = (rowTiles - bandStart).min(rowTilesInBand);
  Int featureTile = inBand / height;
  // Each rank begins with its own rows, while the others' are on their way,
  // and no two ranks then read from one owner at once.
  if (shards && gemm.axis == 1) {
    Int local =
        (shards->getLocalRow() - gemm.parameter->firstRow).max(0).min(n);
    featureTile =
        (featureTile + local.ceilDiv(tiling.tile.features)) % featureTiles;
  }
  firstRow = (bandStart + inBand % height) * tiling.tile.rows;
  firstFeature = featureTile * tiling.tile.features;
}

Int GemmBlock::getWeightRow(Int step) const {
  return gemm.axis == 1 ? firstFeature : step * tiling.depth;
}

Int GemmBlock::getWeightByte(Int step) const {
  return (gemm.axis == 1 ? step * tiling.depth : firstFeature) *
         weight.elementBytes;
}

void GemmBlock::awaitWeight(Int first, Int end) const {
  if (!shards || gemm.k == 0)
    return;
  Int endRow = (getWeightRow(end - 1) + tiling.weight.rows).min(weight.rows);
  shards->await(getWeightRow(first) + gemm.parameter->firstRow,
                endRow + (gemm.parameter->firstRow - 1));
}

} // namespace diecast::emit
