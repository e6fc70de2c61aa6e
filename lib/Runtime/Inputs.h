// Matches a caller's tensors to a model's inputs.

#ifndef DIECAST_LIB_RUNTIME_INPUTS_H
#define DIECAST_LIB_RUNTIME_INPUTS_H

#include "Runtime/Memory.h"
#include "diecast/Artifact/Schedule.h"
#include "diecast/Numerics/Tensor.h"

namespace diecast {

/// The shape of each input, in the schedule's order.
using InputShapes = std::vector<std::vector<int64_t>>;

struct BoundInputs {
  InputShapes shapes;
  std::vector<const void *> data;
  /// Copies of the inputs that had to be converted.
  std::vector<Memory> converted;
};

/// Throws Error for an input that is missing or has the wrong shape or dtype.
BoundInputs bindInputs(const schedule::Schedule &schedule,
                       std::span<const TensorView> tensors);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_INPUTS_H
