// A tile of a matrix in shared memory, and how threads copy one there.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_SHAREDTILE_H
#define DIECAST_CONVERSION_TOGPU_EMIT_SHAREDTILE_H

#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit {

/// Rows of bytes, cut into panels at most 128 bytes wide that lie end to end.
/// A panel is row-major, and each chunk's position in its line of 128 bytes is
/// XORed with the line's number, so one chunk from each of 8 rows covers all
/// banks. TMA and wgmma call that the swizzle of the panel's width.
struct SharedTile {
  int64_t rows = 0;
  /// Of a row: 32, 64, or a multiple of 128.
  int64_t bytes = 0;

  int64_t getSize() const { return rows * bytes; }
  int64_t getPanelWidth() const { return std::min<int64_t>(bytes, 128); }
  int64_t getPanelSize() const { return rows * getPanelWidth(); }

  /// The address of a byte in row `row + moreRows`. The pattern repeats after 8
  /// rows; `moreRows`, a multiple of that, thus costs no register.
  mlir::Value locate(Emitter &e, mlir::Value tile, Int row, Int byte,
                     int64_t moreRows = 0) const;
};

/// A window on a row-major matrix in global memory.
struct Matrix {
  /// The address of the window's first byte in one of its rows.
  std::function<mlir::Value(Int row)> getRow;
  Int rows;
  Int bytes;
  DType type = DType::F32;
  /// Whether every row begins at a multiple of 16 bytes.
  Int isAligned;
};

/// Copies tiles of a matrix, with zeros where they reach past it. Aligned rows
/// go by `cp.async`, which the caller commits; others through registers.
class TileCopier {
public:
  TileCopier(Emitter &e, ThreadGroup threads, SharedTile layout, Matrix matrix)
      : e(e), threads(threads), layout(layout), matrix(std::move(matrix)) {}

  /// Promises that every tile begins at this row, so that the rows' addresses
  /// are found only once.
  void keepRows(Int firstRow);

  void copy(mlir::Value tile, Int firstRow, Int firstByte) const;
  /// Like `copy`, in a loop that needs few registers.
  void copyFrugally(mlir::Value tile, Int firstRow, Int firstByte) const;

private:
  /// One thread's part of a tile at one turn.
  struct Chunk {
    mlir::Value source;
    mlir::Value destination;
    /// How many of its bytes lie in the matrix.
    Int size;
  };

  int64_t countTurns() const;
  Int getRowInTile(Int turn) const;
  mlir::Value findRow(Int row) const;
  Chunk findChunk(mlir::Value tile, Int firstRow, Int firstByte,
                  Int turn) const;
  void copyAsync(const Chunk &chunk) const;
  void copyByElements(const Chunk &chunk) const;

  Emitter &e;
  ThreadGroup threads;
  SharedTile layout;
  Matrix matrix;
  /// For each turn, after `keepRows`.
  Values keptRows;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_SHAREDTILE_H
