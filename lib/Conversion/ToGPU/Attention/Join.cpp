// Joins a tile's partial results, and writes its rows.

#include "ToGPU/Attention/Softmax.h"
#include "ToGPU/Emit/Collectives.h"
#include "diecast/Dialect/IR/Dialect.h"

#include <numeric>

using namespace mlir;

namespace diecast::emit::attention {

namespace {

/// The sums go through shared memory. That brings together the warps that
/// divided the keys, and lets a short loop write whole lines of the result.
class Join {
public:
  Join(const QueryBlock &block, const OnlineSoftmax &softmax)
      : block(block), softmax(softmax), e(block.e), attention(block.attention),
        tile(block.tiling.tile), layout(block.tiling.sums),
        threadsPerRow(tile.keyWarps > 1 ? e.getWarpSize()
                                        : 4 * block.tiling.sumRun),
        run(std::gcd(attention.valueDepth, int64_t(4))) {
    // A thread past the end of the row repeats the last one's work.
    Int first = block.threads.thread % threadsPerRow * run;
    for (int64_t skip = 0; skip < attention.valueDepth;
         skip += threadsPerRow * run)
      columns.push_back(skip + threadsPerRow * run <= attention.valueDepth
                            ? first + skip
                            : (first + skip).min(attention.valueDepth - run));
  }

  void emit(const Partials &rows) const {
    share(rows);
    block.threads.synchronize(e);
    auto finishAlone = [&] {
      forEachRow([&](Int row) { write(row, mergeWarps(row)); });
    };
    e.when(block.splits.equals(1), finishAlone, [&] { finishWithOthers(); });
  }

private:
  void share(const Partials &rows) const {
    int64_t sumRun = block.tiling.sumRun;
    Int warpsBefore = block.warpKey / tile.warpKeys;
    for (auto [index, row] : llvm::enumerate(rows)) {
      Value start = locateShared(warpsBefore, block.getLaneRow(index));
      Value own = e.advance(start, block.inQuad * (sumRun * 4));
      for (int64_t sum = 0; sum < block.countLaneSums(); sum += sumRun)
        e.store(ArrayRef(row.sums).slice(sum, sumRun),
                layout.move(e, own, 0, 4 * sum));
      // A store as wide as the others meets no bank conflict either.
      Values statistics{row.peak, row.total};
      statistics.resize(sumRun, row.total);
      e.when(block.inQuad.equals(0), [&] {
        e.store(statistics, layout.move(e, start, 0, layout.columns));
      });
    }
  }

  void finishWithOthers() const {
    forEachRow([&](Int row) { leavePartial(row, mergeWarps(row)); });
    e.when(
        arrivesLast(e, block.threads, block.tile, block.splits, block.shared),
        [&] { forEachRow([&](Int row) { write(row, mergeSplits(row)); }); });
  }

  void forEachRow(function_ref<void(Int)> body) const {
    e.loop(block.threads.thread / threadsPerRow, block.rowCount,
           block.threads.size / threadsPerRow, body);
  }

  Value locateShared(Int warp, Int row) const {
    return layout.locate(e, block.shared, warp * tile.countRows() + row,
                         e.i32(0));
  }

  /// A part has only as many rows as the fullest tile.
  Value locatePartial(Int split, Int row) const {
    Int rows = (block.queries * block.group).min(tile.countRows());
    return e.advance(block.partials,
                     ((block.tile * block.splits + split) * rows + row) *
                         (attention.getPartialPitch() * 4));
  }

  /// This thread's columns of a row, whose peak is in column `peakColumn`.
  Partial load(Value start, int64_t peakColumn) const {
    Type f32 = e.getF32Type();
    Values statistics = e.load(f32, 2, e.advance(start, peakColumn * 4));
    Partial row{statistics[0], statistics[1], {}};
    for (Int column : columns)
      row.sums.append(e.load(f32, run, e.advance(start, column * 4)));
    return row;
  }

  void store(ArrayRef<Value> values, Value start, DType type) const {
    for (auto [index, column] : llvm::enumerate(columns))
      e.store(values.slice(index * run, run),
              e.advance(start, column * getByteWidth(type)));
  }

  Partial mergeWarps(Int row) const {
    auto loadWarp = [&](int64_t warp) {
      return load(locateShared(e.i32(warp), row), layout.columns);
    };
    Partial merged = loadWarp(0);
    for (int64_t warp : llvm::seq<int64_t>(1, tile.keyWarps))
      merged = softmax.merge(merged, loadWarp(warp));
    return merged;
  }

  int64_t getPeakColumn() const { return attention.getPartialPitch() - 4; }

  void leavePartial(Int row, const Partial &partial) const {
    Value start = locatePartial(block.split, row);
    store(partial.sums, start, DType::F32);
    e.store(Values{partial.peak, partial.total},
            e.advance(start, getPeakColumn() * 4));
  }

  Partial mergeSplits(Int row) const {
    auto addSplit = [&](Int split, const Values &merged) {
      return flatten(
          softmax.merge(unflatten(merged, 1)[0],
                        load(locatePartial(split, row), getPeakColumn())));
    };
    // Unrolled, the loads of several splits are under way at once.
    int64_t sums = columns.size() * run;
    Values merged =
        e.loop(e.i32(0), block.splits, 1, flatten(softmax.start(sums)),
               addSplit, /*unroll=*/sums <= 8 ? 8 : 2);
    return unflatten(merged, 1)[0];
  }

  void write(Int row, const Partial &whole) const {
    const Operand &result = attention.result;
    Values values = softmax.finish(whole);
    for (Value &value : values)
      value = e.round(value, getFloatType(e.getContext(), result.type));
    store(values, block.locateRow(result, block.result, row), result.type);
  }

  const QueryBlock &block;
  const OnlineSoftmax &softmax;
  Kernel &e;
  const Attention &attention;
  const Tile &tile;
  const PaddedTile &layout;
  int64_t threadsPerRow;
  /// This thread has `run` neighbouring columns from each of `columns`.
  int64_t run;
  SmallVector<Int> columns;
};

} // namespace

void writeResult(const QueryBlock &block, const OnlineSoftmax &softmax,
                 const Partials &rows) {
  Join(block, softmax).emit(rows);
}

} // namespace diecast::emit::attention
