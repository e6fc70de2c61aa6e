// What all of a process's ranks play, and play it with.

#ifndef DIECAST_LIB_RUNTIME_MODEL_H
#define DIECAST_LIB_RUNTIME_MODEL_H

#include "Runtime/KernelLibrary.h"
#include "Runtime/Team.h"
#include "Runtime/Weights.h"
#include "cpu/Gemm.h"

namespace diecast {

struct Model {
  const schedule::Schedule &schedule;
  const KernelLibrary &kernels;
  const Weights &weights;
  World &world;
  const Team &team;
  cpu::Isa isa;

  bool gathersByCollective() const {
    return weights.getMode() == GatherMode::Collective;
  }
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_MODEL_H
