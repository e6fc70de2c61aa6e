// The arguments of a GEMM kernel, and the part of the work that a block has.

#include "ToGPU/Gemm/Block.h"

using namespace mlir;

namespace diecast::emit {

/// Blocks that run together cover this many tiles of rows, so that they share
/// both operands in the L2 cache.
constexpr int64_t rowTilesInBand = 8;

static Matrix getDenseMatrix(Emitter &e, Value base, Int batch, Int rows,
                             Int columns, DType type) {
  Int pitch = countBytes(type, columns);
  Value start = e.advance(base, batch.toI64() * rows * pitch);
  return {[&e, start, pitch](Int row) {
            return e.advance(start, row.toI64() * pitch);
          },
          rows, pitch, type, (pitch % chunkBytes).equals(0)};
}

Matrix GemmBlock::getInput(Value base) const {
  Matrix matrix = getDenseMatrix(e, base, batch, m, k, gemm.compute);
  if (route)
    matrix.getRow = [this, getRow = matrix.getRow](Int row) {
      return getRow(route->getRow(row));
    };
  return matrix;
}

Weight GemmBlock::getWeight(Int part) const {
  return {e,
          gemm,
          tables,
          firstRows,
          getProduct(part),
          route ? std::optional(route->expert) : std::nullopt};
}

GemmBlock::GemmBlock(Kernel &kernel, const Gemm &gemm, const Tiling &tiling)
    : e(kernel), gemm(gemm), tiling(tiling) {
  Value inputBase = e.addPointer();
  Value weightBase = gemm.hasParameters() ? nullptr : e.addPointer();
  Value routes = gemm.hasExperts() ? e.addPointer() : nullptr;
  for (const Gemm::Product &product : gemm.products)
    biases.push_back(product.biasType ? e.addPointer() : nullptr);
  auto addPointers = [&](size_t count) {
    Values pointers;
    while (pointers.size() < count)
      pointers.push_back(e.addPointer());
    return pointers;
  };
  operands = addPointers(gemm.epilogue ? gemm.epilogue->operands.size() : 0);
  results = addPointers(gemm.getAlternatives().size());
  partialSums = e.addPointer();
  auto addSize = [&](int64_t known) {
    Int given = e.addInteger();
    return ShapedType::isDynamic(known) ? given.toI32() : e.i32(known);
  };
  m = addSize(ShapedType::kDynamic);
  n = addSize(gemm.products[0].n);
  k = addSize(gemm.k);
  splits = addSize(ShapedType::kDynamic);
  for (const Gemm::Product &product : gemm.products)
    if (const std::optional<Gemm::Window> &window = product.parameter)
      firstRows.push_back(window->isInLayer() ? addSize(ShapedType::kDynamic) +
                                                    window->getRowInLayer()
                                              : e.i32(window->firstRow));
  for (const Gemm::Product &product : gemm.products)
    if (const std::optional<Gemm::Window> &window = product.parameter)
      tables.emplace_back(e, window->encoding, window->rowAxes);

  findTile(routes);
  input = getInput(inputBase);
  auto [rows, columns] = gemm.axis == 1 ? std::pair(n, k) : std::pair(k, n);
  for (int64_t part : llvm::seq(tiling.parts))
    weights.push_back(weightBase ? getDenseMatrix(e, weightBase, batch, rows,
                                                  columns, gemm.compute)
                                 : getWeight(e.i32(part)).getMatrix());
  if (tiling.tile.engine == Engine::Warpgroup &&
      (input.isAligned | weights[0].isAligned).getConstant() != 0)
    maps = e.addPointer();
  e.addStatus();
}

/// The results' tiles lie side by side. Gives the place of `featureTile` among
/// those of its own result, and makes `n` the width of that.
Int GemmBlock::findProduct(Int featureTile) {
  ArrayRef<Gemm::Product> products = gemm.getAlternatives();
  firstProduct = e.i32(0);
  if (products.size() == 1)
    return featureTile;
  SmallVector<int64_t> starts{0};
  for (const Gemm::Product &product : products.drop_back()) {
    starts.push_back(starts.back() +
                     llvm::divideCeilSigned(product.n, tiling.tile.features));
    firstProduct = firstProduct + (featureTile >= starts.back()).toI32();
  }
  Choice choice(e, firstProduct);
  n = choice.pickNumber(products, std::mem_fn(&Gemm::Product::n));
  return featureTile - choice.pickNumber(starts, [](int64_t it) { return it; });
}

void GemmBlock::findTile(Value routes) {
  split = e.block % splits;
  tile = e.block / splits;
  Int kTiles = k.ceilDiv(tiling.depth);
  auto getStart = [&](Int part) {
    return (kTiles.toI64() * part / splits).toI32();
  };
  firstKTile = getStart(split);
  endKTile = getStart(split + 1);

  Int rowTiles = countRowTiles(gemm, tiling, m);
  Int featureTiles = countFeatureTiles(gemm, tiling, n);
  batch = gemm.hasParameters() ? e.i32(0) : tile / (rowTiles * featureTiles);
  Int inItem = tile - batch * rowTiles * featureTiles;
  Int bandStart = inItem / (featureTiles * rowTilesInBand) * rowTilesInBand;
  Int inBand = inItem - bandStart * featureTiles;
  Int height = (rowTiles - bandStart).min(rowTilesInBand);
  Int featureTile = findProduct(inBand / height);
  int64_t features = tiling.countPartFeatures();
  // Each rank begins with its own rows, while the others' are on their way,
  // and no two ranks then read from one owner at once.
  if (gemm.hasParameters() && !routes && gemm.axis == 1) {
    Weight weight = getWeight(e.i32(0));
    Int local = (weight.shards.getLocalRow() - weight.firstRow).max(0).min(n);
    featureTile = (featureTile + local.ceilDiv(features)) % n.ceilDiv(features);
  }
  firstFeature = featureTile * features;
  Int rowTile = bandStart + inBand % height;
  hasWork = e.constant(1, e.getI1Type());
  if (routes) {
    route.emplace(e, routes, gemm.getEncoding().getNumRows(), tiling.tile.rows,
                  rowTile);
    rowTile = route->tile;
    m = route->rows;
    hasWork = m > 0;
  }
  firstRow = rowTile * tiling.tile.rows;
}

Int GemmBlock::getWeightRow(Int kTile) const {
  return gemm.axis == 1 ? firstFeature : kTile * tiling.depth;
}

Int GemmBlock::getWeightByte(Int kTile) const {
  return countBytes(weights[0].type,
                    gemm.axis == 1 ? kTile * tiling.depth : firstFeature);
}

Int GemmBlock::getResultRow(Int row) const {
  return route ? route->getRow(row).toI64() : batch.toI64() * m + row;
}

void GemmBlock::awaitWeights(Int first, Int end) const {
  if (!gemm.hasParameters() || gemm.k == 0)
    return;
  for (int64_t part : llvm::seq(tiling.parts))
    getWeight(e.i32(part))
        .await(getWeightRow(first), getWeightRow(end - 1) + tiling.weight.rows);
}

} // namespace diecast::emit
