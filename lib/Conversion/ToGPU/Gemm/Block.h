// The arguments of a GEMM kernel, and the part of the work that a block has.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_BLOCK_H
#define DIECAST_CONVERSION_TOGPU_GEMM_BLOCK_H

#include "ToGPU/Gemm/Routes.h"
#include "ToGPU/Gemm/Weight.h"

namespace diecast::emit {

struct GemmBlock {
  /// Adds the kernel's arguments.
  GemmBlock(Kernel &kernel, const Gemm &gemm, const Tiling &tiling);

  /// The product that has a part of this block's tile, and its parameter.
  Choice getProduct(Int part) const { return {e, firstProduct + part}; }
  Weight getWeight(Int part) const;

  /// Where a K tile begins in each of `weights`.
  Int getWeightRow(Int kTile) const;
  Int getWeightByte(Int kTile) const;

  /// Waits for the shards that hold all parts' weights for the K tiles from
  /// `first` to just before `end`.
  void awaitWeights(Int first, Int end) const;

  /// Where a row of the matrix `input` lies among all rows of the result.
  Int getResultRow(Int row) const;

  Kernel &e;
  const Gemm &gemm;
  const Tiling &tiling;

  /// The tensor maps of a warpgroup's kernel. Null unless an operand's rows are
  /// aligned.
  mlir::Value maps;
  /// One for each product; null if it has none.
  Values biases;
  /// What the epilogue reads besides the products.
  Values operands;
  Values results;
  mlir::Value partialSums;

  /// False in a block to which the experts' rows leave no tile.
  Int hasWork;
  /// This block's item of the batch, or its expert's rows and matrix. Each
  /// part has a weight, which is [n, k] or [k, n].
  Matrix input;
  llvm::SmallVector<Matrix, 2> weights;
  Int m, n, k, splits;
  /// Its tile: a number over all batches and results, and where it begins in
  /// its own.
  Int tile;
  Int firstRow;
  Int firstFeature;
  /// Its part of the contraction, in K tiles.
  Int split;
  Int firstKTile;
  Int endKTile;

private:
  void findTile(mlir::Value routes);
  Int findProduct(Int featureTile);
  Matrix getInput(mlir::Value base) const;

  /// For each product: its parameter, and where its window begins.
  std::vector<ShardTable> tables;
  llvm::SmallVector<Int> firstRows;
  Int firstProduct;
  Int batch;
  std::optional<Route> route;
};

/// Takes the sums of the thread group's warps, laid out as `mma.sync` leaves
/// them, to the result. It uses `shared` once every thread has entered it.
void emitEpilogue(const GemmBlock &block, const ThreadGroup &threads,
                  mlir::Value shared, llvm::ArrayRef<mlir::Value> sums);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_BLOCK_H
