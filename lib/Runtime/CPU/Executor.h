// Executes a schedule as one rank on the CPU.

#ifndef DIECAST_LIB_RUNTIME_CPU_EXECUTOR_H
#define DIECAST_LIB_RUNTIME_CPU_EXECUTOR_H

#include "CPU/Buffers.h"
#include "CPU/CpuPlan.h"

namespace diecast {

class Executor {
public:
  /// `position` is one in World::getLocalRanks.
  Executor(const Model &model, ModelPlan &modelPlan, size_t position);
  Executor(const Executor &) = delete;

  /// Finds memory for everything, so that `execute` allocates nothing.
  void prepare(BoundInputs inputs);
  Buffers &getBuffers() { return buffers; }

  /// Has the next run decode the vectors of weights that runs share.
  void forgetWeights() { hasKept = false; }

  /// After a fault it only takes part in collectives, so that no other rank is
  /// left waiting.
  void execute(StepRange range);
  /// Throws the first fault since step 0, if there was one.
  void throwFault() const;

  const Plan &getPlan() const { return plan; }
  std::vector<TensorView> getOutputs() const;

private:
  void execute(const schedule::GatherStart &step, const StepPlan &planned);
  void execute(const schedule::GatherWait &step, const StepPlan &planned);
  void execute(const schedule::Release &, const StepPlan &) {}
  void execute(const schedule::Launch &, const StepPlan &) {}
  void execute(const schedule::MergedGemm &step, const StepPlan &planned);
  void execute(const schedule::ReduceStart &step, const StepPlan &planned);
  void execute(const schedule::ReduceWait &, const StepPlan &) {}
  void execute(const schedule::Decode &step, const StepPlan &planned);
  void execute(const schedule::Lookup &step, const StepPlan &planned);
  void execute(const schedule::FusedGemm &step, const StepPlan &planned);
  void execute(const schedule::Matmul &step, const StepPlan &planned);
  void execute(const schedule::Attention &step, const StepPlan &planned);
  void execute(const schedule::Update &step, const StepPlan &planned);
  void execute(const schedule::Dispatch &step, const StepPlan &planned);

  /// Lists a parameter's gathered rows in `shards`, as the one at `position`
  /// among those that the step reads.
  const cpu::Shard *findShards(schedule::ParameterId id, size_t position = 0);

  std::byte *getScratch(const StepPlan &planned) const {
    return buffers.getArena() + planned.offset;
  }

  /// Decodes `count` elements from position `first` of the parameter in
  /// `shards` to position `at` of `result`.
  void decodeRange(schedule::ParameterId id, int64_t first, int64_t count,
                   schedule::BufferId result, int64_t at) const;

  const Model &model;
  ModelPlan &modelPlan;
  size_t position;
  std::exception_ptr fault;
  CpuPlan plan;
  Buffers buffers;
  /// Whether the arena has the results of the steps that are StepFacts::isKept.
  bool hasKept = false;
  /// For each group, its receive buffer.
  std::vector<std::byte *> received;
  /// Filled for one step at a time.
  std::vector<cpu::Shard> shards;
  std::vector<void *> arguments;
  std::vector<cpu::Gemm> products;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_CPU_EXECUTOR_H
