// Works out the size, lifetime and place of each buffer.

#include "Plan/Plan.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;
using Home = BufferFacts::Home;

const PlannedUpdate &Plan::getUpdate(int64_t step) const {
  return *std::ranges::lower_bound(updates, step, {}, &PlannedUpdate::step);
}

TensorView Plan::viewOutput(const Schedule &schedule, size_t position,
                            const void *data) const {
  const Output &output = schedule.outputs[position];
  return {output.name,
          {schedule.buffers[output.buffer].type},
          outputShapes[position],
          data};
}

void Plan::report(SessionFigures &figures) const {
  figures.arenaBytes = arenaBytes;
  figures.allGathers = allGathers;
  figures.gatheredBytes = gatheredBytes;
  figures.reduceScatters = reduceScatters;
}

Planner::Planner(ModelPlan &modelPlan, const InputShapes &shapes, Plan &plan)
    : schedule(modelPlan.schedule), dataflow(modelPlan.dataflow),
      sizes(schedule, shapes), gatherStarts(schedule.groups.size()),
      reduceStarts(schedule.reductions.size()), modelPlan(modelPlan),
      buffers(plan), blocks(schedule.buffers.size() + schedule.steps.size()) {
  plan.elements.reserve(schedule.buffers.size());
  for (const Buffer &buffer : schedule.buffers)
    plan.elements.push_back(
        sizes.countElements(std::array{sizes.getExtent(buffer.elements)}));
  plan.offsets.resize(schedule.buffers.size());
  for (size_t i = 0; i < shapes.size(); ++i)
    requireShape(schedule.inputs[i].buffer, shapes[i]);
  for (const Resident &resident : schedule.residents)
    requireShape(resident.buffer, resident.shape);
  for (const Reduction &reduction : schedule.reductions)
    for (auto [parameter, buffer] : reduction.gradients)
      requireShape(buffer, schedule.parameters[parameter].storage.shape);
  plan.reduceScatters = std::ssize(schedule.reductions);
}

std::vector<int64_t>
Planner::planSteps(const std::function<void(const Step &)> &planStep) {
  for (const Step &step : schedule.steps) {
    uses = dataflow.steps[now].uses;
    if (const auto *update = std::get_if<Update>(&step))
      planUpdate(*update);
    if (const auto *start = std::get_if<GatherStart>(&step))
      gatherStarts[start->group] = now;
    if (const auto *start = std::get_if<ReduceStart>(&step))
      reduceStarts[start->reduction] = now;
    planStep(step);
    ++now;
  }
  for (const Output &output : schedule.outputs) {
    std::vector<int64_t> &shape = buffers.outputShapes.emplace_back();
    for (SizeId id : output.shape)
      shape.push_back(sizes.getExtent(id));
    requireShape(output.buffer, shape);
  }

  append(Home::Kept);
  std::vector<int64_t> stepOffsets = placeShared();
  buffers.statesOffset = buffers.arenaBytes;
  append(Home::State);
  return stepOffsets;
}

void Planner::requireShape(BufferId id, std::span<const int64_t> shape) const {
  if (sizes.countElements(shape) != buffers.elements[id])
    sizes.refuse(concat("a tensor of ", buffers.elements[id],
                        " elements is used with the shape ",
                        printShape(shape)));
}

void Planner::planUpdate(const Update &step) {
  int64_t rows = sizes.getExtent(step.rows),
          columns = sizes.getExtent(step.columns),
          first = sizes.getExtent(step.first),
          count = sizes.getExtent(step.count);
  requireShape(step.state, {rows, columns});
  requireShape(step.result, {rows, columns});
  requireShape(step.part, {rows, count});
  if (count > 0 && count > columns - first)
    sizes.refuse("an update lies outside its state");
  // No tensor bounds the extents of what is empty.
  if (rows == 0)
    columns = count = 0;
  if (count == 0)
    first = 0;
  int64_t width = getByteWidth(schedule.buffers[step.result].type);
  bool isStretch = count > 0 && (rows == 1 || count == columns);
  buffers.updates.push_back({now, step.state, step.part, step.result, rows,
                             columns * width, first * width, count * width,
                             isStretch && dataflow.steps[now].canHoldPart});
}

void Planner::append(Home home) {
  for (BufferId id = 0; id < buffers.offsets.size(); ++id) {
    if (dataflow.buffers[id].home != home)
      continue;
    buffers.offsets[id] = buffers.arenaBytes;
    buffers.arenaBytes +=
        roundUp(buffers.getBytes(schedule, id), modelPlan.alignment);
    checkArenaBytes(buffers.arenaBytes);
  }
}

std::vector<int64_t> Planner::placeShared() {
  size_t count = buffers.offsets.size();
  std::vector<bool> canGrow(blocks.size());
  for (BufferId id = 0; id < count; ++id)
    if (const BufferFacts &facts = dataflow.buffers[id];
        facts.home == Home::Shared) {
      blocks[id] = {buffers.getBytes(schedule, id), facts.firstStep,
                    facts.lastStep};
      canGrow[id] = facts.isDynamic;
    }
  for (int64_t step = 0; step < now; ++step)
    canGrow[count + step] =
        getStepBlock(step).bytes > 0 && dataflow.steps[step].isDynamic;

  const ArenaLayout &layout = modelPlan.layouts.get(blocks, canGrow);
  for (BufferId id = 0; id < count; ++id)
    if (dataflow.buffers[id].home == Home::Shared)
      buffers.offsets[id] = buffers.arenaBytes + layout.offsets[id];
  std::vector<int64_t> stepOffsets(now);
  for (int64_t step = 0; step < now; ++step)
    stepOffsets[step] = buffers.arenaBytes + layout.offsets[count + step];
  buffers.arenaBytes += layout.bytes;
  return stepOffsets;
}

} // namespace diecast
