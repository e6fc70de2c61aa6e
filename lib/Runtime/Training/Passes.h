// Divides a training step into its forward and its backward pass.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_PASSES_H
#define DIECAST_LIB_RUNTIME_TRAINING_PASSES_H

#include "Inputs.h"

namespace diecast {

/// The steps that one run executes.
struct StepRange {
  size_t begin = 0;
  size_t end = 0;
  /// It then reduces no gradient, and gives none of the inputs'.
  bool isForwardOnly = false;

  /// Whether it goes on from the run before, whose buffers are still there.
  bool resumes() const { return begin > 0; }
  bool gives(const schedule::Output &output) const;
  bool skips(const schedule::Step &step) const;
};

class Passes {
public:
  /// The schedule must have been verified, and outlive it.
  explicit Passes(const schedule::Schedule &schedule);

  StepRange getWhole() const { return {0, schedule.steps.size()}; }
  StepRange getForward() const { return {0, forwardEnd, true}; }
  /// If a step of the forward pass also does work of the backward pass, this
  /// starts again.
  StepRange getBackward() const {
    return {canResume ? forwardEnd : 0, schedule.steps.size()};
  }

  /// The outputs' gradients that `given` lacks, in the schedule's order, with
  /// no data. Throws Error.
  std::vector<TensorView>
  describeOutputGradients(std::span<const TensorView> given) const;

private:
  const schedule::Schedule &schedule;
  /// The position of each input that is an output's gradient, and that output.
  std::vector<std::pair<size_t, const schedule::Output *>> outputGradients;
  size_t forwardEnd = 0;
  bool canResume = true;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_TRAINING_PASSES_H
