// Multiplies each row by the matrix of a stack that its expert number picks.

#ifndef DIECAST_LIB_RUNTIME_CPU_EXPERTCONTRACTION_H
#define DIECAST_LIB_RUNTIME_CPU_EXPERTCONTRACTION_H

#include "CPU/Contraction.h"

#include <span>

namespace diecast {

/// The chosen experts' channels are laid end to end, and each part takes a
/// stretch of equal cost. Parts so read different weights, and never wait for
/// each other.
class ExpertContraction {
public:
  /// `shape` has all the rows, one expert's matrix as a single shard, and no
  /// pointers yet.
  ExpertContraction(const cpu::Gemm &shape, int64_t experts,
                    int64_t expertsPerShard, cpu::Isa isa,
                    const ThreadPool &pool);

  int64_t getScratchBytes() const { return listBytes + parts * scratchStride; }

  /// `chosen` has a number in range for each row.
  void run(const Contraction::Operands &operands, const int64_t *chosen,
           std::byte *scratch, const ThreadPool &pool) const;

private:
  /// Some rows of one expert, and some of its channels.
  struct Piece {
    int64_t expert;
    std::span<const int64_t> rows;
    int64_t firstChannel;
    int64_t channels;
  };

  void multiply(const Contraction::Operands &operands, const Piece &piece,
                std::byte *scratch) const;

  cpu::Gemm shape;
  int64_t experts;
  int64_t expertsPerShard;
  cpu::Isa isa;
  int64_t parts = 0;
  /// Scratch starts with the rows in order of expert, and where each expert's
  /// start. Each part's own memory follows.
  int64_t listBytes = 0;
  int64_t scratchStride = 0;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_EXPERTCONTRACTION_H
