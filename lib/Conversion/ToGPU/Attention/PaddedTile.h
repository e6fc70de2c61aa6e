// Rows of a head in shared memory, and how threads copy them there.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_PADDEDTILE_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_PADDEDTILE_H

#include "ToGPU/Emit/Kernel.h"

namespace diecast::emit::attention {

/// Rows of one length in global memory, in a tensor that is aligned to 16
/// bytes.
struct SourceRows {
  DType type = DType::F32;
  int64_t columns = 0;
  /// At least 1.
  Int count;
  /// The address of row `row + moreRows`.
  llvm::function_ref<mlir::Value(Int row, int64_t moreRows)> locate;
};

/// A row-major tile with a gap after each row, which spreads a column over the
/// banks. Unlike a swizzle, that suits any depth, and leaves all of a lane's
/// addresses at constant distances from each other.
struct PaddedTile {
  DType type = DType::F32;
  int64_t rows = 0;
  /// A multiple of 16.
  int64_t columns = 0;
  /// In bytes.
  int64_t pitch = 0;

  int64_t getSize() const { return rows * pitch; }
  mlir::Value locate(Emitter &e, mlir::Value tile, Int row, Int column) const;
  mlir::Value move(Emitter &e, mlir::Value address, int64_t moreRows,
                   int64_t moreColumns) const;

  /// Whether such rows can be copied by `cp.async`.
  bool takesAsync(DType sourceType, int64_t sourceColumns) const;
  /// Fills the tile, with zeros where it reaches past the source. The caller
  /// commits what goes by `cp.async`; the rest goes through registers, and is
  /// rounded there.
  void copy(Emitter &e, const ThreadGroup &threads, mlir::Value tile,
            const SourceRows &source) const;
};

} // namespace diecast::emit::attention

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_PADDEDTILE_H
