// Plays a schedule as one rank on the CPU.

#ifndef DIECAST_LIB_RUNTIME_PLAYER_H
#define DIECAST_LIB_RUNTIME_PLAYER_H

#include "Runtime/CpuPlan.h"

namespace diecast {

class Player {
public:
  /// `position` is one in World::getLocalRanks.
  Player(const Model &model, size_t position);

  /// Finds memory for everything, so that `play` allocates nothing.
  void prepare(std::shared_ptr<const CpuPlan> plan, BoundInputs inputs);

  /// As Backend::setOutputs.
  void setOutputs(std::span<void *const> destinations);

  /// Before a run, and after one that has succeeded.
  void convertInputs() const;
  void copyOutputs() const;

  /// Plays the steps from `begin` to `end`. After a fault it only takes part in
  /// collectives, so that no other rank is left waiting.
  void play(size_t begin, size_t end);
  /// Throws the first fault since step 0, if there was one.
  void throwFault() const;

  const Plan &getPlan() const { return *plan; }
  std::vector<TensorView> getOutputs() const;

private:
  void play(const schedule::GatherStart &step, const StepPlan &planned);
  void play(const schedule::GatherWait &step, const StepPlan &planned);
  void play(const schedule::Release &, const StepPlan &) {}
  void play(const schedule::Launch &, const StepPlan &) {}
  void play(const schedule::MergedGemm &, const StepPlan &) {}
  void play(const schedule::ReduceStart &step, const StepPlan &planned);
  void play(const schedule::ReduceWait &, const StepPlan &) {}
  void play(const schedule::Decode &step, const StepPlan &planned);
  void play(const schedule::Lookup &step, const StepPlan &planned);
  void play(const schedule::FusedGemm &step, const StepPlan &planned);
  void play(const schedule::Matmul &step, const StepPlan &planned);
  void play(const schedule::Attention &step, const StepPlan &planned);
  void play(const schedule::Update &step, const StepPlan &planned);
  void play(const schedule::Dispatch &step, const StepPlan &planned);

  /// Points `shards` at a parameter's gathered rows.
  void findShards(schedule::ParameterId id);

  /// Decodes `count` elements from position `first` of the parameter in
  /// `shards` to position `at` of `result`.
  void decodeRange(schedule::ParameterId id, int64_t first, int64_t count,
                   schedule::BufferId result, int64_t at) const;

  const Model &model;
  size_t position;
  std::exception_ptr fault;
  std::shared_ptr<const CpuPlan> plan;
  BoundInputs inputs;
  std::vector<void *> destinations;
  Memory arena;
  /// For each buffer.
  std::vector<void *> addresses;
  /// For each buffer, the state that it may be written over, if there is one.
  std::vector<std::optional<schedule::BufferId>> replaces;
  /// For each group, its receive buffer.
  std::vector<std::byte *> received;
  /// Filled for one step at a time.
  std::vector<cpu::Shard> shards;
  std::vector<void *> arguments;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAYER_H
