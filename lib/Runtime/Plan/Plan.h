// What follows from the inputs' shapes on any target, worked out before a run.
//
// A backend holds one ModelPlan for all shapes. For each call a Planner fills a
// Plan, which only evaluates sizes and checks, and takes an earlier layout of
// the arena if one fits. The arena has three parts, in this order:
//
//   kept     the results of the steps that are StepFacts::isKept, at the same
//            offsets in every plan. A rank may skip those steps once a run has
//            done them, until weights change or its arena loses its contents.
//   shared   activations and scratch, with room to spare.
//   states   the results of the Updates that can work in place. Nothing touches
//            this part if they all do.
//
// To update a state in place, give the result's buffer the address of the input
// that it BufferFacts::replaces, if that is its destination and no other
// input's address. Then call Plan::placeParts. An Update copies the state
// unless the result lies there, and the part unless PlannedUpdate::holdsPart.

#ifndef DIECAST_LIB_RUNTIME_PLAN_PLAN_H
#define DIECAST_LIB_RUNTIME_PLAN_PLAN_H

#include "Plan/Dataflow.h"
#include "Plan/Layouts.h"
#include "Plan/Sizes.h"
#include "diecast/Runtime/Session.h"

#include <bit>
#include <map>

namespace diecast {

/// What holds for all shapes. The schedule must outlive it.
struct ModelPlan {
  /// Buffers are placed at multiples of `alignment`.
  ModelPlan(const schedule::Schedule &schedule, int64_t alignment)
      : schedule(schedule), alignment(alignment), dataflow(schedule),
        layouts(alignment) {}

  const schedule::Schedule &schedule;
  const int64_t alignment;
  const Dataflow dataflow;
  LayoutCache layouts;
};

/// An Update with its extents. All but `rows` are in bytes.
struct PlannedUpdate {
  int64_t step = 0;
  schedule::BufferId state = 0, part = 0, result = 0;
  int64_t rows = 0, columns = 0, first = 0, count = 0;
  /// As in StepFacts, and the part is one stretch of the state.
  bool canHoldPart = false;

  /// Whether the part has been written where it belongs. `addresses` has one
  /// for each buffer.
  template <typename Address>
  bool holdsPart(const std::vector<Address> &addresses) const {
    return canHoldPart && addresses[result] == addresses[state] &&
           std::bit_cast<uint64_t>(addresses[part]) ==
               std::bit_cast<uint64_t>(addresses[state]) + first;
  }
};

struct Plan {
  /// For each buffer. Inputs and residents have no offset in the arena.
  std::vector<int64_t> elements;
  std::vector<std::optional<int64_t>> offsets;
  std::vector<std::vector<int64_t>> outputShapes;
  /// In the order of their steps.
  std::vector<PlannedUpdate> updates;
  int64_t arenaBytes = 0;
  /// Where the arena's last part begins.
  int64_t statesOffset = 0;
  int64_t allGathers = 0;
  int64_t gatheredBytes = 0;
  int64_t reduceScatters = 0;

  int64_t getBytes(const schedule::Schedule &schedule,
                   schedule::BufferId id) const {
    return elements[id] * getByteWidth(schedule.buffers[id].type);
  }

  /// Of the Update at `step`.
  const PlannedUpdate &getUpdate(int64_t step) const;

  /// Once `addresses` has those of states and results, moves each part into its
  /// state, where that works in place and gives the part the alignment that
  /// `getAlignment(part)` asks for. Other parts go back to the `arena`.
  template <typename Address, typename GetAlignment>
  void placeParts(std::vector<Address> &addresses, Address arena,
                  const GetAlignment &getAlignment) const {
    for (const PlannedUpdate &update : updates) {
      if (!update.canHoldPart)
        continue;
      uint64_t inside =
          std::bit_cast<uint64_t>(addresses[update.state]) + update.first;
      bool fits = addresses[update.result] == addresses[update.state] &&
                  inside % getAlignment(update.part) == 0;
      addresses[update.part] = std::bit_cast<Address>(
          fits ? inside
               : std::bit_cast<uint64_t>(arena) + *offsets[update.part]);
    }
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
  Planner(ModelPlan &modelPlan, const InputShapes &shapes, Plan &plan);

  /// Calls `planStep` on each step, and then places the buffers. Returns the
  /// offset of each step's own block. It plans and checks the Updates itself.
  std::vector<int64_t>
  planSteps(const std::function<void(const schedule::Step &)> &planStep);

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
  const Dataflow &dataflow;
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
  void planUpdate(const schedule::Update &step);
  /// Puts the buffers of one home end to end, after all that have a place.
  void append(BufferFacts::Home home);
  std::vector<int64_t> placeShared();

  ModelPlan &modelPlan;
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
  /// Generating text gives a new shape at every token.
  static constexpr size_t maxPlans = 64;

  std::map<InputShapes, std::shared_ptr<const TargetPlan>> plans;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_PLAN_H
