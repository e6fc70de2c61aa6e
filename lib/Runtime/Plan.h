// All that follows from the inputs' shapes, worked out before a run.

#ifndef DIECAST_LIB_RUNTIME_PLAN_H
#define DIECAST_LIB_RUNTIME_PLAN_H

#include "Runtime/Contraction.h"
#include "Runtime/Inputs.h"
#include "Runtime/Model.h"

namespace diecast {

struct StepPlan {
  /// In the arena: a contraction's scratch, or a gather's receive buffer.
  int64_t offset = 0;
  std::optional<Contraction> contraction;
  /// Of a Dispatch.
  std::vector<int64_t> sizes;
  int64_t parts = 1;
};

struct Plan {
  /// For each buffer. Inputs and residents have no offset.
  std::vector<int64_t> elements;
  std::vector<std::optional<int64_t>> offsets;
  std::vector<StepPlan> steps;
  std::vector<std::vector<int64_t>> outputShapes;
  int64_t arenaBytes = 0;
  int64_t allGathers = 0;
  int64_t gatheredBytes = 0;
};

/// Throws Error if the model cannot take inputs of these shapes.
Plan makePlan(const Model &model, const InputShapes &shapes);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_H
