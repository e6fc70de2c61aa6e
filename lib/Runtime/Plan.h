// What follows from the inputs' shapes on any target, worked out before a run.

#ifndef DIECAST_LIB_RUNTIME_PLAN_H
#define DIECAST_LIB_RUNTIME_PLAN_H

#include "Runtime/Arena.h"
#include "Runtime/Sizes.h"
#include "diecast/Runtime/Session.h"

#include <map>

namespace diecast {

struct Plan {
  /// For each buffer. Inputs and residents have no offset in the arena.
  std::vector<int64_t> elements;
  std::vector<std::optional<int64_t>> offsets;
  std::vector<std::vector<int64_t>> outputShapes;
  int64_t arenaBytes = 0;
  int64_t allGathers = 0;
  int64_t gatheredBytes = 0;
  int64_t reduceScatters = 0;

  int64_t getBytes(const schedule::Schedule &schedule,
                   schedule::BufferId id) const {
    return elements[id] * getByteWidth(schedule.buffers[id].type);
  }

  /// The output at `position`, with its elements at `data`.
  TensorView viewOutput(const schedule::Schedule &schedule, size_t position,
                        const void *data) const;

  void report(SessionFigures &figures) const;
};

/// Fills a Plan, and leaves what each step does to a target's own planner. Its
/// members throw Error if the model cannot take inputs of these shapes.
class Planner {
protected:
  /// Sizes the buffers.
  Planner(const schedule::Schedule &schedule, const InputShapes &shapes,
          Plan &plan);

  /// Calls `planStep` on each step, and then places the buffers, at multiples
  /// of `alignment`. Returns the offset of each step's own block.
  std::vector<int64_t>
  planSteps(int64_t alignment,
            const std::function<void(const schedule::Step &)> &planStep);

  /// Room in the arena that a step may ask for.
  ArenaBlock &getStepBlock(int64_t step) {
    return blocks[schedule.buffers.size() + step];
  }

  void requireShape(schedule::BufferId id,
                    std::span<const int64_t> shape) const;
  void requireShape(schedule::BufferId id,
                    std::initializer_list<int64_t> shape) const {
    requireShape(id, std::span(shape));
  }

  const schedule::Schedule &schedule;
  const Sizes sizes;
  /// The position of the step that is being planned.
  int64_t now = 0;
  /// The buffers of that step.
  schedule::BufferUses uses;
  /// For each group, the step that last began its gather.
  std::vector<int64_t> gatherStarts;
  /// For each reduction, the step that began it.
  std::vector<int64_t> reduceStarts;

private:
  void keepAlive();

  Plan &buffers;
  /// One for each buffer, and then one for each step.
  std::vector<ArenaBlock> blocks;
};

template <typename TargetPlan> class PlanCache {
public:
  template <typename Make>
  std::shared_ptr<const TargetPlan> get(const InputShapes &shapes,
                                        const Make &make) {
    if (auto known = plans.find(shapes); known != plans.end())
      return known->second;
    auto plan = std::make_shared<const TargetPlan>(make());
    if (plans.size() == maxPlans)
      plans.clear();
    return plans[shapes] = plan;
  }

private:
  /// Generating text meets a new shape at every token.
  static constexpr size_t maxPlans = 64;

  std::map<InputShapes, std::shared_ptr<const TargetPlan>> plans;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_H
