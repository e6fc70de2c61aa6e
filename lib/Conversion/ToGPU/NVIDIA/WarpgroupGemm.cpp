// The Hopper GEMM: one warpgroup copies by TMA, and others multiply by wgmma.

#include "ToGPU/NVIDIA/WarpgroupGemm.h"

#include "ToGPU/Gemm/Fragments.h"
#include "ToGPU/NVIDIA/Producer.h"

using namespace mlir;

namespace diecast::emit {

/// With more sums than this, consumers need the producer's registers.
constexpr int64_t sumsThatFit = 64;
constexpr int producerRegisters = 56;
constexpr int consumerRegisters = 224;

/// One wgmma is always left running while the next fragment is widened, so a
/// stage is given back only after the next stage's first wait.
static Values consume(const GemmBlock &block, const Ring &ring,
                      const ThreadGroup &threads, const Fragments &fragments) {
  Kernel &e = block.e;
  const Tiling &tiling = block.tiling;
  auto multiplyStage = [&](Int kTile, Values sums, const Values &scales) {
    Int turn = kTile - block.firstKTile;
    ring.full.wait(turn);
    Fragments::Stage stage = fragments.getStage(
        ring.getInput(turn), ring.getWeight(turn, 0), scales);
    for (int64_t depth = 0; depth < tiling.depth;
         depth += tiling.instruction->k) {
      sums = startWgmma(e, *tiling.instruction,
                        fragments.loadWeights(stage, depth)[0], tiling.input,
                        stage.input, depth, sums);
      sums = waitForWgmma(e, /*pending=*/1, sums);
      if (depth == 0)
        e.when((turn > 0) & threads.getLane(e).equals(0),
               [&] { ring.empty.arrive(turn - 1); });
    }
    return sums;
  };
  // A path round the loop would join zeros to sums that are in flight, and
  // ptxas would then run each wgmma alone.
  LLVM::AssumeOp::create(e, Value(block.firstKTile < block.endKTile));
  // Such scales are read ahead of what the producer has waited for.
  if (block.gemm.scalesVary())
    block.awaitWeights(block.firstKTile, block.endKTile);
  return waitForWgmma(e, /*pending=*/0, fragments.accumulate(multiplyStage));
}

void emitWarpgroupGemm(Kernel &e, const Gemm &gemm, const Tiling &tiling) {
  GemmBlock block(e, gemm, tiling);
  Ring ring(e, tiling);
  ThreadGroup consumers{e.thread, tiling.tile.warps * e.getWarpSize(),
                        /*barrier=*/1};
  int64_t copiers = tiling.countThreads() - consumers.size;
  ThreadGroup producers{e.thread % copiers, copiers, /*barrier=*/2};
  Fragments fragments(block, consumers);
  e.when(e.thread.equals(0), [&] {
    ring.full.initialize(1);
    ring.empty.initialize(tiling.tile.warps);
    fenceSharedForAsync(e);
  });
  ThreadGroup{e.thread, tiling.countThreads()}.synchronize(e);

  bool movesRegisters = fragments.countSums() > sumsThatFit;
  auto produce = [&] {
    if (movesRegisters)
      releaseRegisters(e, producerRegisters);
    emitProducer(block, ring, producers);
    // A thread must not exit while its copies are in flight.
    e.target.commitCopies(e);
    e.target.awaitCopies(e, 0);
  };
  e.when(e.thread >= consumers.size, produce, [&] {
    if (movesRegisters)
      claimRegisters(e, consumerRegisters);
    emitEpilogue(block, consumers, ring.shared,
                 consume(block, ring, consumers, fragments));
  });
}

} // namespace diecast::emit
