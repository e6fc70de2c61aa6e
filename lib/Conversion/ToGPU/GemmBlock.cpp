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

Matrix GemmBlock::getInput(Value base) const {
  Matrix matrix = getDenseMatrix(e, base, batch, m, k, gemm.compute);
  if (route)
    matrix.getRow = [this, getRow = matrix.getRow](Int row) {
      return getRow(route->getRow(row));
    };
  return matrix;
}

Matrix GemmBlock::getWindow(Int rows, Int columns) const {
  const Gemm::Window &window = *gemm.parameter;
  int64_t width = getByteWidth(window.encoding.format.element);
  int64_t pitch = route ? window.encoding.shape[2] * width : shards->getPitch();
  int64_t firstByte = window.firstColumn * width;
  // An expert's matrix is one row of the parameter.
  Value matrix = route ? shards->getRowAddress(route->expert) : nullptr;
  auto getRow = [=, this](Int rowInWindow) {
    Int row = rowInWindow + gemm.parameter->firstRow;
    return e.advance(matrix ? e.advance(matrix, row.toI64() * pitch)
                            : shards->getRowAddress(row),
                     firstByte);
  };
  return {getRow, rows, columns * width, width,
          e.constant((pitch | firstByte) % chunkBytes == 0, e.getI1Type())};
}

GemmBlock::GemmBlock(Kernel &kernel, const Gemm &gemm, const Tiling &tiling)
    : e(kernel), gemm(gemm), tiling(tiling) {
  Value inputBase = e.addPointer();
  Value weightBase = gemm.parameter ? nullptr : e.addPointer();
  Value routes = gemm.hasExperts() ? e.addPointer() : nullptr;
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

  findTile(routes);
  input = getInput(inputBase);
  auto [rows, columns] = gemm.axis == 1 ? std::pair(n, k) : std::pair(k, n);
  weight = shards ? getWindow(rows, columns)
                  : getDenseMatrix(e, weightBase, batch, rows, columns,
                                   gemm.compute);
  if (tiling.tile.engine == Engine::Wgmma &&
      (input.isAligned | weight.isAligned).getConstant() != 0)
    maps = e.addPointer();
  e.addStatus();
}

void GemmBlock::findTile(Value routes) {
  split = e.block % splits;
  tile = e.block / splits;
  Int steps = k.ceilDiv(tiling.depth);
  auto getStart = [&](Int part) {
    return (steps.toI64() * part / splits).toI32();
  };
  firstStep = getStart(split);
  endStep = getStart(split + 1);

  Int rowTiles = countRowTiles(gemm, tiling, m);
  Int featureTiles = n.ceilDiv(tiling.tile.features);
  batch = shards ? e.i32(0) : tile / (rowTiles * featureTiles);
  Int inItem = tile - batch * rowTiles * featureTiles;
  Int bandStart = inItem / (featureTiles * rowTilesInBand) * rowTilesInBand;
  Int inBand = inItem - bandStart * featureTiles;
  Int height = (rowTiles - bandStart).min(rowTilesInBand);
  Int featureTile = inBand / height;
  // Each rank begins with its own rows, while the others' are on their way,
  // and no two ranks then read from one owner at once.
  if (shards && !routes && gemm.axis == 1) {
    Int local =
        (shards->getLocalRow() - gemm.parameter->firstRow).max(0).min(n);
    featureTile =
        (featureTile + local.ceilDiv(tiling.tile.features)) % featureTiles;
  }
  firstFeature = featureTile * tiling.tile.features;
  Int rowTile = bandStart + inBand % height;
  hasWork = e.constant(1, e.getI1Type());
  if (routes) {
    route.emplace(e, routes, gemm.parameter->encoding.getNumRows(),
                  tiling.tile.rows, rowTile);
    rowTile = route->tile;
    m = route->rows;
    hasWork = m > 0;
  }
  firstRow = rowTile * tiling.tile.rows;
}

Int GemmBlock::getWeightRow(Int step) const {
  return gemm.axis == 1 ? firstFeature : step * tiling.depth;
}

Int GemmBlock::getWeightByte(Int step) const {
  return (gemm.axis == 1 ? step * tiling.depth : firstFeature) *
         weight.elementBytes;
}

Value GemmBlock::loadScale(Int feature, Int position) const {
  const Gemm::Window &window = *gemm.parameter;
  Int row = (gemm.axis == 1 ? feature : position) + window.firstRow;
  Int column = (gemm.axis == 1 ? position : feature) + window.firstColumn;
  if (!route)
    return shards->loadScale(row, column);
  return shards->loadScale(route->expert,
                           row * window.encoding.shape[2] + column);
}

Int GemmBlock::getResultRow(Int row) const {
  return route ? route->getRow(row).toI64() : batch.toI64() * m + row;
}

void GemmBlock::awaitWeight(Int first, Int end) const {
  if (!shards || gemm.k == 0)
    return;
  if (route)
    return shards->await(route->expert);
  Int endRow = (getWeightRow(end - 1) + tiling.weight.rows).min(weight.rows);
  shards->await(getWeightRow(first) + gemm.parameter->firstRow,
                endRow + (gemm.parameter->firstRow - 1));
}

} // namespace diecast::emit
