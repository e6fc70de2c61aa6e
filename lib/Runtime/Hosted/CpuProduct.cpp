// Runs one fused GEMM on the CPU, outside any session.

#include "CpuProduct.h"

#include "CPU/ExpertContraction.h"
#include "CPU/Processor.h"
#include "diecast/Distributed/Cores.h"

namespace diecast {

static std::byte *getScratch(int64_t bytes) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  static thread_local std::vector<Line> lines;
  size_t count = bytes / sizeof(Line) + 1;
  if (count > lines.size())
    lines = std::vector<Line>(count);
  return lines.front().bytes;
}

ThreadPool getHostedPool(int64_t threads) {
  static const int64_t cores = countThreads(getAllowedCores(), 1);
  return ThreadPool(threads ? threads : cores);
}

void multiplyOnCpu(const cpu::Gemm &shape,
                   const Contraction::Operands &operands, int64_t threads,
                   ChosenExperts experts) {
  static const cpu::Isa isa = chooseIsa();
  ThreadPool pool = getHostedPool(threads);
  if (experts.perShard) {
    ExpertContraction work(shape, experts.count, experts.perShard, isa, pool);
    work.run(operands, experts.numbers, getScratch(work.getScratchBytes()),
             pool);
  } else {
    Contraction work(shape, /*batch=*/1, isa, pool);
    work.run(operands, getScratch(work.getScratchBytes()), pool);
  }
}

} // namespace diecast
