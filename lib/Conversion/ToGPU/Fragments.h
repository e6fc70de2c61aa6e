// Reads a warp's operands from a stage of the pipeline.

#ifndef DIECAST_CONVERSION_TOGPU_FRAGMENTS_H
#define DIECAST_CONVERSION_TOGPU_FRAGMENTS_H

#include "Conversion/ToGPU/Gemm.h"

namespace diecast::emit {

/// The weight is the A operand of an MMA, the only one that wgmma takes from
/// registers; a product is thus computed transposed, features by rows.
///
/// Lane 4g + t has the sums of the features in an MMA's rows g and g + 8, for
/// activation rows 2t and 2t + 1 of every 8. A warp's sums are listed by
/// fragment, then by those 8 rows, then by the half of the fragment.
class Fragments {
public:
  Fragments(Emitter &e, const Gemm &gemm, const Tiling &tiling,
            const Team &team);

  int64_t countSums() const;
  int64_t findSum(int64_t fragment, int64_t row, int half, int odd) const;
  /// Within the tile: this lane's feature, and the first of its rows.
  Int getFeature(int64_t fragment, int half) const;
  Int getFirstRow() const { return inGroup * 2; }
  /// Whether the second half's feature comes right after the first's.
  bool areHalvesAdjacent() const;

  /// The four registers of A, in the compute dtype, for the 16 positions of the
  /// contraction from `depth`.
  Values loadWeight(mlir::Value tile, int64_t fragment, int64_t depth) const;
  /// The two registers of B for 8 rows from `row`, and those for the next 8.
  Values loadInput(mlir::Value tile, int64_t row, int64_t depth) const;

  /// As fp32, 4 positions of the contraction for one feature or one row.
  Values loadWeightFloats(mlir::Value tile, int64_t fragment, int half,
                          Int depth) const;
  Values loadInputFloats(mlir::Value tile, int64_t row, int odd,
                         Int depth) const;

private:
  /// The address of the weight at a feature and a position in the contraction.
  mlir::Value locateWeight(mlir::Value tile, Int feature, Int depth) const;
  Int getFirstFeature(int64_t fragment) const;
  Values loadMatrices(mlir::Value address, int count, bool transpose) const;
  Values loadFp8(mlir::Value tile, int64_t fragment, int64_t depth) const;
  Values loadHalves(mlir::Value tile, int64_t fragment, int64_t depth) const;
  Values loadFloats(mlir::Value tile, int64_t fragment, int64_t depth) const;

  Emitter &e;
  const Gemm &gemm;
  const Tiling &tiling;
  DType element;
  int64_t width;
  Int warp, lane;
  /// g and t.
  Int group, inGroup;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_FRAGMENTS_H
