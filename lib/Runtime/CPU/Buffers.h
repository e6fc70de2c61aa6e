// Where each buffer of one rank lies on the CPU.

#ifndef DIECAST_LIB_RUNTIME_CPU_BUFFERS_H
#define DIECAST_LIB_RUNTIME_CPU_BUFFERS_H

#include "Plan/Plan.h"
#include "Training/Passes.h"
#include "Weights/Weights.h"

namespace diecast {

/// Buffers lie in the arena, among the weights, or in the caller's memory.
class Buffers {
public:
  /// The arguments must outlive it.
  Buffers(const ModelPlan &modelPlan, const Plan &plan, const Weights &weights);

  /// Places every buffer as the plan now has it. Returns false if that took a
  /// new arena, which has lost what the old one held.
  [[nodiscard]] bool place(BoundInputs inputs);

  /// As Backend::setOutputs.
  void setOutputs(std::span<void *const> destinations);

  /// Before a run, and after one that has succeeded.
  void convertInputs() const;
  void copyOutputs(StepRange range) const;

  void *operator[](schedule::BufferId id) const { return addresses[id]; }
  const std::vector<void *> &getAll() const { return addresses; }
  std::byte *getArena() const { return arena.get(); }

private:
  std::byte *findHome(schedule::BufferId id) const;
  bool canWriteTo(schedule::BufferId id, void *destination) const;

  const schedule::Schedule &schedule;
  const Dataflow &dataflow;
  const Plan &plan;
  BoundInputs inputs;
  std::vector<void *> destinations;
  Memory arena;
  /// The arena's last part, which is apart so that it can grow alone.
  Memory states;
  /// For each buffer.
  std::vector<void *> addresses;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_BUFFERS_H
