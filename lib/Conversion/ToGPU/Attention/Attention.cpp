// The attention kernel: a block keeps its queries, and streams keys past them.

#include "ToGPU/Attention/Masks.h"
#include "ToGPU/Attention/Products.h"

using namespace mlir;

namespace diecast::emit::attention {

namespace {

/// Copies tiles of keys and of values in turn, each into a ring of its own.
/// The values of a tile arrive during its first product, and later keys during
/// its second, so even a ring of one tile overlaps copies with arithmetic.
class KeyStream {
public:
  KeyStream(const QueryBlock &block, KeyRange range, bool hasValues)
      : block(block), e(block.e), tiling(block.tiling), range(range),
        stages(tiling.tile.stages), hasValues(hasValues) {
    for (int64_t keyTile : llvm::seq(stages)) {
      fetchKeys(e.i32(keyTile));
      if (keyTile + 1 < stages)
        fetchValues(e.i32(keyTile));
    }
  }

  Int countTiles() const {
    return (range.end - range.begin).ceilDiv(tiling.tile.countKeys());
  }

  Int getFirstKey(Int keyTile) const {
    return range.begin + keyTile * tiling.tile.countKeys();
  }

  Value awaitKeys(Int keyTile) const {
    awaitOldest();
    fetchValues(keyTile + (stages - 1));
    return locateKeys(keyTile);
  }

  Value awaitValues(Int keyTile) const {
    awaitOldest();
    fetchKeys(keyTile + stages);
    return locateValues(keyTile);
  }

  /// Afterwards all of shared memory is idle.
  void close() const {
    e.target.awaitCopies(e, 0);
    block.threads.synchronize(e);
  }

private:
  Value locateKeys(Int keyTile) const {
    return e.advance(block.getStages(),
                     keyTile % stages * tiling.getStageBytes());
  }

  Value locateValues(Int keyTile) const {
    return e.advance(locateKeys(keyTile), tiling.keys.getSize());
  }

  /// Then that tile has arrived for all, and all have left the one before it.
  void awaitOldest() const {
    e.target.awaitCopies(e, 2 * stages - 2);
    block.threads.synchronize(e);
  }

  void copy(const Operand &operand, Value base, int64_t depth, Int keyTile,
            const PaddedTile &layout, Value tile) const {
    Int first = getFirstKey(keyTile);
    auto locate = [&](Int row, int64_t more) {
      return block.locateKey(operand, base, first + row, more);
    };
    e.when(first < range.end, [&] {
      layout.copy(e, block.threads, tile,
                  {operand.type, depth, range.end - first, locate});
    });
  }

  // Past the end a group is empty, so that the count in flight stays the same.
  void fetchKeys(Int keyTile) const {
    copy(block.attention.key, block.key, block.attention.depth, keyTile,
         tiling.keys, locateKeys(keyTile));
    e.target.commitCopies(e);
  }

  void fetchValues(Int keyTile) const {
    if (hasValues)
      copy(block.attention.value, block.value, block.attention.valueDepth,
           keyTile, tiling.values, locateValues(keyTile));
    e.target.commitCopies(e);
  }

  const QueryBlock &block;
  Kernel &e;
  const Tiling &tiling;
  KeyRange range;
  int64_t stages;
  bool hasValues;
};

} // namespace

/// They arrive with the first keys.
static void fetchQueries(const QueryBlock &block) {
  const Attention &attention = block.attention;
  auto locate = [&](Int row, int64_t more) {
    return block.locateRow(attention.query, block.query, row + more);
  };
  block.tiling.queries.copy(
      block.e, block.threads, block.shared,
      {attention.query.type, attention.depth, block.rowCount, locate});
  block.e.target.commitCopies(block.e);
}

/// Takes `rows` through all of the block's keys. `weigh` makes the weights of a
/// row's scores; if the rows have sums, the weighted values are added to them.
static void sweep(const QueryBlock &block, const Masks &masks,
                  const OnlineSoftmax &softmax, Partials &rows,
                  function_ref<void(Partial &, Values &)> weigh) {
  bool hasValues = !rows[0].sums.empty();
  KeyStream stream(block, masks.getKeys(), hasValues);
  auto addKeyTile = [&](Int keyTile, const Values &carried) {
    Partials state = unflatten(carried, rows.size());
    RowValues scores = multiplyByKeys(block, stream.awaitKeys(keyTile));
    softmax.prepare(scores);
    masks.apply(scores, stream.getFirstKey(keyTile));
    for (auto [row, ofRow] : llvm::zip(state, scores))
      weigh(row, ofRow);
    Value values = stream.awaitValues(keyTile);
    if (hasValues)
      addWeightedValues(block, scores, values, state);
    return flatten(state);
  };
  Values carried = block.e.loop(block.e.i32(0), stream.countTiles(), 1,
                                flatten(rows), addKeyTile);
  rows = unflatten(carried, rows.size());
  stream.close();
}

/// Probabilities can be rounded only once their row's total is known. This
/// second sweep starts from the peaks and totals that the first has found.
static void sweepWithProbabilities(const QueryBlock &block, const Masks &masks,
                                   const OnlineSoftmax &softmax,
                                   Partials &rows) {
  for (Partial &row : rows) {
    if (block.tiling.tile.keyWarps > 1) {
      SmallVector<Values> ofWarps = block.exchange(row.peak, row.total);
      row = softmax.start(0);
      for (const Values &ofWarp : ofWarps)
        row = softmax.merge(row, {ofWarp[0], ofWarp[1], {}});
    }
    row.sums = softmax.start(block.countLaneSums()).sums;
  }
  sweep(block, masks, softmax, rows,
        [&](Partial &row, Values &scores) { softmax.normalise(row, scores); });
}

void emitAttention(Kernel &kernel, const Attention &attention,
                   const Tiling &tiling) {
  QueryBlock block(kernel, attention, tiling);
  fetchQueries(block);
  Masks masks(block);
  OnlineSoftmax softmax(block);

  Partials rows(
      block.countLaneRows(),
      softmax.start(attention.dividesLater() ? block.countLaneSums() : 0));
  sweep(block, masks, softmax, rows,
        [&](Partial &row, Values &scores) { softmax.advance(row, scores); });
  for (Partial &row : rows)
    softmax.addTotals(row);
  if (!attention.dividesLater())
    sweepWithProbabilities(block, masks, softmax, rows);
  // Kept through the sweep, the block's position would cost registers that the
  // widest tiles lack. The shuffle stops the assembler from reusing it.
  block.findTile(
      kernel.wrap(kernel.target.shuffle(kernel, kernel.block, kernel.i32(0))));
  writeResult(block, softmax, rows);
}

} // namespace diecast::emit::attention
