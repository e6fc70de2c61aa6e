// Runs a GEMM, or a batch of them, on the thread pool.

#include "CPU/Contraction.h"

#include "Plan/Arena.h"
#include "diecast/Support/Arithmetic.h"

namespace diecast {

/// In multiply-adds: a few microseconds' worth.
constexpr double grain = 1 << 18;
/// The same in elements of the input.
constexpr double packingGrain = 1 << 13;

int64_t Contraction::countParts(const cpu::Gemm &shape, int64_t rows,
                                int64_t weights, const ThreadPool &pool) {
  return pool.countParts(
      (double(rows) + double(weights) * rowsToLoad) * shape.n * shape.k, grain);
}

int64_t Contraction::countPackers(const cpu::Gemm &shape, int64_t parts,
                                  const ThreadPool &pool) {
  return std::min(parts,
                  pool.countParts(double(shape.m) * shape.k, packingGrain));
}

Contraction::Contraction(const cpu::Gemm &shape, int64_t batch, cpu::Isa isa,
                         const ThreadPool &pool)
    : shape(shape), batch(shape.m && shape.n ? batch : 0), isa(isa) {
  if (this->batch == 0)
    return;
  int64_t byItem = countParts(shape, shape.m, 1, pool);
  int64_t byBatch =
      std::min(countParts(shape, shape.m * batch, batch, pool), batch);
  splitsBatch = byBatch >= byItem;
  parts = std::max(byBatch, byItem);
  scratchStride =
      roundUp(cpu::getScratchBytes(isa, shape, splitsBatch ? 1 : parts),
              ArenaLayout::alignment);
}

cpu::Gemm Contraction::select(const Operands &operands, int64_t index,
                              cpu::Shard &shard) const {
  auto skip = [&](int64_t elements, DType type) {
    return countBytes(type, index * elements);
  };
  cpu::Gemm gemm = shape;
  gemm.input = static_cast<const std::byte *>(operands.input) +
               skip(gemm.m * gemm.k, gemm.inputType);
  gemm.result = static_cast<std::byte *>(operands.result) +
                skip(gemm.m * gemm.n, gemm.resultType);
  gemm.bias = operands.bias;
  gemm.weight.shards = operands.shards;
  if (index > 0) {
    shard.data = static_cast<const std::byte *>(operands.shards->data) +
                 skip(gemm.n * gemm.k, gemm.weight.element);
    gemm.weight.shards = &shard;
  }
  return gemm;
}

void Contraction::run(const Operands &operands, std::byte *scratch,
                      const ThreadPool &pool) const {
  if (splitsBatch)
    return pool.run(parts, [&](int64_t part) {
      Share share(batch, part, parts);
      for (int64_t index = share.begin; index < share.end; ++index) {
        cpu::Shard shard;
        cpu::Gemm gemm = select(operands, index, shard);
        cpu::packInput(isa, gemm, scratch + part * scratchStride, 0, 1);
        cpu::multiply(isa, gemm, scratch + part * scratchStride, 0, 1);
      }
    });

  for (int64_t index = 0; index < batch; ++index) {
    cpu::Shard shard;
    cpu::Gemm gemm = select(operands, index, shard);
    int64_t packers = countPackers(gemm, parts, pool);
    // The packed input lies alike in scratch for any number of parts.
    pool.run(packers, [&](int64_t part) {
      cpu::packInput(isa, gemm, scratch, part, packers);
    });
    pool.run(parts, [&](int64_t part) {
      cpu::multiply(isa, gemm, scratch, part, parts);
    });
  }
}

} // namespace diecast
