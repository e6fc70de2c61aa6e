// The Hopper GEMM: one warpgroup copies by TMA, and others multiply by wgmma.

#include "Conversion/ToGPU/Fragments.h"
#include "Conversion/ToGPU/Hopper.h"
#include "Dialect/IR/Annotations.h"

using namespace mlir;

namespace diecast::emit {

/// With more sums than this, consumers need the producer's registers.
constexpr int64_t sumsThatFit = 64;
constexpr int producerRegisters = 56;
constexpr int consumerRegisters = 224;

namespace {

/// The stages, with a barrier for each that says when it is full, and one that
/// says when it is empty again.
struct Ring {
  Ring(Kernel &e, const Tiling &tiling)
      : e(e), tiling(tiling),
        shared(e.allocateShared(tiling.workBytes +
                                2 * tiling.stages * Barriers::bytesEach)),
        full(e, e.advance(shared, tiling.workBytes), tiling.stages),
        empty(e,
              e.advance(shared,
                        tiling.workBytes + tiling.stages * Barriers::bytesEach),
              tiling.stages) {}

  Value getInput(Int turn) const {
    return e.advance(shared, turn % tiling.stages * tiling.getStageBytes());
  }
  Value getWeight(Int turn) const {
    return e.advance(getInput(turn), tiling.input.getSize());
  }

  Kernel &e;
  const Tiling &tiling;
  Value shared;
  Barriers full;
  Barriers empty;
};

/// TMA needs rows at multiples of 16 bytes, and a tile from a single shard. The
/// warpgroup's threads copy all other tiles, to the same layout.
class Producer {
public:
  Producer(const GemmBlock &block, const Ring &ring, Team team)
      : block(block), e(block.e), tiling(block.tiling), shards(*block.shards),
        window(*block.gemm.parameter), ring(ring), team(team),
        isLeader(team.thread.equals(0)),
        mapsInput(block.input.isAligned.getConstant() != 0),
        mapsWeight(block.weight.isAligned.getConstant() != 0) {}

  void emit() const {
    if (mapsInput) {
      setBox(annotation::inputBox, tiling.input,
             *block.input.bytes.getConstant());
      e.when(isLeader, [&] { acquireTensorMap(e, getInputMap()); });
    }
    if (mapsWeight)
      setBox(annotation::shardBox, tiling.weight, shards.getPitch());
    e.loop(block.firstStep, block.endStep, 1, [&](Int step) {
      e.when(entersShard(step), [&] { openShards(step); });
      fill(step);
    });
  }

private:
  void setBox(StringRef name, const SharedTile &layout, int64_t pitch) const {
    e.setBox(name, {layout.rows, layout.getPanelWidth(), pitch});
  }

  /// In the whole parameter: the first and last rows of a step's tile.
  Int getFirstRow(Int step) const {
    return block.getWeightRow(step) + window.firstRow;
  }
  Int getLastRow(Int step) const {
    return (getFirstRow(step) + (tiling.weight.rows - 1))
        .min(window.encoding.getNumRows() - 1);
  }

  Value getInputMap() const { return getTensorMap(e, block.maps, e.i32(0)); }
  Value getWeightMap(Int row) const {
    return getTensorMap(e, block.maps, shards.getShard(row) + 1);
  }

  /// Whether this step's tile ends in a shard that no earlier one has reached.
  Int entersShard(Int step) const {
    Int isFirst = step.equals(block.firstStep);
    if (block.gemm.axis == 1)
      return isFirst;
    return isFirst | shards.getShard(getLastRow(step)) >
                         shards.getShard((getFirstRow(step) - 1).max(0));
  }

  void openShards(Int step) const {
    block.awaitWeight(step, step + 1);
    if (mapsWeight)
      e.when(isLeader, [&] {
        acquireTensorMap(e, getWeightMap(getLastRow(step)));
        // Only a staged shard can have been written since the launch.
        e.when(shards.isStaged(getLastRow(step)), [&] { fenceAllForAsync(e); });
      });
  }

  /// TMA stops at the edges of a shard, but not at those of a window on it.
  Int canMapWeight(Int step) const {
    if (!mapsWeight)
      return block.weight.isAligned;
    Int endByte = (block.getWeightByte(step) + tiling.weight.bytes)
                      .min(shards.getPitch() - getFirstByte());
    return shards.getShard(getFirstRow(step))
               .equals(shards.getShard(getLastRow(step))) &
           (getLastRow(step) < block.weight.rows + window.firstRow) &
           (endByte <= block.weight.bytes);
  }

  int64_t getFirstByte() const {
    return window.firstColumn * block.weight.elementBytes;
  }

  void fill(Int step) const {
    Int turn = step - block.firstStep;
    Int inputByte = step * tiling.input.bytes;
    Int weightByte = block.getWeightByte(step);
    Int isMapped = canMapWeight(step);
    Value full = ring.full.get(turn);
    ring.empty.waitForPrevious(turn);

    e.when(!isMapped, [&] {
      TileCopier(e, team, tiling.weight, block.weight)
          .copyFrugally(ring.getWeight(turn), block.getWeightRow(step),
                        weightByte);
      // The stage is not full until these copies have landed.
      NVVM::CpAsyncMBarrierArriveOp::create(e, full, /*noinc=*/false);
    });
    if (!mapsInput) {
      TileCopier(e, team, tiling.input, block.input)
          .copyFrugally(ring.getInput(turn), block.firstRow, inputByte);
      fenceSharedForAsync(e);
    }
    // This also keeps any thread from falling a whole phase behind the leader.
    team.synchronize(e);

    e.when(isLeader, [&] {
      ring.full.arriveExpecting(
          turn, isMapped.select(e.i32(tiling.weight.getSize()), e.i32(0)) +
                    (mapsInput ? tiling.input.getSize() : 0));
      e.when(isMapped, [&] {
        Int row = getFirstRow(step);
        copyByTma(e, getWeightMap(row), tiling.weight, ring.getWeight(turn),
                  shards.getRowInShard(row), weightByte + getFirstByte(), full);
      });
      if (mapsInput)
        copyByTma(e, getInputMap(), tiling.input, ring.getInput(turn),
                  block.firstRow, inputByte, full);
    });
  }

  const GemmBlock &block;
  Kernel &e;
  const Tiling &tiling;
  const ShardTable &shards;
  const Gemm::Window &window;
  const Ring &ring;
  Team team;
  Int isLeader;
  bool mapsInput;
  bool mapsWeight;
};

} // namespace

/// One wgmma is always left running while the next fragment is widened, so a
/// stage is given back only after the next stage's first wait.
static Values consume(const GemmBlock &block, const Ring &ring,
                      const Team &team, const Fragments &fragments) {
  Kernel &e = block.e;
  const Tiling &tiling = block.tiling;
  auto multiplyStage = [&](Int step, Values sums, const Values &scales) {
    Int turn = step - block.firstStep;
    ring.full.wait(turn);
    Fragments::Stage stage{ring.getInput(turn), ring.getWeight(turn), scales};
    for (int64_t depth = 0; depth < tiling.depth; depth += 16) {
      sums = startWgmma(e, block.gemm.compute,
                        fragments.loadWeights(stage, depth)[0], tiling.input,
                        stage.input, depth, sums);
      sums = waitForWgmma(e, /*pending=*/1, sums);
      if (depth == 0)
        e.when((turn > 0) & team.getLane().equals(0),
               [&] { ring.empty.arrive(turn - 1); });
    }
    return sums;
  };
  // A path round the loop would join zeros to sums that are in flight, and
  // ptxas would then run each wgmma alone.
  LLVM::AssumeOp::create(e, Value(block.firstStep < block.endStep));
  // Such scales are read ahead of what the producer has waited for.
  if (block.gemm.scalesVary())
    block.awaitWeight(block.firstStep, block.endStep);
  return waitForWgmma(e, /*pending=*/0, fragments.accumulate(multiplyStage));
}

void emitSpecialisedGemm(Kernel &e, const Gemm &gemm, const Tiling &tiling) {
  GemmBlock block(e, gemm, tiling);
  Ring ring(e, tiling);
  Team consumers{e.thread, tiling.tile.warps * warpSize, /*barrier=*/1};
  Team producers{e.thread % warpgroupSize, warpgroupSize, /*barrier=*/2};
  Fragments fragments(block, consumers);
  e.when(e.thread.equals(0), [&] {
    ring.full.initialize(1);
    ring.empty.initialize(tiling.tile.warps);
    fenceSharedForAsync(e);
  });
  Team{e.thread, tiling.countThreads()}.synchronize(e);

  auto setRegisters = [&](int count, NVVM::SetMaxRegisterAction action) {
    if (fragments.countSums() > sumsThatFit)
      NVVM::SetMaxRegisterOp::create(e, count, action);
  };
  auto produce = [&] {
    setRegisters(producerRegisters, NVVM::SetMaxRegisterAction::decrease);
    Producer(block, ring, producers).emit();
    // A thread must not exit while its copies are in flight.
    NVVM::CpAsyncCommitGroupOp::create(e);
    NVVM::CpAsyncWaitGroupOp::create(e, 0);
  };
  e.when(e.thread >= consumers.size, produce, [&] {
    setRegisters(consumerRegisters, NVVM::SetMaxRegisterAction::increase);
    emitEpilogue(block, consumers, ring.shared,
                 consume(block, ring, consumers, fragments));
  });
}

} // namespace diecast::emit
