// The warpgroup that fills the stages of a Hopper GEMM.

#include "ToGPU/Gemm/Producer.h"

#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;

namespace diecast::emit {

namespace {

/// Brings in the weight's tiles for one part of the block's tile.
class WeightLoader {
public:
  WeightLoader(const GemmBlock &block, const Ring &ring, ThreadGroup threads,
               int64_t part)
      : block(block), e(block.e), layout(block.tiling.weight), ring(ring),
        threads(threads), part(part), weight(block.getWeight(e.i32(part))),
        matrix(block.weights[part]) {}

  bool hasMaps() const { return matrix.isAligned.getConstant() != 0; }
  int64_t getPitch() const { return weight.shards.getPitch(); }

  /// Gets ready for the shards that no earlier step has reached.
  void openShards(Int step) const {
    e.when(entersShard(step), [&] {
      Int row = block.getWeightRow(step);
      weight.await(row, row + layout.rows);
      if (hasMaps())
        e.when(threads.thread.equals(0), [&] {
          acquireTensorMap(e, getMap(getLastRow(step)));
          // Only a staged shard can have been written since the launch.
          e.when(weight.shards.isStaged(getLastRow(step)),
                 [&] { fenceAllForAsync(e); });
        });
    });
  }

  /// TMA stops at the edges of a shard, but not at those of a window on it.
  Int canMap(Int step) const {
    if (!hasMaps())
      return matrix.isAligned;
    Int endByte = (block.getWeightByte(step) + layout.bytes)
                      .min(e.i32(getPitch()) - getFirstByte());
    return weight.shards.getShard(getFirstRow(step))
               .equals(weight.shards.getShard(getLastRow(step))) &
           (getLastRow(step) < matrix.rows + weight.firstRow) &
           (endByte <= matrix.bytes);
  }

  void copyByThreads(Int step, Int turn) const {
    TileCopier(e, threads, layout, matrix)
        .copyFrugally(ring.getWeight(turn, part), block.getWeightRow(step),
                      block.getWeightByte(step));
    // The stage is not full until these copies have landed.
    NVVM::CpAsyncMBarrierArriveOp::create(e, ring.full.get(turn),
                                          /*noinc=*/false);
  }

  void copyByMap(Int step, Int turn) const {
    Int row = getFirstRow(step);
    copyByTma(e, getMap(row), layout, ring.getWeight(turn, part),
              weight.shards.getRowInShard(row),
              block.getWeightByte(step) + getFirstByte(), ring.full.get(turn));
  }

private:
  /// In the whole parameter: the first and last rows of a step's tile.
  Int getFirstRow(Int step) const {
    return block.getWeightRow(step) + weight.firstRow;
  }
  Int getLastRow(Int step) const {
    return (getFirstRow(step) + (layout.rows - 1)).min(weight.allRows - 1);
  }
  Int getFirstByte() const { return weight.firstColumn * matrix.elementBytes; }

  Value getMap(Int row) const {
    Int first = weight.shards.getShard(row) * std::ssize(block.gemm.products);
    return getTensorMap(e, block.maps, first + weight.product + 1);
  }

  Int entersShard(Int step) const {
    Int isFirst = step.equals(block.firstStep);
    if (block.gemm.axis == 1)
      return isFirst;
    return isFirst | weight.shards.getShard(getLastRow(step)) >
                         weight.shards.getShard((getFirstRow(step) - 1).max(0));
  }

  const GemmBlock &block;
  Kernel &e;
  const SharedTile &layout;
  const Ring &ring;
  ThreadGroup threads;
  int64_t part;
  Weight weight;
  const Matrix &matrix;
};

class Producer {
public:
  Producer(const GemmBlock &block, const Ring &ring, ThreadGroup threads)
      : block(block), e(block.e), tiling(block.tiling), ring(ring),
        threads(threads), isLeader(threads.thread.equals(0)),
        mapsInput(block.input.isAligned.getConstant() != 0) {
    for (int64_t part : llvm::seq(tiling.parts))
      weights.emplace_back(block, ring, threads, part);
  }

  void emit() const {
    if (mapsInput) {
      setBox(annotation::inputBox, tiling.input,
             *block.input.bytes.getConstant());
      e.when(isLeader, [&] { acquireTensorMap(e, getInputMap()); });
    }
    if (weights[0].hasMaps())
      setBox(annotation::shardBox, tiling.weight, weights[0].getPitch());
    e.loop(block.firstStep, block.endStep, 1, [&](Int step) {
      for (const WeightLoader &weight : weights)
        weight.openShards(step);
      fill(step);
    });
  }

private:
  void setBox(StringRef name, const SharedTile &layout, int64_t pitch) const {
    e.setBox(name, {layout.rows, layout.getPanelWidth(), pitch});
  }

  Value getInputMap() const { return getTensorMap(e, block.maps, e.i32(0)); }

  void fill(Int step) const {
    Int turn = step - block.firstStep;
    Int inputByte = step * tiling.input.bytes;
    SmallVector<Int> areMapped;
    for (const WeightLoader &weight : weights)
      areMapped.push_back(weight.canMap(step));
    ring.empty.waitForPrevious(turn);

    for (auto [weight, isMapped] : llvm::zip(weights, areMapped))
      e.when(!isMapped, [&] { weight.copyByThreads(step, turn); });
    if (!mapsInput) {
      TileCopier(e, threads, tiling.input, block.input)
          .copyFrugally(ring.getInput(turn), block.firstRow, inputByte);
      fenceSharedForAsync(e);
    }
    // This also keeps any thread from falling a whole phase behind the leader.
    threads.synchronize(e);

    e.when(isLeader, [&] {
      Int bytes = e.i32(mapsInput ? tiling.input.getSize() : 0);
      for (Int isMapped : areMapped)
        bytes = bytes + isMapped.toI32() * tiling.weight.getSize();
      ring.full.arriveExpecting(turn, bytes);
      for (auto [weight, isMapped] : llvm::zip(weights, areMapped))
        e.when(isMapped, [&] { weight.copyByMap(step, turn); });
      if (mapsInput)
        copyByTma(e, getInputMap(), tiling.input, ring.getInput(turn),
                  block.firstRow, inputByte, ring.full.get(turn));
    });
  }

  const GemmBlock &block;
  Kernel &e;
  const Tiling &tiling;
  const Ring &ring;
  ThreadGroup threads;
  Int isLeader;
  bool mapsInput;
  std::vector<WeightLoader> weights;
};

} // namespace

void emitProducer(const GemmBlock &block, const Ring &ring,
                  const ThreadGroup &threads) {
  Producer(block, ring, threads).emit();
}

} // namespace diecast::emit
