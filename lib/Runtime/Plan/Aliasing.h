// Refuses tensors of the caller's that share memory where a run writes to it.

#ifndef DIECAST_LIB_RUNTIME_PLAN_ALIASING_H
#define DIECAST_LIB_RUNTIME_PLAN_ALIASING_H

#include "Inputs.h"
#include "Plan/Plan.h"

namespace diecast {

/// The position of the input whose new value an output is, if it is a state's.
std::optional<size_t> findState(const schedule::Schedule &schedule,
                                const schedule::Output &output);

/// A model is compiled as if its inputs were apart. Members throw Error.
class Aliasing {
public:
  explicit Aliasing(const schedule::Schedule &schedule);

  /// No state may overlap another input, which in the original model would
  /// change along with it.
  void checkInputs(std::span<const GivenInput> inputs) const;

  /// A destination may begin where an input of its own rank does, and overlap
  /// nothing else. `inputs` has those of each local rank.
  void checkDestinations(std::span<void *const> destinations, const Plan &plan,
                         std::span<const std::vector<GivenInput>> inputs,
                         size_t position) const;

private:
  const schedule::Schedule &schedule;
  /// For each output.
  std::vector<std::optional<size_t>> states;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_ALIASING_H
