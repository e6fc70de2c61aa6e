// Lays a problem out between guard pages and runs it on an instruction set.

#ifndef DIECAST_TEST_UNIT_KERNELS_RUNNER_H
#define DIECAST_TEST_UNIT_KERNELS_RUNNER_H

#include "Reference.h"
#include "diecast/Kernels/Backend.h"

namespace diecast::cpu::test {

extern const Backend emulatedAvx512;

/// What must not change the result.
struct Layout {
  int64_t ranks = 1;
  int64_t parts = 1;
  /// The bytes between each buffer and its guard page, which misalign it.
  int64_t gap = 0;
  /// Whether buffers follow their guard page rather than precede it.
  bool guardsStart = false;
};

struct Runner {
  /// None for the emulated AVX-512.
  std::optional<Isa> isa;

  /// The processor's instruction sets, and the emulated one.
  static std::vector<Runner> getAll();

  std::string getName() const;
  bool flushesBf16Subnormals() const {
    return isa.value_or(Isa::Avx512Bf16) == Isa::Avx512Bf16;
  }
  Codes run(const Problem &problem, const Layout &layout = {}) const;
  /// Runs problems that agree as those of a MergedGemm must.
  std::vector<Codes> runMerged(const std::vector<Problem> &problems,
                               const Layout &layout, bool inPieces) const;
};

/// Names a test's parameter.
inline std::ostream &operator<<(std::ostream &stream, const Runner &runner) {
  return stream << runner.getName();
}

} // namespace diecast::cpu::test

#endif // DIECAST_TEST_UNIT_KERNELS_RUNNER_H
