// Presents a window of a sharded matrix as runs of whole spans.

#ifndef DIECAST_KERNELS_CPU_DRIVER_WINDOW_H
#define DIECAST_KERNELS_CPU_DRIVER_WINDOW_H

#include "diecast/Kernels/Backend.h"
#include "diecast/Kernels/Range.h"

namespace diecast::cpu {

/// Indices are relative to the window.
class Window {
public:
  /// The most runs that `visit` passes on at once.
  static constexpr int64_t maxRuns = 64;

  /// The weight of `gemm`.
  Window(const Gemm &gemm, const Tiles &tiles);
  /// All of an unsharded matrix, or the `rows` that `rowIndices` lists. `shard`
  /// must outlive the window.
  Window(const Shard &shard, DType element, int64_t rows, int64_t columns,
         const Tiles &tiles, const int64_t *rowIndices = nullptr);

  /// Calls `use(runs, row, span)` on pieces that together cover `rows` and
  /// `columns`; `row` and `span` say where a piece starts among those.
  ///
  /// Rows past the window are zeros. A last, partial span is copied and padded
  /// with zeros, so that no microkernel needs a mask or reads past a shard.
  template <typename Use> void visit(Range rows, Range columns, Use use) const {
    int64_t spans = columns.size() / spanValues;
    int64_t rest = columns.size() - spans * spanValues;
    rows.forEach(maxRuns, [&](Range batch) {
      std::array<const std::byte *, maxRuns> starts;
      findStarts(batch, columns.begin, starts.data());
      int64_t row = batch.begin - rows.begin;
      if (spans > 0)
        use(Runs{starts.data(), batch.size(), spans, pitch}, row, 0);
      if (rest == 0)
        return;
      alignas(cacheLineBytes) std::byte copies[maxRuns][maxSpanBytes];
      for (int64_t run = 0; run < batch.size(); ++run) {
        std::memset(copies[run], 0, getBytes(spanValues));
        std::memcpy(copies[run], starts[run] + getBytes(spans * spanValues),
                    getBytes(rest));
        starts[run] = copies[run];
      }
      use(Runs{starts.data(), batch.size(), 1, 0}, row, spans);
    });
  }

  /// Appends an address in each cache line of `rows` and `columns`, as far as
  /// `limit` allows, and returns the new end of the list.
  const std::byte **listLines(Range rows, Range columns, const std::byte **list,
                              const std::byte **limit) const;

private:
  /// A span of pairs, stored as fp32.
  static constexpr int64_t maxSpanBytes = 2 * sizeof(float) * spanWords;

  int64_t getBytes(int64_t values) const {
    return countBytes(matrix.element, values);
  }

  /// Calls `use(shard, rowInShard)` for each of `rows`.
  template <typename Use> void forEachRow(Range rows, Use use) const;
  void findStarts(Range rows, int64_t column, const std::byte **starts) const;

  ShardedMatrix matrix;
  const int64_t *rowIndices = nullptr;
  int64_t firstRow = 0;
  int64_t firstColumn = 0;
  int64_t numRows;
  int64_t spanValues;
  /// The bytes of a row of the matrix.
  int64_t pitch = getBytes(matrix.columns);
};

} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_DRIVER_WINDOW_H
