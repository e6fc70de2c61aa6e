// What a schedule's steps do with its buffers, whatever the inputs' shapes.

#ifndef DIECAST_LIB_RUNTIME_PLAN_DATAFLOW_H
#define DIECAST_LIB_RUNTIME_PLAN_DATAFLOW_H

#include "diecast/Artifact/Schedule.h"

namespace diecast {

struct BufferFacts {
  enum class Home : uint8_t {
    /// An input or a resident, a product that only an epilogue reads, or a
    /// buffer that no step writes.
    Outside,
    /// It shares the arena with the buffers that are not live at the same time.
    Shared,
    /// The result of a kept step, which outlasts the run.
    Kept,
    /// The result of an Update that can work in place.
    State,
  };
  Home home = Home::Outside;
  /// From the first step that writes it to the last that uses it. An output
  /// lasts until one past the last step.
  int64_t firstStep = 0;
  int64_t lastStep = -1;
  int64_t writers = 0;
  /// Being an output counts as a reader.
  int64_t readers = 0;
  /// Whether its size depends on the inputs' shapes.
  bool isDynamic = false;
  /// If its home is State: the input that it may be written over, because
  /// nothing reads that after the Update.
  std::optional<schedule::BufferId> replaces = std::nullopt;
};

struct StepFacts {
  schedule::BufferUses uses;
  /// It decodes a vector of weights and depends on nothing else, so its results
  /// serve later runs too.
  bool isKept = false;
  /// Whether any of its buffers is dynamic.
  bool isDynamic = false;
  /// Of an Update that can work in place: the step that makes the part may
  /// write it into the state, since from there on nothing else reads the state.
  bool canHoldPart = false;
};

struct Dataflow {
  /// The schedule must have been verified.
  explicit Dataflow(const schedule::Schedule &schedule);

  std::vector<BufferFacts> buffers;
  std::vector<StepFacts> steps;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_DATAFLOW_H
