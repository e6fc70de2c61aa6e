// Gives every shard and operand its own pages, so that a stray access faults.

#include "Runner.h"

#include "diecast/Kernels/MergedGemm.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <span>

namespace diecast::cpu::test {
namespace {

class GuardedMemory {
public:
  GuardedMemory() = default;
  GuardedMemory(const GuardedMemory &) = delete;
  ~GuardedMemory() {
    for (std::span<std::byte> mapping : mappings)
      munmap(mapping.data(), mapping.size());
  }

  /// Full of NaNs, so that reading what was never written shows.
  std::byte *allocate(int64_t bytes, const Layout &layout) {
    int64_t page = sysconf(_SC_PAGESIZE);
    int64_t usable = roundUp(bytes + layout.gap, page);
    auto *base =
        static_cast<std::byte *>(mmap(nullptr, usable + 2 * page, PROT_NONE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings.emplace_back(base, usable + 2 * page);
    EXPECT_EQ(mprotect(base + page, usable, PROT_READ | PROT_WRITE), 0);
    std::memset(base + page, 0xff, usable);
    return base + page +
           (layout.guardsStart ? layout.gap : usable - layout.gap - bytes);
  }

  template <typename Value>
  const void *place(std::span<const Value> values, DType type,
                    const Layout &layout) {
    static_assert(std::endian::native == std::endian::little);
    int64_t width = getByteWidth(type);
    std::byte *bytes = allocate(values.size() * width, layout);
    for (size_t i = 0; i < values.size(); ++i)
      std::memcpy(bytes + i * width, &values[i], width);
    return bytes;
  }

private:
  std::vector<std::span<std::byte>> mappings;
};

/// A rank with no rows has no pointers.
std::vector<Shard> placeShards(const Problem &problem, const Layout &layout,
                               int64_t rowsPerShard, GuardedMemory &memory) {
  const ShardedMatrix &weight = problem.gemm.weight;
  std::vector<Shard> shards(layout.ranks);
  Range{0, problem.rows}.forEach(rowsPerShard, [&](Range rows) {
    std::span scales(problem.scales);
    if (int64_t height = weight.scales.rows; height != MatrixScales::whole)
      scales = scales.subspan(rows.begin / height * problem.getScaleColumns(),
                              divideUp(rows.size(), height) *
                                  problem.getScaleColumns());
    shards[rows.begin / rowsPerShard] = {
        memory.place(std::span(problem.weight)
                         .subspan(rows.begin * weight.columns,
                                  rows.size() * weight.columns),
                     weight.element, layout),
        memory.place(scales, weight.scales.bytes == 1 ? DType::I8 : DType::F32,
                     layout)};
  });
  return shards;
}

/// With its rows per shard, but no pointers.
Gemm describe(const Problem &problem, const Layout &layout) {
  Gemm gemm = problem.gemm;
  gemm.weight.rowsPerShard = divideUp(problem.rows, layout.ranks);
  if (gemm.weight.scales.variesAlong(0))
    gemm.weight.rowsPerShard =
        roundUp(gemm.weight.rowsPerShard, gemm.weight.scales.rows);
  return gemm;
}

void placeOperands(const Problem &problem, const Layout &layout,
                   GuardedMemory &memory, Gemm &gemm) {
  std::vector<Shard> shards =
      placeShards(problem, layout, gemm.weight.rowsPerShard, memory);
  auto *table = reinterpret_cast<Shard *>(
      memory.allocate(std::span(shards).size_bytes(), {}));
  std::ranges::uninitialized_copy(shards, std::span(table, shards.size()));
  gemm.weight.shards = table;
  gemm.input = memory.place(std::span(problem.input), gemm.inputType, layout);
  if (!problem.bias.empty())
    gemm.bias = memory.place(std::span(problem.bias), gemm.biasType, layout);
  gemm.result =
      memory.allocate(gemm.m * gemm.n * getByteWidth(gemm.resultType), layout);
}

Codes readResult(const Gemm &gemm) {
  int64_t width = getByteWidth(gemm.resultType);
  Codes codes(gemm.m * gemm.n);
  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(&codes[i],
                static_cast<const std::byte *>(gemm.result) + i * width, width);
  return codes;
}

} // namespace

std::vector<Runner> Runner::getAll() {
  std::vector<Runner> runners(1);
  for (Isa isa : getSupportedIsas())
    runners.push_back({isa});
  return runners;
}

std::string Runner::getName() const {
  return std::string(isa ? cpu::getName(*isa) : "avx512bf16_emulated");
}

Codes Runner::run(const Problem &problem, const Layout &layout) const {
  Gemm gemm = describe(problem, layout);
  int64_t parts = layout.parts;
  // Sized while the pointers are still null, as an arena is.
  Plan emulated(emulatedAvx512, gemm, parts);
  int64_t scratchBytes =
      isa ? getScratchBytes(*isa, gemm, parts) : emulated.getScratchBytes();

  GuardedMemory memory;
  void *scratch = memory.allocate(roundUp(scratchBytes, 64),
                                  {.guardsStart = layout.guardsStart});
  placeOperands(problem, layout, memory, gemm);

  // Parts may run in any order. A part that wrote past its end would have its
  // mistake covered up if they ran forwards.
  for (int64_t part = parts - 1; part >= 0; --part)
    isa ? packInput(*isa, gemm, scratch, part, parts)
        : packInput(emulated, scratch, part);
  for (int64_t part = parts - 1; part >= 0; --part)
    isa ? multiply(*isa, gemm, scratch, part, parts)
        : multiply(emulated, scratch, part);

  return readResult(gemm);
}

std::vector<Codes> Runner::runMerged(const std::vector<Problem> &problems,
                                     const Layout &layout,
                                     bool inPieces) const {
  GuardedMemory memory;
  std::vector<Gemm> gemms;
  for (const Problem &problem : problems) {
    placeOperands(problem, layout, memory,
                  gemms.emplace_back(describe(problem, layout)));
    gemms.back().input = gemms.front().input;
  }
  MergedGemm merged(isa ? getBackend(*isa) : emulatedAvx512, gemms,
                    layout.parts, inPieces);
  std::byte *scratch = memory.allocate(roundUp(merged.getScratchBytes(), 64),
                                       {.guardsStart = layout.guardsStart});
  int64_t elements = 0;
  auto copy = [&](const Piece &piece) {
    auto [rows, channels] = piece.block;
    elements += rows.size() * channels.size();
    for (size_t i = 0; i < gemms.size(); ++i) {
      int64_t width = getByteWidth(gemms[i].resultType);
      for (int64_t row = 0; row < rows.size(); ++row)
        std::memcpy(static_cast<std::byte *>(gemms[i].result) +
                        ((rows.begin + row) * gemms[i].n + channels.begin) *
                            width,
                    piece.get(i) + row * channels.size() * width,
                    channels.size() * width);
      // The piece's user may write to all of its room.
      std::memset(piece.get(i), 0xff,
                  roundUp(rows.size() * channels.size(), Piece::unit) * width);
    }
  };
  int64_t packers = divideUp(layout.parts, 2);
  for (int64_t part = packers - 1; part >= 0; --part)
    merged.packInput(scratch, part, packers);
  for (int64_t part = layout.parts - 1; part >= 0; --part)
    inPieces ? merged.multiply(scratch, part, copy)
             : merged.multiply(scratch, part);
  EXPECT_EQ(elements, inPieces ? gemms[0].m * gemms[0].n : 0);

  std::vector<Codes> results(gemms.size());
  std::ranges::transform(gemms, results.begin(), readResult);
  return results;
}

} // namespace diecast::cpu::test
