// Gives every shard and operand its own pages, so that a stray access faults.

#include "Runner.h"

#include "cpu/driver/Plan.h"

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
  Gemm gemm = problem.gemm;
  int64_t parts = layout.parts;
  gemm.weight.rowsPerShard = divideUp(problem.rows, layout.ranks);
  if (gemm.weight.scales.variesAlong(0))
    gemm.weight.rowsPerShard =
        roundUp(gemm.weight.rowsPerShard, gemm.weight.scales.rows);
  // Sized while the pointers are still null, as an arena is.
  Plan emulated(emulatedAvx512, gemm, parts);
  int64_t scratchBytes =
      isa ? getScratchBytes(*isa, gemm, parts) : emulated.getScratchBytes();

  GuardedMemory memory;
  void *scratch = memory.allocate(roundUp(scratchBytes, 64),
                                  {.guardsStart = layout.guardsStart});
  std::vector<Shard> shards =
      placeShards(problem, layout, gemm.weight.rowsPerShard, memory);
  gemm.weight.shards = shards.data();
  gemm.input = memory.place(std::span(problem.input), gemm.inputType, layout);
  if (!problem.bias.empty())
    gemm.bias = memory.place(std::span(problem.bias), gemm.biasType, layout);
  int64_t width = getByteWidth(gemm.resultType);
  std::byte *result = memory.allocate(gemm.m * gemm.n * width, layout);
  gemm.result = result;

  // Parts may run in any order. A part that wrote past its end would have its
  // mistake covered up if they ran forwards.
  for (int64_t part = parts - 1; part >= 0; --part)
    isa ? packInput(*isa, gemm, scratch, part, parts)
        : packInput(emulated, scratch, part);
  for (int64_t part = parts - 1; part >= 0; --part)
    isa ? multiply(*isa, gemm, scratch, part, parts)
        : multiply(emulated, scratch, part);

  Codes codes(gemm.m * gemm.n);
  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(&codes[i], result + i * width, width);
  return codes;
}

} // namespace diecast::cpu::test
