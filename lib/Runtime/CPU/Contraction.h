// Runs a GEMM, or a batch of them, on the thread pool.

#ifndef DIECAST_LIB_RUNTIME_CPU_CONTRACTION_H
#define DIECAST_LIB_RUNTIME_CPU_CONTRACTION_H

#include "diecast/Kernels/Gemm.h"
#include "diecast/Support/ThreadPool.h"

namespace diecast {

class Contraction {
public:
  /// `shape` has no pointers yet. A batch's operands and results lie end to
  /// end, and each of its weights is a single shard.
  Contraction(const cpu::Gemm &shape, int64_t batch, cpu::Isa isa,
              const ThreadPool &pool);

  /// The parts that are worth their cost for `weights` weights of this shape,
  /// with `rows` rows of input among them.
  static int64_t countParts(const cpu::Gemm &shape, int64_t rows,
                            int64_t weights, const ThreadPool &pool);
  /// How many of `parts` are worth their cost for packing the input.
  static int64_t countPackers(const cpu::Gemm &shape, int64_t parts,
                              const ThreadPool &pool);
  /// Reading and widening a weight costs about as much as using it this often.
  static constexpr int64_t rowsToLoad = 8;

  int64_t getScratchBytes() const {
    return scratchStride * (splitsBatch ? parts : 1);
  }

  struct Operands {
    const void *input = nullptr;
    const cpu::Shard *shards = nullptr;
    const void *bias = nullptr;
    void *result = nullptr;
  };

  void run(const Operands &operands, std::byte *scratch,
           const ThreadPool &pool) const;

private:
  /// Item `index` of the batch. The result may point at `shard`.
  cpu::Gemm select(const Operands &operands, int64_t index,
                   cpu::Shard &shard) const;

  cpu::Gemm shape;
  int64_t batch;
  cpu::Isa isa;
  int64_t parts = 1;
  /// True if each part takes whole items; else all share each item in turn.
  bool splitsBatch = false;
  int64_t scratchStride = 0;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_CONTRACTION_H
