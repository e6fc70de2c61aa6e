// Runs GEMMs of one input, and their epilogue, in one pass of the thread pool.

#ifndef DIECAST_LIB_RUNTIME_CPU_MERGEDCONTRACTION_H
#define DIECAST_LIB_RUNTIME_CPU_MERGEDCONTRACTION_H

#include "CPU/Epilogue.h"
#include "diecast/Support/ThreadPool.h"

namespace diecast {

class MergedContraction {
public:
  /// `shapes` are those of the step's products, and need no pointers.
  MergedContraction(const schedule::MergedGemm &step,
                    std::span<const cpu::Gemm> shapes, cpu::Isa isa,
                    const ThreadPool &pool);

  int64_t getScratchBytes() const { return gemmBytes + parts * epilogueBytes; }

  void run(std::span<const cpu::Gemm> products,
           const std::optional<Epilogue> &epilogue, std::byte *scratch,
           const ThreadPool &pool) const;

private:
  cpu::Isa isa;
  int64_t parts = 1;
  /// The parts that pack the input.
  int64_t packers = 1;
  /// Scratch starts with what the products share. Each part's memory for the
  /// epilogue follows.
  int64_t gemmBytes = 0;
  int64_t epilogueBytes = 0;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_MERGEDCONTRACTION_H
