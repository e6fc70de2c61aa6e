// Works out sizes, threads and memory for given input shapes.

#include "Runtime/Plan.h"

#include "Runtime/Arena.h"
#include "Runtime/Sizes.h"
#include "diecast/Support/Text.h"

namespace diecast {
namespace {

using namespace schedule;

/// In elements read or written: a few microseconds' worth.
constexpr double dispatchGrain = 1 << 14;

cpu::ScaleAxis getScaleAxis(const Encoding &encoding) {
  if (!encoding.format.isScaled())
    return cpu::ScaleAxis::None;
  std::optional<int64_t> axis = getScaledAxis(encoding);
  if (!axis)
    return cpu::ScaleAxis::Tensor;
  return *axis == 0 ? cpu::ScaleAxis::Row : cpu::ScaleAxis::Column;
}

class Planner {
public:
  Planner(const Model &model, const InputShapes &shapes)
      : model(model), schedule(model.schedule), shapes(shapes),
        sizes(schedule, shapes), numBuffers(schedule.buffers.size()),
        blocks(numBuffers + schedule.steps.size()),
        gatherStarts(schedule.groups.size()) {}

  Plan run() {
    for (const Buffer &buffer : schedule.buffers)
      plan.elements.push_back(
          sizes.countElements({sizes.getExtent(buffer.elements)}));
    for (size_t i = 0; i < shapes.size(); ++i)
      requireShape(schedule.inputs[i].buffer, shapes[i]);
    for (const Resident &resident : schedule.residents)
      requireShape(resident.buffer, resident.shape);

    plan.offsets.resize(numBuffers);
    plan.steps.resize(schedule.steps.size());
    for (const Step &step : schedule.steps) {
      keepAlive(getBufferUses(step));
      std::visit([&](const auto &item) { planStep(item); }, step);
      ++now;
    }
    for (const Output &output : schedule.outputs) {
      std::vector<int64_t> &shape = plan.outputShapes.emplace_back();
      for (SizeId id : output.shape)
        shape.push_back(sizes.getExtent(id));
      requireShape(output.buffer, shape);
      blocks[output.buffer].lastStep = now;
    }
    assignOffsets();
    return std::move(plan);
  }

private:
  DType getType(BufferId id) const { return schedule.buffers[id].type; }
  ArenaBlock &getStepBlock(int64_t step) { return blocks[numBuffers + step]; }

  void requireShape(BufferId id, const std::vector<int64_t> &shape) const {
    if (sizes.countElements(shape) != plan.elements[id])
      sizes.refuse(concat("a tensor of ", plan.elements[id],
                          " elements is used with the shape ",
                          printShape(shape)));
  }

  void keepAlive(const BufferUses &uses) {
    for (BufferId id : uses.writes) {
      if (!plan.offsets[id])
        blocks[id] = {plan.elements[id] * getByteWidth(getType(id)), now};
      plan.offsets[id] = 0;
      blocks[id].lastStep = now;
    }
    for (BufferId id : uses.reads)
      blocks[id].lastStep = now;
  }

  void assignOffsets() {
    ArenaLayout layout = layOutArena(blocks);
    for (size_t id = 0; id < numBuffers; ++id)
      if (plan.offsets[id])
        plan.offsets[id] = layout.offsets[id];
    for (size_t step = 0; step < plan.steps.size(); ++step)
      plan.steps[step].offset = layout.offsets[numBuffers + step];
    plan.arenaBytes = layout.bytes;
  }

  void planContraction(const cpu::Gemm &gemm, int64_t batch) {
    const Contraction &contraction =
        plan.steps[now].contraction.emplace(gemm, batch, model.isa, model.team);
    getStepBlock(now) = {contraction.getScratchBytes(), now, now};
  }

  void planParts(const Step &step) {
    BufferUses uses = getBufferUses(step);
    double work = 0;
    for (const std::vector<BufferId> *list : {&uses.reads, &uses.writes})
      for (BufferId id : *list)
        work += plan.elements[id];
    plan.steps[now].parts = model.team.countParts(work, dispatchGrain);
  }

  void planStep(const GatherStart &step) {
    gatherStarts[step.group] = now;
    if (!model.gathersByCollective())
      return;
    int64_t bytes =
        model.weights.getExtent(step.group).bytes * model.world.getSize();
    getStepBlock(now) = {bytes, now, std::ssize(schedule.steps)};
    plan.allGathers += 1;
    plan.gatheredBytes += bytes;
  }

  void planStep(const GatherWait &) {}

  void planStep(const Release &step) {
    getStepBlock(gatherStarts[step.group]).lastStep = now;
  }

  void planStep(const Decode &step) {
    requireShape(step.result, schedule.parameters[step.parameter].gather.shape);
    planParts(step);
  }

  void planStep(const Lookup &step) {
    const Encoding &table = schedule.parameters[step.parameter].gather;
    requireShape(step.result,
                 {plan.elements[step.indices], table.getNumColumns()});
    planParts(step);
  }

  void planStep(const FusedGemm &step) {
    int64_t m = sizes.getExtent(step.m);
    requireShape(step.input, {m, step.k});
    requireShape(step.result, {m, step.n});
    if (step.bias)
      requireShape(*step.bias, {step.n});
    const Encoding &weight = schedule.parameters[step.parameter].gather;
    const Weights::Placement &placement =
        model.weights.getPlacement(step.parameter);
    planContraction({.m = m,
                     .n = step.n,
                     .k = step.k,
                     .weight = {.rowsPerShard = placement.slot.rowsPerRank,
                                .columns = weight.getNumColumns(),
                                .element = weight.format.element,
                                .scaleAxis = getScaleAxis(weight)},
                     .contractionAxis = step.contractionAxis,
                     .firstRow = step.firstRow,
                     .firstColumn = step.firstColumn,
                     .compute = step.compute,
                     .output = step.output,
                     .inputType = getType(step.input),
                     .biasType = step.bias ? getType(*step.bias) : DType::F32,
                     .resultType = getType(step.result)},
                    /*batch=*/1);
  }

  void planStep(const Matmul &step) {
    int64_t batch = sizes.getExtent(step.batch), m = sizes.getExtent(step.m),
            n = sizes.getExtent(step.n), k = sizes.getExtent(step.k);
    requireShape(step.lhs, {batch, m, k});
    requireShape(step.rhs, {batch, n, k});
    requireShape(step.result, {batch, m, n});
    auto [rows, columns] =
        step.contractionAxis == 1 ? std::pair(n, k) : std::pair(k, n);
    DType operands = getType(step.lhs), result = getType(step.result);
    planContraction({.m = m,
                     .n = n,
                     .k = k,
                     .weight = {.rowsPerShard = std::max<int64_t>(rows, 1),
                                .columns = columns,
                                .element = operands},
                     .contractionAxis = step.contractionAxis,
                     .compute = operands,
                     .output = result,
                     .inputType = operands,
                     .resultType = result},
                    batch);
  }

  void planStep(const Dispatch &step) {
    for (SizeId id : step.sizes)
      plan.steps[now].sizes.push_back(sizes.get(id));
    planParts(step);
  }

  void planStep(const Launch &) {}

  const Model &model;
  const Schedule &schedule;
  const InputShapes &shapes;
  Sizes sizes;
  size_t numBuffers;
  /// One for each buffer, and then one for each step.
  std::vector<ArenaBlock> blocks;
  /// For each group, the step that last began its gather.
  std::vector<int64_t> gatherStarts;
  int64_t now = 0;
  Plan plan;
};

} // namespace

Plan makePlan(const Model &model, const InputShapes &shapes) {
  return Planner(model, shapes).run();
}

} // namespace diecast
