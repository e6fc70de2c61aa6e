// The state that a process's ranks share when they run on a CPU.

#ifndef DIECAST_LIB_RUNTIME_CPU_MODEL_H
#define DIECAST_LIB_RUNTIME_CPU_MODEL_H

#include "CPU/KernelLibrary.h"
#include "Training/Gradients.h"
#include "Weights/Weights.h"
#include "diecast/Distributed/World.h"
#include "diecast/Kernels/Gemm.h"
#include "diecast/Support/ThreadPool.h"

namespace diecast {

struct Model {
  const schedule::Schedule &schedule;
  const KernelLibrary &kernels;
  const Weights &weights;
  Gradients &gradients;
  World &world;
  const ThreadPool &pool;
  cpu::Isa isa;
  /// Direct or Collective.
  GatherMode gather;

  bool gathersByCollective() const { return gather == GatherMode::Collective; }
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_MODEL_H
