// The GEMM in which every warp both copies and multiplies.

#include "ToGPU/Emit/Widen.h"
#include "ToGPU/Gemm/Fragments.h"

using namespace mlir;

namespace diecast::emit {

static Values multiplyOnTensorCores(const GemmBlock &block,
                                    const Fragments &fragments,
                                    const Fragments::Stage &stage,
                                    Values sums) {
  const Tiling &tiling = block.tiling;
  for (int64_t depth = 0; depth < tiling.depth;
       depth += tiling.instruction->k) {
    SmallVector<Values> a = fragments.loadWeights(stage, depth);
    for (int64_t row = 0; row < tiling.tile.rows; row += 16) {
      Values b = fragments.loadInput(stage.input, row, depth);
      for (int64_t fragment : llvm::seq(tiling.countFragments()))
        for (int64_t next : {0, 1})
          block.e.target.multiply(
              block.e, *tiling.instruction, a[fragment],
              ArrayRef(b).slice(2 * next, 2),
              MutableArrayRef(sums).slice(
                  fragments.findSum(fragment, row + 8 * next, 0, 0), 4));
    }
  }
  return sums;
}

/// Tensor cores would cut fp32 operands to tf32.
static Values multiplyInFp32(const GemmBlock &block, const Fragments &fragments,
                             const Fragments::Stage &stage, Values totals) {
  Emitter &e = block.e;
  const Tiling &tiling = block.tiling;
  int64_t first = 0;
  auto addFourTerms = [&](Int depth, Values sums) {
    SmallVector<Values> weights;
    Values scales =
        fragments.getPositionScales(stage, first, depth, {0, 1, 2, 3});
    for (int64_t i : llvm::seq(2 * tiling.countFragments())) {
      weights.push_back(
          fragments.loadWeightFloats(stage.weight, i / 2, i % 2, depth));
      if (Value scale = fragments.getScale(stage, i / 2, i % 2, first))
        scales.assign(4, scale);
      for (auto [weight, scale] : llvm::zip(weights.back(), scales))
        weight = applyScale(e, weight, scale);
    }
    for (int64_t row = 0; row < tiling.tile.rows; row += 8)
      for (int odd : {0, 1}) {
        Values inputs = fragments.loadInputFloats(stage.input, row, odd, depth);
        for (auto [i, ofFeature] : llvm::enumerate(weights)) {
          Value &sum = sums[fragments.findSum(i / 2, row, i % 2, odd)];
          for (auto [x, w] : llvm::zip(inputs, ofFeature))
            sum = LLVM::FMAOp::create(e, x, w, sum);
        }
      }
    return sums;
  };
  for (; first < tiling.depth; first += tiling.scaleDepth)
    totals = e.loop(e.i32(first), e.i32(first + tiling.scaleDepth), 4, totals,
                    addFourTerms);
  return totals;
}

static void computeTile(const GemmBlock &block) {
  Kernel &e = block.e;
  const Tiling &tiling = block.tiling;
  ThreadGroup threads{e.thread, tiling.countThreads()};
  Fragments fragments(block, threads);
  Value shared = e.allocateShared(tiling.workBytes);
  auto getStage = [&](Int kTile) {
    Value input = e.advance(shared, (kTile - block.firstKTile) % tiling.stages *
                                        tiling.getStageBytes());
    return std::pair(input, e.advance(input, tiling.input.getSize()));
  };

  TileCopier inputs(e, threads, tiling.input, block.input);
  inputs.keepRows(block.firstRow);
  std::vector<TileCopier> weights;
  for (const Matrix &weight : block.weights) {
    weights.emplace_back(e, threads, tiling.weight, weight);
    if (block.gemm.axis == 1)
      weights.back().keepRows(block.firstFeature);
  }
  // Past the end a group is empty, so that the count in flight stays the same.
  auto fetch = [&](Int kTile) {
    e.when(kTile < block.endKTile, [&] {
      auto [input, weight] = getStage(kTile);
      for (int64_t part : llvm::seq(tiling.parts))
        weights[part].copy(e.advance(weight, part * tiling.weight.getSize()),
                           block.getWeightRow(kTile),
                           block.getWeightByte(kTile));
      inputs.copy(input, block.firstRow, kTile * tiling.input.bytes);
    });
    e.target.commitCopies(e);
  };

  int64_t ahead = tiling.stages - 1;
  auto multiplyStage = [&](Int kTile, const Values &sums,
                           const Values &scales) {
    e.target.awaitCopies(e, ahead - 1);
    // Now this K tile has arrived for all, and all have left the previous
    // stage.
    threads.synchronize(e);
    fetch(kTile + ahead);
    auto [input, weight] = getStage(kTile);
    Fragments::Stage stage = fragments.getStage(input, weight, scales);
    return tiling.instruction
               ? multiplyOnTensorCores(block, fragments, stage, sums)
               : multiplyInFp32(block, fragments, stage, sums);
  };

  block.awaitWeights(block.firstKTile, block.endKTile);
  e.loop(block.firstKTile, block.firstKTile + ahead, 1, fetch);
  emitEpilogue(block, threads, shared, fragments.accumulate(multiplyStage));
}

void emitPipelinedGemm(Kernel &e, const Gemm &gemm, const Tiling &tiling) {
  GemmBlock block(e, gemm, tiling);
  e.when(block.hasWork, [&] { computeTile(block); });
}

} // namespace diecast::emit
