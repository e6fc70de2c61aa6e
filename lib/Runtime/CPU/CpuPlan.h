// How the CPU does each step, for the latest input shapes.

#ifndef DIECAST_LIB_RUNTIME_CPU_CPUPLAN_H
#define DIECAST_LIB_RUNTIME_CPU_CPUPLAN_H

#include "CPU/ExpertContraction.h"
#include "CPU/MergedContraction.h"
#include "CPU/Model.h"
#include "Plan/Plan.h"
#include "diecast/Kernels/Attention.h"

namespace diecast {

struct StepPlan {
  /// In the arena: the step's scratch, or a collective's receive buffer.
  int64_t offset = 0;
  int64_t scratchBytes = 0;
  /// What does the step, without its pointers.
  std::variant<std::monostate, Contraction, ExpertContraction,
               MergedContraction, cpu::Attention>
      work;
  /// Of a MergedGemm, also without pointers.
  std::vector<cpu::Gemm> products;
  /// Of a Dispatch.
  std::vector<int64_t> sizes;
  int64_t parts = 1;
  /// False if its buffers are too small for a kernel to take long, even one
  /// that compares every pair of elements.
  bool mayBeLong = false;

  /// Once the step is planned, every size that went into that, with its value.
  /// The plan serves for as long as they keep those values.
  std::vector<std::pair<schedule::SizeId, int64_t>> premises;
  bool isPlanned = false;
};

class CpuPlan : public Plan {
public:
  /// Redoes the steps whose sizes have changed, in the memory that they had.
  /// Throws Error if the model cannot take inputs of these shapes, and the plan
  /// is then of no use until a later update succeeds.
  void update(const Model &model, ModelPlan &modelPlan,
              const InputShapes &shapes);

  std::vector<StepPlan> steps;

private:
  /// Those that it was last made for.
  InputShapes knownShapes;
  bool isComplete = false;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_CPUPLAN_H
