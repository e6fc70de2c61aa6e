// Works out the threads and the scratch memory of each step on the CPU.

#include "Runtime/CpuPlan.h"

#include "diecast/Support/Text.h"

#include <bit>

namespace diecast {
namespace {

using namespace schedule;

/// In elements read or written: a few microseconds' worth.
constexpr double dispatchGrain = 1 << 14;

class CpuPlanner : Planner {
public:
  CpuPlanner(const Model &model, ModelPlan &modelPlan,
             const InputShapes &shapes, CpuPlan &plan)
      : Planner(modelPlan, shapes, plan), model(model), plan(plan) {}

  void run() {
    plan.steps.resize(schedule.steps.size());
    std::vector<int64_t> offsets = planSteps([&](const Step &step) {
      std::visit([&](const auto &item) { planStep(item); }, step);
    });
    for (size_t step = 0; step < offsets.size(); ++step)
      plan.steps[step].offset = offsets[step];
  }

private:
  DType getType(BufferId id) const { return schedule.buffers[id].type; }

  void planContraction(const cpu::Gemm &gemm, int64_t batch) {
    auto &contraction = plan.steps[now].contraction;
    contraction =
        std::make_unique<Contraction>(gemm, batch, model.isa, model.team);
    getStepBlock(now) = {contraction->getScratchBytes(), now, now};
  }

  void planParts() {
    double work = 0;
    for (const std::vector<BufferId> *list : {&uses.reads, &uses.writes})
      for (BufferId id : *list)
        work += plan.elements[id];
    plan.steps[now].parts = model.team.countParts(work, dispatchGrain);
    plan.steps[now].mayBeLong = work > 2 * dispatchGrain;
  }

  void planStep(const GatherStart &step) {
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
    planParts();
  }

  void planStep(const Lookup &step) {
    const Encoding &table = schedule.parameters[step.parameter].gather;
    requireShape(step.result,
                 {plan.elements[step.indices], table.getNumColumns()});
    planParts();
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
    bool isStack = step.experts.has_value();
    int64_t rowsPerRank = placement.slot.rowsPerRank;
    cpu::Gemm gemm{
        .m = m,
        .n = step.n,
        .k = step.k,
        .weight = {.rowsPerShard = isStack ? weight.shape[1] : rowsPerRank,
                   .columns =
                       isStack ? weight.shape[2] : weight.getNumColumns(),
                   .element = weight.format.element,
                   .scales = *MatrixScales::get(weight, isStack)},
        .contractionAxis = step.contractionAxis,
        .firstRow = step.firstRow,
        .firstColumn = step.firstColumn,
        .compute = step.compute,
        .output = step.output,
        .inputType = getType(step.input),
        .biasType = step.bias ? getType(*step.bias) : DType::F32,
        .resultType = getType(step.result)};
    if (!isStack)
      return planContraction(gemm, /*batch=*/1);
    requireShape(*step.experts, {m});
    auto &contraction = plan.steps[now].experts;
    contraction = std::make_unique<ExpertContraction>(
        gemm, weight.getNumRows(), rowsPerRank, model.isa, model.team);
    getStepBlock(now) = {contraction->getScratchBytes(), now, now};
  }

  void planStep(const Matmul &step) {
    int64_t batch = sizes.getExtent(step.batch), m = sizes.getExtent(step.m),
            n = sizes.getExtent(step.n), k = sizes.getExtent(step.k);
    requireShape(step.lhs, {batch, m, k});
    requireShape(step.rhs, {batch, n, k});
    requireShape(step.result, {batch, m, n});
    auto [rows, columns] =
        step.contractionAxis == 1 ? std::pair(n, k) : std::pair(k, n);
    DType lhs = getType(step.lhs), result = getType(step.result);
    planContraction({.m = m,
                     .n = n,
                     .k = k,
                     .weight = {.rowsPerShard = std::max<int64_t>(rows, 1),
                                .columns = columns,
                                .element = getType(step.rhs)},
                     .contractionAxis = step.contractionAxis,
                     .compute = step.compute.value_or(lhs),
                     .output = result,
                     .inputType = lhs,
                     .resultType = result,
                     .inputAxis = step.lhsAxis.value_or(1)},
                    batch);
  }

  /// `row` is the letter of its rows.
  cpu::HeadRows planOperand(const Operand &operand, const cpu::Attention &all,
                            int64_t heads, char row) const {
    constexpr std::string_view letters = "1bhqkde";
    std::array<int64_t, letters.size()> extents{
        1, all.batch, heads, all.queries, all.keys, all.depth, all.valueDepth};
    std::vector<int64_t> shape;
    shape.reserve(operand.layout.size());
    for (char axis : operand.layout)
      shape.push_back(extents[letters.find(axis)]);
    requireShape(operand.buffer, shape);
    auto getStride = [&](char axis) {
      size_t at = operand.layout.find(axis);
      return at == std::string::npos
                 ? 0
                 : sizes.countElements(std::span(shape).subspan(at + 1));
    };
    return {nullptr, getType(operand.buffer), getStride('b'), getStride('h'),
            getStride(row)};
  }

  void planStep(const Attention &step) {
    cpu::Attention all{.batch = sizes.getExtent(step.batch),
                       .heads = sizes.getExtent(step.heads),
                       .keyHeads = sizes.getExtent(step.keyHeads),
                       .queries = sizes.getExtent(step.queries),
                       .keys = sizes.getExtent(step.keys),
                       .depth = sizes.getExtent(step.depth),
                       .valueDepth = sizes.getExtent(step.valueDepth),
                       .scale = std::bit_cast<float>(step.scale),
                       .compute = step.compute,
                       .scores = step.scores,
                       .safe = step.safe};
    // Bounds further out than these hide the same keys.
    auto clamp = [&](__int128 bound) {
      return int64_t(std::clamp<__int128>(bound, -all.queries, all.keys));
    };
    __int128 shift = step.shift ? sizes.get(*step.shift) : 0;
    if (step.causal)
      all.latest = clamp(shift);
    if (step.window)
      all.earliest = clamp(shift - sizes.get(*step.window) + 1);
    all.query = planOperand(step.query, all, all.heads, 'q');
    all.key = planOperand(step.key, all, all.keyHeads, 'k');
    all.value = planOperand(step.value, all, all.keyHeads, 'k');
    all.result = planOperand(step.result, all, all.heads, 'q');
    if (step.mask)
      all.mask = planOperand(*step.mask, all, all.heads, 'q');
    requireShape(step.result.buffer,
                 {all.batch, all.heads, all.queries, all.valueDepth});
    if (all.keyHeads ? all.heads % all.keyHeads != 0 : all.heads != 0)
      sizes.refuse(concat(all.heads, " heads of queries cannot share ",
                          all.keyHeads, " heads of keys"));

    StepPlan &planned = plan.steps[now];
    int64_t scores = sizes.countElements(
        std::array{all.batch, all.heads, all.queries, all.keys});
    planned.parts = model.team.countParts(
        double(scores) * double(all.depth + all.valueDepth), dispatchGrain);
    planned.scratchBytes = cpu::getScratchBytes(model.isa, all);
    planned.attention = std::make_unique<cpu::Attention>(all);
    getStepBlock(now) = {planned.scratchBytes * planned.parts, now, now};
  }

  void planStep(const Update &step) {
    int64_t rows = sizes.getExtent(step.rows),
            columns = sizes.getExtent(step.columns),
            first = sizes.getExtent(step.first),
            count = sizes.getExtent(step.count);
    requireShape(step.state, {rows, columns});
    requireShape(step.result, {rows, columns});
    requireShape(step.part, {rows, count});
    if (count > 0 && count > columns - first)
      sizes.refuse("an update lies outside its state");
    plan.steps[now].sizes = {rows, columns, first, count};
  }

  void planStep(const Dispatch &step) {
    for (SizeId id : step.sizes)
      plan.steps[now].sizes.push_back(sizes.get(id));
    planParts();
  }

  void planStep(const MergedGemm &) {
    throw Error("this runtime cannot run a merged GEMM");
  }

  void planStep(const Launch &) {}
  void planStep(const ReduceStart &) {}

  void planStep(const ReduceWait &step) {
    int64_t start = reduceStarts[step.reduction];
    getStepBlock(start) = {model.gradients.getScratchBytes(step.reduction),
                           start, now};
  }

  const Model &model;
  CpuPlan &plan;
};

} // namespace

CpuPlan makeCpuPlan(const Model &model, ModelPlan &modelPlan,
                    const InputShapes &shapes) {
  CpuPlan plan;
  CpuPlanner(model, modelPlan, shapes, plan).run();
  return plan;
}

} // namespace diecast
