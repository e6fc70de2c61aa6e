// Works out the size, lifetime and place of each buffer.

#include "Runtime/Plan.h"

#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;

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

Planner::Planner(const Schedule &schedule, const InputShapes &shapes,
                 Plan &plan)
    : schedule(schedule), sizes(schedule, shapes),
      gatherStarts(schedule.groups.size()),
      reduceStarts(schedule.reductions.size()), buffers(plan),
      blocks(schedule.buffers.size() + schedule.steps.size()) {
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
Planner::planSteps(int64_t alignment,
                   const std::function<void(const Step &)> &planStep) {
  for (const Step &step : schedule.steps) {
    uses = getBufferUses(schedule, step);
    keepAlive();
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
    blocks[output.buffer].lastStep = now;
  }

  ArenaLayout layout = layOutArena(blocks, alignment);
  for (size_t id = 0; id < buffers.offsets.size(); ++id)
    if (buffers.offsets[id])
      buffers.offsets[id] = layout.offsets[id];
  buffers.arenaBytes = layout.bytes;
  return {layout.offsets.end() - now, layout.offsets.end()};
}

void Planner::requireShape(BufferId id, std::span<const int64_t> shape) const {
  if (sizes.countElements(shape) != buffers.elements[id])
    sizes.refuse(concat("a tensor of ", buffers.elements[id],
                        " elements is used with the shape ",
                        printShape(shape)));
}

void Planner::keepAlive() {
  for (BufferId id : uses.writes) {
    if (!buffers.offsets[id])
      blocks[id] = {buffers.getBytes(schedule, id), now};
    buffers.offsets[id] = 0;
    blocks[id].lastStep = now;
  }
  for (BufferId id : uses.reads)
    blocks[id].lastStep = now;
}

} // namespace diecast
