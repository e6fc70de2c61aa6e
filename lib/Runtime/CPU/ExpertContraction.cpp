// Multiplies each row by the matrix of a stack that its expert number picks.

#include "CPU/ExpertContraction.h"

#include "Plan/Arena.h"
#include "diecast/Support/Arithmetic.h"

#include <numeric>

namespace diecast {

/// The rows of one call, which bound a part's scratch. The kernels decode a
/// weight anew for this many rows in any case.
constexpr int64_t mostRows = 512;
/// Parts meet at multiples of this many channels: whole spans and cache lines.
constexpr int64_t channelUnit = 64;

ExpertContraction::ExpertContraction(const cpu::Gemm &shape, int64_t experts,
                                     int64_t expertsPerShard, cpu::Isa isa,
                                     const ThreadPool &pool)
    : shape(shape), experts(experts), expertsPerShard(expertsPerShard),
      isa(isa) {
  if (shape.m == 0 || shape.n == 0 || experts == 0)
    return;
  this->shape.usualRows = divideUp(shape.m, experts);
  this->shape.resultColumns = shape.n;
  parts =
      Contraction::countParts(shape, shape.m, std::min(shape.m, experts), pool);
  listBytes = roundUp((shape.m + experts + 1) * int64_t(sizeof(int64_t)),
                      ArenaLayout::alignment);
  // Fewer rows can have larger blocks, and so need more.
  cpu::Gemm piece = this->shape;
  for (piece.m = 1; piece.m <= std::min(shape.m, mostRows); ++piece.m)
    scratchStride =
        std::max(scratchStride, cpu::getScratchBytes(isa, piece, 1));
  scratchStride = roundUp(scratchStride, ArenaLayout::alignment);
}

void ExpertContraction::multiply(const Contraction::Operands &operands,
                                 const Piece &piece, std::byte *scratch) const {
  auto skip = [](const void *pointer, int64_t bytes) {
    return static_cast<const std::byte *>(pointer) + bytes;
  };
  const cpu::ShardedMatrix &matrix = shape.weight;
  const cpu::Shard &owner = operands.shards[piece.expert / expertsPerShard];
  int64_t local = piece.expert % expertsPerShard;
  cpu::Shard shard{
      skip(owner.data, countBytes(matrix.element, local * matrix.rowsPerShard *
                                                      matrix.columns)),
      skip(owner.scales,
           matrix.scales.getOffset(local * matrix.scales.perExpert))};

  cpu::Gemm gemm = shape;
  gemm.m = std::ssize(piece.rows);
  gemm.rowIndices = piece.rows.data();
  gemm.n = piece.channels;
  (gemm.contractionAxis == 1 ? gemm.firstRow : gemm.firstColumn) +=
      piece.firstChannel;
  gemm.weight.shards = &shard;
  gemm.input = operands.input;
  if (operands.bias)
    gemm.bias =
        skip(operands.bias, countBytes(gemm.biasType, piece.firstChannel));
  gemm.result = static_cast<std::byte *>(operands.result) +
                piece.firstChannel * getByteWidth(gemm.resultType);
  cpu::packInput(isa, gemm, scratch, 0, 1);
  cpu::multiply(isa, gemm, scratch, 0, 1);
}

/// A counting sort. Expert e gets the `rows` from starts[e] to starts[e + 1].
static void groupRows(const int64_t *chosen, std::span<int64_t> rows,
                      std::span<int64_t> starts) {
  std::ranges::fill(starts, 0);
  for (size_t row = 0; row < rows.size(); ++row)
    ++starts[chosen[row]];
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  for (int64_t row = std::ssize(rows) - 1; row >= 0; --row)
    rows[--starts[chosen[row]]] = row;
}

void ExpertContraction::run(const Contraction::Operands &operands,
                            const int64_t *chosen, std::byte *scratch,
                            const ThreadPool &pool) const {
  if (parts == 0)
    return;
  std::span rows(reinterpret_cast<int64_t *>(scratch), shape.m);
  std::span starts(rows.data() + shape.m, experts + 1);
  groupRows(chosen, rows, starts);

  auto forEachCall = [&](auto function) {
    for (int64_t expert = 0; expert < experts; ++expert)
      for (int64_t at = starts[expert]; at < starts[expert + 1];
           at += mostRows) {
        int64_t count = std::min(starts[expert + 1] - at, mostRows);
        function(expert, rows.subspan(at, count),
                 count + Contraction::rowsToLoad);
      }
  };
  int64_t units = divideUp(shape.n, channelUnit), total = 0;
  forEachCall(
      [&](int64_t, auto, int64_t unitCost) { total += units * unitCost; });

  pool.run(parts, [&](int64_t part) {
    Share share(total, part, parts);
    int64_t done = 0;
    forEachCall([&](int64_t expert, auto some, int64_t unitCost) {
      // A unit belongs to the part in whose share its cost starts.
      auto getChannel = [&](int64_t cost) {
        return std::min(divideUp(std::max<int64_t>(cost - done, 0), unitCost) *
                            channelUnit,
                        shape.n);
      };
      int64_t first = getChannel(share.begin), end = getChannel(share.end);
      if (first < end)
        multiply(operands, {expert, some, first, end - first},
                 scratch + listBytes + part * scratchStride);
      done += units * unitCost;
    });
  });
}

} // namespace diecast
