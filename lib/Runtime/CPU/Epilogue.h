// Runs a merged GEMM's elementwise kernel on a piece of its products.

#ifndef DIECAST_LIB_RUNTIME_CPU_EPILOGUE_H
#define DIECAST_LIB_RUNTIME_CPU_EPILOGUE_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Kernels/MergedGemm.h"

namespace diecast {

/// The kernel only ever sees a whole number of vectors. A vectorised loop's
/// scalar tail is slow, and can pass on another NaN than the loop would, so
/// that bits would depend on where the threads' shares meet.
class Epilogue {
public:
  /// `addresses` has one for each buffer, though the products' are not used.
  Epilogue(const schedule::Schedule &schedule, const schedule::MergedGemm &step,
           schedule::KernelFunction function, std::span<void *const> addresses)
      : schedule(schedule), step(step), function(function),
        addresses(addresses) {}

  /// What each thread needs, which is a multiple of 64.
  static int64_t getScratchBytes(const schedule::Dispatch &epilogue);

  /// Writes the piece's block of the result. Throws Error if the kernel fails.
  void run(const cpu::Piece &piece, std::byte *scratch) const;

private:
  void run(const cpu::Piece &piece, cpu::Range chunk, std::byte *scratch) const;

  const schedule::Schedule &schedule;
  const schedule::MergedGemm &step;
  schedule::KernelFunction function;
  std::span<void *const> addresses;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_EPILOGUE_H
