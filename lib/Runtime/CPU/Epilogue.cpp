// Runs a merged GEMM's elementwise kernel on a piece of its products.

#include "CPU/Epilogue.h"

#include "Backend.h"

namespace diecast {

using namespace schedule;

/// The elements of one call, whose buffers then stay in L1.
constexpr int64_t chunkElements = 16 * cpu::Piece::unit;
constexpr int64_t chunkBytes = chunkElements * sizeof(double);

/// Scratch has a chunk for each buffer, and then their addresses and sizes.
int64_t Epilogue::getScratchBytes(const Dispatch &epilogue) {
  return roundUp(std::ssize(epilogue.sizes) *
                     (chunkBytes + int64_t(sizeof(void *) + sizeof(int64_t))),
                 cpu::cacheLineBytes);
}

/// `chunk` counts through the elements of `block` row by row. For each row's
/// share of it, calls `visit` with that share's start in the chunk, its start
/// in a matrix that is `columns` wide, and its length.
template <typename Visit>
static void forEachRun(const cpu::Block &block, cpu::Range chunk,
                       int64_t columns, const Visit &visit) {
  int64_t channels = block.channels.size();
  int64_t row = block.rows.begin + chunk.begin / channels;
  int64_t skipped = chunk.begin % channels;
  for (int64_t done = 0; done < chunk.size(); ++row, skipped = 0) {
    int64_t count = std::min(channels - skipped, chunk.size() - done);
    visit(done, row * columns + block.channels.begin + skipped, count);
    done += count;
  }
}

void Epilogue::run(const cpu::Piece &piece, std::byte *scratch) const {
  cpu::Range all{0, piece.block.rows.size() * piece.block.channels.size()};
  all.forEach(chunkElements,
              [&](cpu::Range chunk) { run(piece, chunk, scratch); });
}

void Epilogue::run(const cpu::Piece &piece, cpu::Range chunk,
                   std::byte *scratch) const {
  const Dispatch &epilogue = *step.epilogue;
  int64_t buffers = std::ssize(epilogue.sizes), columns = step.products[0].n;
  int64_t padded = roundUp(chunk.size(), cpu::Piece::unit);
  auto *arguments = reinterpret_cast<void **>(scratch + buffers * chunkBytes);
  auto *sizes = reinterpret_cast<int64_t *>(arguments + buffers);
  std::fill_n(sizes, buffers, padded);

  for (int64_t i = 0; i < buffers - 1; ++i) {
    BufferId id = epilogue.inputs[i];
    int64_t width = getByteWidth(schedule.buffers[id].type);
    std::byte *dense = scratch + i * chunkBytes;
    auto product = std::ranges::find(step.products, id, &FusedGemm::result);
    if (product != step.products.end())
      dense = piece.get(product - step.products.begin()) + chunk.begin * width;
    else
      forEachRun(piece.block, chunk, columns,
                 [&](int64_t to, int64_t from, int64_t count) {
                   std::copy_n(static_cast<const std::byte *>(addresses[id]) +
                                   from * width,
                               count * width, dense + to * width);
                 });
    // The padding repeats real operands, on which the kernel has to be safe.
    for (int64_t done = chunk.size(); done < padded; done *= 2)
      std::copy_n(dense, std::min(done, padded - done) * width,
                  dense + done * width);
    arguments[i] = dense;
  }

  std::byte *dense = scratch + (buffers - 1) * chunkBytes;
  arguments[buffers - 1] = dense;
  if (size_t code = function(arguments, sizes, /*part=*/0, /*parts=*/1))
    throw Error(describeFailure(schedule.kernels[epilogue.kernel], code - 1,
                                epilogue.place));
  BufferId result = epilogue.results[0];
  int64_t width = getByteWidth(schedule.buffers[result].type);
  forEachRun(piece.block, chunk, columns,
             [&](int64_t from, int64_t to, int64_t count) {
               std::copy_n(dense + from * width, count * width,
                           static_cast<std::byte *>(addresses[result]) +
                               to * width);
             });
}

} // namespace diecast
