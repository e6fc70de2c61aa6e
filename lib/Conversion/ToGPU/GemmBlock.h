// The arguments of a GEMM kernel, and the part of the work that a block has.

#ifndef DIECAST_CONVERSION_TOGPU_GEMMBLOCK_H
#define DIECAST_CONVERSION_TOGPU_GEMMBLOCK_H

#include "Conversion/ToGPU/Gemm.h"
#include "Conversion/ToGPU/Routes.h"
#include "Conversion/ToGPU/ShardTable.h"

namespace diecast::emit {

struct GemmBlock {
  /// Adds the kernel's arguments.
  GemmBlock(Kernel &kernel, const Gemm &gemm, const Tiling &tiling);

  /// Where a step's tile of the weight begins, in the matrix `weight`.
  Int getWeightRow(Int step) const;
  Int getWeightByte(Int step) const;

  /// Waits for the shards that hold the weight's tiles of the steps from
  /// `first` to just before `end`.
  void awaitWeight(Int first, Int end) const;

  /// The stored bits of the scale at a feature and a position of the
  /// contraction.
  mlir::Value loadScale(Int feature, Int position) const;
  /// Where a row of the matrix `input` lies among all rows of the result.
  Int getResultRow(Int row) const;

  Kernel &e;
  const Gemm &gemm;
  const Tiling &tiling;

  std::optional<ShardTable> shards;
  /// For a wgmma kernel with an operand whose rows are aligned.
  mlir::Value maps;
  mlir::Value bias;
  /// The activation's other operands.
  Values operands;
  mlir::Value result;
  mlir::Value partialSums;

  /// False in a block to which the experts' rows leave no tile.
  Int hasWork;
  /// This block's item of the batch, or its expert's rows and matrix. The
  /// weight is [n, k] or [k, n].
  Matrix input;
  Matrix weight;
  Int m, n, k, splits;
  /// Its tile: a number over all batches, and where it begins.
  Int tile;
  Int firstRow;
  Int firstFeature;
  /// Its part of the contraction, in steps of the tiling's depth.
  Int split;
  Int firstStep;
  Int endStep;

private:
  void findTile(mlir::Value routes);
  Matrix getInput(mlir::Value base) const;
  Matrix getWindow(Int rows, Int columns) const;

  Int batch;
  std::optional<Route> route;
};

/// Takes the sums of the team's warps, laid out as `mma.sync` leaves them, to
/// the result. It uses `shared` once every thread has entered it.
void emitEpilogue(const GemmBlock &block, const Team &team, mlir::Value shared,
                  llvm::ArrayRef<mlir::Value> sums);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMMBLOCK_H
