// What all of a process's ranks play on the CPU, and play it with.

#ifndef DIECAST_LIB_RUNTIME_MODEL_H
#define DIECAST_LIB_RUNTIME_MODEL_H

#include "Runtime/Gradients.h"
#include "Runtime/KernelLibrary.h"
#include "Runtime/Team.h"
#include "Runtime/Weights.h"
#include "Runtime/World.h"
#include "cpu/Gemm.h"

namespace diecast {

struct Model {
  const schedule::Schedule &schedule;
  const KernelLibrary &kernels;
  const Weights &weights;
  Gradients &gradients;
  World &world;
  const Team &team;
  cpu::Isa isa;
  /// Direct or Collective.
  GatherMode gather;

  bool gathersByCollective() const { return gather == GatherMode::Collective; }
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_MODEL_H
