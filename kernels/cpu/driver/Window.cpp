// Finds a window's rows in the table of shards.

#include "driver/Window.h"

namespace diecast::cpu {

/// Stands in for the rows that pad the contraction of a [k, n] weight, and for
/// those that pad the input. Zero bits are zero in every element type.
constexpr std::array<std::byte, maxBlockChannels * sizeof(float)> zeroRow{};

Window::Window(const Gemm &gemm, const Tiles &tiles)
    : matrix(gemm.weight), firstRow(gemm.firstRow),
      firstColumn(gemm.firstColumn),
      numRows(gemm.contractionAxis == 1 ? gemm.n : gemm.k),
      spanValues(tiles.getSpanValues()) {}

Window::Window(const Shard &shard, DType element, int64_t rows, int64_t columns,
               const Tiles &tiles, const int64_t *rowIndices)
    : matrix{&shard, rows, columns, element}, rowIndices(rowIndices),
      numRows(rows), spanValues(tiles.getSpanValues()) {}

template <typename Use> void Window::forEachRow(Range rows, Use use) const {
  if (rows.empty())
    return;
  int64_t rowsPerShard = matrix.rowsPerShard;
  const Shard *shard = matrix.shards + (firstRow + rows.begin) / rowsPerShard;
  int64_t row = (firstRow + rows.begin) % rowsPerShard;
  for (int64_t left = rows.size(); left > 0; ++shard, row = 0) {
    int64_t end = std::min(rowsPerShard, row + left);
    left -= end - row;
    for (Shard current = *shard; row < end; ++row)
      use(current, row);
  }
}

void Window::findStarts(Range rows, int64_t column,
                        const std::byte **starts) const {
  Range inside = Range{0, numRows}.slice(rows.begin, rows.size());
  std::fill(starts + inside.size(), starts + rows.size(), zeroRow.data());
  int64_t offset = getBytes(firstColumn + column);
  // Copies, which the stores cannot alias, so that the loop is vectorised.
  forEachRow(inside, [&starts, offset, indices = rowIndices,
                      bytes = pitch](const Shard &shard, int64_t row) {
    *starts++ = static_cast<const std::byte *>(shard.data) +
                (indices ? indices[row] : row) * bytes + offset;
  });
}

const std::byte **Window::listLines(Range rows, Range columns,
                                    const std::byte **list,
                                    const std::byte **limit) const {
  int64_t offset = getBytes(firstColumn + columns.begin);
  int64_t bytes = getBytes(columns.size());
  if (bytes == 0)
    return list;
  int64_t room = (limit - list) / (divideUp(bytes, cacheLineBytes) + 1);
  forEachRow(rows.slice(rows.begin, room), [&](const Shard &shard,
                                               int64_t row) {
    const auto *start =
        static_cast<const std::byte *>(shard.data) + row * pitch + offset;
    int64_t skew = reinterpret_cast<uintptr_t>(start) % cacheLineBytes;
    *list++ = start;
    for (int64_t at = cacheLineBytes - skew; at < bytes; at += cacheLineBytes)
      *list++ = start + at;
  });
  return list;
}

} // namespace diecast::cpu
