// The warpgroup that fills the stages of a Hopper GEMM.

#include "ToGPU/NVIDIA/Producer.h"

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

  /// Gets ready for the shards that no earlier K tile has reached.
  void openShards(Int kTile) const {
    e.when(entersShard(kTile), [&] {
      Int row = block.getWeightRow(kTile);
      weight.await(row, row + layout.rows);
      if (hasMaps())
        e.when(threads.thread.equals(0), [&] {
          acquireTensorMap(e, getMap(getLastRow(kTile)));
          // Only a staged shard can have been written since the launch.
          e.when(weight.shards.isStaged(getLastRow(kTile)),
                 [&] { fenceAllForAsync(e); });
        });
    });
  }

  /// TMA stops at the edges of a shard, but not at those of a window on it.
  Int canMap(Int kTile) const {
    if (!hasMaps())
      return matrix.isAligned;
    Int endByte = (block.getWeightByte(kTile) + layout.bytes)
                      .min(e.i32(getPitch()) - getFirstByte());
    return weight.shards.getShard(getFirstRow(kTile))
               .equals(weight.shards.getShard(getLastRow(kTile))) &
           (getLastRow(kTile) < matrix.rows + weight.firstRow) &
           (endByte <= matrix.bytes);
  }

  void copyByThreads(Int kTile, Int turn) const {
    TileCopier(e, threads, layout, matrix)
        .copyFrugally(ring.getWeight(turn, part), block.getWeightRow(kTile),
                      block.getWeightByte(kTile));
    // The stage is not full until these copies have landed.
    ring.full.holdForCopies(turn);
  }

  void copyByMap(Int kTile, Int turn) const {
    Int row = getFirstRow(kTile);
    copyByTma(e, getMap(row), layout, ring.getWeight(turn, part),
              weight.shards.getRowInShard(row),
              block.getWeightByte(kTile) + getFirstByte(), ring.full.get(turn));
  }

private:
  /// In the whole parameter: the first and last rows of a K tile.
  Int getFirstRow(Int kTile) const {
    return block.getWeightRow(kTile) + weight.firstRow;
  }
  Int getLastRow(Int kTile) const {
    return (getFirstRow(kTile) + (layout.rows - 1)).min(weight.allRows - 1);
  }
  Int getFirstByte() const {
    return countBytes(matrix.type, weight.firstColumn);
  }

  Value getMap(Int row) const {
    Int first = weight.shards.getShard(row) * std::ssize(block.gemm.products);
    return getTensorMap(e, block.maps, first + weight.product + 1);
  }

  Int entersShard(Int kTile) const {
    Int isFirst = kTile.equals(block.firstKTile);
    if (block.gemm.axis == 1)
      return isFirst;
    return isFirst |
           weight.shards.getShard(getLastRow(kTile)) >
               weight.shards.getShard((getFirstRow(kTile) - 1).max(0));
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
    e.loop(block.firstKTile, block.endKTile, 1, [&](Int kTile) {
      for (const WeightLoader &weight : weights)
        weight.openShards(kTile);
      fill(kTile);
    });
  }

private:
  void setBox(StringRef name, const SharedTile &layout, int64_t pitch) const {
    e.setBox(name, {layout.rows, layout.getPanelWidth(), pitch});
  }

  Value getInputMap() const { return getTensorMap(e, block.maps, e.i32(0)); }

  void fill(Int kTile) const {
    Int turn = kTile - block.firstKTile;
    Int inputByte = kTile * tiling.input.bytes;
    SmallVector<Int> areMapped;
    for (const WeightLoader &weight : weights)
      areMapped.push_back(weight.canMap(kTile));
    ring.empty.waitForPrevious(turn);

    for (auto [weight, isMapped] : llvm::zip(weights, areMapped))
      e.when(!isMapped, [&] { weight.copyByThreads(kTile, turn); });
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
        e.when(isMapped, [&] { weight.copyByMap(kTile, turn); });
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
