// Matches a caller's tensors to a model's inputs.

#ifndef DIECAST_LIB_RUNTIME_INPUTS_H
#define DIECAST_LIB_RUNTIME_INPUTS_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/Memory.h"

namespace diecast {

/// The shape of each input, in the schedule's order.
using InputShapes = std::vector<std::vector<int64_t>>;

/// One of the caller's tensors, which nothing reads before a run.
struct GivenInput {
  ElementType element;
  const void *data = nullptr;
  int64_t count = 0;

  int64_t getBytes() const { return count * getByteWidth(element.type); }
};

struct BoundInputs {
  /// Brings `data` up to date with the input at `position`, if it is a copy.
  void convert(const schedule::Schedule &schedule, size_t position) const;

  InputShapes shapes;
  std::vector<GivenInput> given;
  /// In the model's dtypes: the given memory, or one of `converted`.
  std::vector<void *> data;
  std::vector<Memory> converted;
};

/// Throws Error for an input that is in neither list, or has the wrong shape or
/// dtype.
BoundInputs bindInputs(const schedule::Schedule &schedule,
                       std::span<const TensorView> tensors,
                       std::span<const TensorView> defaults = {});

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_INPUTS_H
