// The arguments of an attention kernel, and the part of the work that a block
// has.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_QUERYBLOCK_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_QUERYBLOCK_H

#include "ToGPU/Attention/Attention.h"

namespace diecast::emit::attention {

struct KeyRange {
  Int begin, end;
};

/// A lane's values for each of its rows.
using RowValues = llvm::SmallVector<Values>;

/// For a loop or a branch to carry them.
Values joinRows(const RowValues &rows);
RowValues splitRows(llvm::ArrayRef<mlir::Value> values, size_t rows);

/// One tile of the rows of one head of keys, and one split of those keys. Rows
/// are counted from the tile's first.
///
/// Scores are laid out as the sums of an `mma.sync`, in fp32 too: lane 4g + t
/// has row g of every 8 of its warp, and keys 2t and 2t + 1 of every 8.
struct QueryBlock {
  /// Adds the kernel's arguments.
  QueryBlock(Kernel &kernel, const Attention &attention, const Tiling &tiling);
  /// Sets the fields from `tile` to `rowCount`, for the block of that number.
  void findTile(Int block);

  int64_t countLaneRows() const { return tiling.tile.warpRows / 8; }
  int64_t countLaneKeys() const { return tiling.tile.warpKeys / 4; }
  int64_t countLaneSums() const { return tiling.values.columns / 4; }
  Int getLaneRow(int64_t index) const { return warpRow + lane / 4 + 8 * index; }
  /// In a tile of keys, the lane's first, and how far another is from that.
  Int getFirstLaneKey() const { return warpKey + inQuad * 2; }
  static int64_t getKeyOffset(int64_t index) {
    return index / 2 * 8 + index % 2;
  }

  Int getQuery(Int row) const { return (firstRow + row) / group; }
  /// A row of the query, the result or the mask.
  mlir::Value locateRow(const Operand &operand, mlir::Value base,
                        Int row) const;
  /// Row `position + more` of the key or the value.
  mlir::Value locateKey(const Operand &operand, mlir::Value base, Int position,
                        int64_t more) const;
  mlir::Value getStages() const {
    return e.advance(shared, tiling.queries.getSize());
  }

  /// Each warp's two 32-bit values, from the lane of this one's number. They go
  /// through the stages, which must be idle.
  llvm::SmallVector<Values> exchange(mlir::Value first,
                                     mlir::Value second) const;

  Kernel &e;
  const Attention &attention;
  const Tiling &tiling;
  ThreadGroup threads;
  mlir::Value query, key, value, mask, result, partials, shared;
  Int batch, keyHeads, group, queries, keys, splits;
  /// In i64, as they were given.
  Int shift, window;

  /// `tile` counts the tiles of all heads.
  Int tile, split, item, keyHead;
  /// Among the rows of the head of keys, and how many of the tile's exist.
  Int firstRow, rowCount;
  /// The warp's first row, and its first key in a tile of keys.
  Int warpRow, warpKey;
  Int lane, inQuad;

private:
  /// In bytes, or 0 if the operand lacks that axis.
  Int getStride(const Operand &operand, char axis, Int heads) const;
};

} // namespace diecast::emit::attention

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_QUERYBLOCK_H
