// Finds buffers' lifetimes, the steps to keep, and the updates in place.

#include "Plan/Dataflow.h"

#include <algorithm>

namespace diecast {
namespace {

using namespace schedule;
using Home = BufferFacts::Home;

class Analysis {
public:
  Analysis(const Schedule &schedule, Dataflow &dataflow)
      : schedule(schedule), buffers(dataflow.buffers), steps(dataflow.steps),
        end(std::ssize(schedule.steps)), isTaken(schedule.buffers.size()) {}

  void run() {
    findDynamicSizes();
    findLifetimes();
    dropInnerProducts();
    for (int64_t now = 0; now < end; ++now)
      if (shouldKeep(now)) {
        steps[now].isKept = true;
        for (BufferId id : steps[now].uses.writes)
          buffers[id].home = Home::Kept;
      }
    for (int64_t now = 0; now < end; ++now)
      if (const auto *update = std::get_if<Update>(&schedule.steps[now]);
          update && canWorkInPlace(*update, now)) {
        buffers[update->result].home = Home::State;
        buffers[update->result].replaces = update->state;
        steps[now].canHoldPart = canHoldPart(*update, now);
        isTaken[update->part] = true;
      }
  }

private:
  void findDynamicSizes() {
    for (const Size &size : schedule.sizes)
      isDynamic.push_back(size.op == Size::Op::Dim
                              ? schedule.inputs[size.value].shape[size.axis] < 0
                              : isAnyDynamic(size.operands));
    for (const Buffer &buffer : schedule.buffers)
      buffers.push_back({.isDynamic = isDynamic[buffer.elements]});
  }

  bool isAnyDynamic(const std::vector<SizeId> &ids) const {
    return std::ranges::any_of(ids, [&](SizeId id) { return isDynamic[id]; });
  }

  void findLifetimes() {
    for (int64_t now = 0; now < end; ++now) {
      StepFacts &step =
          steps.emplace_back(getBufferUses(schedule, schedule.steps[now]));
      for (BufferId id : step.uses.writes)
        if (buffers[id].writers++ == 0) {
          buffers[id].home = Home::Shared;
          buffers[id].firstStep = now;
        }
      for (BufferId id : step.uses.reads)
        ++buffers[id].readers;
      for (const auto *list : {&step.uses.reads, &step.uses.writes})
        for (BufferId id : *list) {
          buffers[id].lastStep = now;
          step.isDynamic |= buffers[id].isDynamic;
        }
    }
    for (const Output &output : schedule.outputs) {
      buffers[output.buffer].lastStep = end;
      ++buffers[output.buffer].readers;
    }
  }

  /// An epilogue takes its products a piece at a time, from the step's scratch.
  void dropInnerProducts() {
    for (const Step &step : schedule.steps) {
      const auto *merged = std::get_if<MergedGemm>(&step);
      if (!merged || !merged->epilogue)
        continue;
      for (const FusedGemm &product : merged->products)
        if (BufferFacts &facts = buffers[product.result];
            facts.writers == 1 && facts.readers == 0)
          facts.home = Home::Outside;
    }
  }

  /// A matrix is not kept, since that would hold it whole and wide on every
  /// rank.
  bool isVector(ParameterId id) const {
    return std::ranges::count_if(schedule.parameters[id].gather.shape,
                                 [](int64_t size) { return size > 1; }) <= 1;
  }

  bool readsOnlyVectors(const Step &step) const {
    if (const auto *decode = std::get_if<Decode>(&step))
      return isVector(decode->parameter);
    const auto *launch = std::get_if<Launch>(&step);
    return launch && launch->inputs.empty() && !launch->reads.empty() &&
           !isAnyDynamic(launch->sizes) &&
           std::ranges::all_of(launch->reads,
                               [&](const ParameterRead &read) {
                                 return isVector(read.parameter);
                               }) &&
           std::ranges::none_of(launch->variants, [&](const Variant &variant) {
             return isDynamic[variant.blocks];
           });
  }

  /// An output is not kept, since it may go to other memory in every run.
  bool shouldKeep(int64_t now) const {
    return readsOnlyVectors(schedule.steps[now]) && !steps[now].isDynamic &&
           std::ranges::all_of(steps[now].uses.writes, [&](BufferId id) {
             return buffers[id].writers == 1 && buffers[id].lastStep < end;
           });
  }

  bool canWorkInPlace(const Update &update, int64_t now) const {
    const BufferFacts &result = buffers[update.result];
    return std::ranges::count(schedule.inputs, update.state, &Input::buffer) &&
           buffers[update.state].lastStep == now &&
           update.part != update.state && result.writers == 1 &&
           result.lastStep == end;
  }

  bool canHoldPart(const Update &update, int64_t now) const {
    const BufferFacts &part = buffers[update.part];
    if (part.home != Home::Shared || part.writers != 1 ||
        part.lastStep == end || isTaken[update.part])
      return false;
    return std::none_of(steps.begin() + part.firstStep, steps.begin() + now,
                        [&](const StepFacts &step) {
                          return std::ranges::count(step.uses.reads,
                                                    update.state);
                        });
  }

  const Schedule &schedule;
  std::vector<BufferFacts> &buffers;
  std::vector<StepFacts> &steps;
  int64_t end;
  /// For each size.
  std::vector<bool> isDynamic;
  /// For each buffer: whether it is the part of an earlier update in place.
  std::vector<bool> isTaken;
};

} // namespace

Dataflow::Dataflow(const Schedule &schedule) {
  Analysis(schedule, *this).run();
}

} // namespace diecast
