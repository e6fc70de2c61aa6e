// How the CPU does each step, for given input shapes.

#ifndef DIECAST_LIB_RUNTIME_CPUPLAN_H
#define DIECAST_LIB_RUNTIME_CPUPLAN_H

#include "Runtime/ExpertContraction.h"
#include "Runtime/Model.h"
#include "Runtime/Plan.h"
#include "cpu/Attention.h"

namespace diecast {

/// Kept small, since each generated token plans every step anew.
struct StepPlan {
  /// In the arena: a contraction's scratch, or a collective's receive buffer.
  int64_t offset = 0;
  std::unique_ptr<Contraction> contraction;
  /// In its place, for a FusedGemm on a stack.
  std::unique_ptr<ExpertContraction> experts;
  /// Without its pointers.
  std::unique_ptr<cpu::Attention> attention;
  /// Of each part of an Attention.
  int64_t scratchBytes = 0;
  /// Of a Dispatch, or the four of an Update.
  std::vector<int64_t> sizes;
  int64_t parts = 1;
  /// False if its buffers are too small for a kernel to take long, even one
  /// that compares every pair of elements.
  bool mayBeLong = false;
};

struct CpuPlan : Plan {
  std::vector<StepPlan> steps;
};

/// Throws Error if the model cannot take inputs of these shapes.
CpuPlan makeCpuPlan(const Model &model, ModelPlan &modelPlan,
                    const InputShapes &shapes);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPUPLAN_H
