// Reads a warp's operands from a stage of the pipeline.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_FRAGMENTS_H
#define DIECAST_CONVERSION_TOGPU_GEMM_FRAGMENTS_H

#include "ToGPU/Gemm/Block.h"

namespace diecast::emit {

/// The weight is the A operand of an MMA, the only one that wgmma takes from
/// registers; a product is thus computed transposed, features by rows.
///
/// Lane 4g + t has the sums of the features in an MMA's rows g and g + 8, for
/// activation rows 2t and 2t + 1 of every 8. A warp's sums are listed by
/// fragment, then by those 8 rows, then by the half of the fragment.
class Fragments {
public:
  /// This warp's tiles of a stage, and this lane's scales for them.
  struct Stage {
    mlir::Value input;
    mlir::Value weight;
    Values scales;
  };

  Fragments(const GemmBlock &block, const ThreadGroup &threads);

  /// `weights` is the first part's tile.
  Stage getStage(mlir::Value input, mlir::Value weights, Values scales) const;

  /// Gives the sums after `multiply` has added each of the block's K tiles.
  /// Scales that vary along the contraction come straight from global memory,
  /// and are loaded one K tile ahead.
  Values
  accumulate(llvm::function_ref<Values(Int kTile, Values sums, Values scales)>
                 multiply) const;

  int64_t countSums() const;
  int64_t findSum(int64_t fragment, int64_t row, int half, int odd) const;
  /// The part of the tile that this warp works on.
  Int getPart() const { return part; }
  /// Within that: this lane's feature, and the first of its rows.
  Int getFeature(int64_t fragment, int half) const;
  Int getFirstRow() const { return inGroup * 2; }
  /// Whether the second half's feature comes right after the first's.
  bool areHalvesAdjacent() const;

  /// Each fragment's four registers of A, in the compute dtype, for the 16
  /// positions of the contraction from `depth`.
  llvm::SmallVector<Values> loadWeights(const Stage &stage,
                                        int64_t depth) const;
  /// The two registers of B for 8 rows from `row`, and those for the next 8.
  Values loadInput(mlir::Value tile, int64_t row, int64_t depth) const;

  /// Null unless the contraction has several scale groups.
  mlir::Value getScale(const Stage &stage, int64_t fragment, int half,
                       int64_t depth) const;
  /// None unless each position has a scale. Else those of `first` plus each of
  /// `offsets`, which must lie in the same 32 positions as `depth`. The whole
  /// warp must ask.
  Values getPositionScales(const Stage &stage, int64_t depth, Int first,
                           llvm::ArrayRef<int64_t> offsets) const;

  /// As fp32, 4 positions of the contraction for one feature, unscaled, or for
  /// one row.
  Values loadWeightFloats(mlir::Value tile, int64_t fragment, int half,
                          Int depth) const;
  Values loadInputFloats(mlir::Value tile, int64_t row, int odd,
                         Int depth) const;

private:
  /// The address of the weight at a feature and a position in the contraction.
  mlir::Value locateWeight(mlir::Value tile, Int feature, Int depth) const;
  Int getFirstFeature(int64_t fragment) const;
  Values loadScales(Int kTile) const;
  Values loadFp8(const Stage &stage, int64_t fragment, int64_t depth,
                 llvm::ArrayRef<mlir::Value> positionScales) const;
  Values loadHalves(mlir::Value tile, int64_t fragment, int64_t depth) const;
  Values loadFloats(mlir::Value tile, int64_t fragment, int64_t depth) const;

  const GemmBlock &block;
  Emitter &e;
  const Gemm &gemm;
  const Tiling &tiling;
  DType element;
  Int lane;
  /// The lane's g and t, as the class's comment defines them.
  Int group, inGroup;
  Int part;
  /// The warp's number among those of its part.
  Int warp;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_FRAGMENTS_H
