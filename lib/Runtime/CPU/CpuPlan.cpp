// Works out the threads and the scratch memory of each step on the CPU.

#include "CPU/CpuPlan.h"

#include "diecast/Numerics/AttentionLayout.h"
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
      planned = &plan.steps[now];
      if (!isCurrent())
        redo(step);
      std::visit([&](const auto &item) { askForRoom(item); }, step);
    });
    for (size_t step = 0; step < offsets.size(); ++step)
      plan.steps[step].offset = offsets[step];
  }

private:
  bool isCurrent() const {
    return planned->isPlanned &&
           std::ranges::all_of(planned->premises, [&](const auto &premise) {
             return sizes.get(premise.first) == premise.second;
           });
  }

  void redo(const Step &step) {
    planned->isPlanned = false;
    planned->premises.clear();
    for (const std::vector<BufferId> *list : {&uses.reads, &uses.writes})
      for (BufferId id : *list)
        if (dataflow.buffers[id].isDynamic)
          getSize(schedule.buffers[id].elements);
    std::visit([&](const auto &item) { planStep(item); }, step);
    planned->isPlanned = true;
  }

  /// Steps read sizes through these two, which note them as premises.
  int64_t getSize(SizeId id) {
    return planned->premises.emplace_back(id, sizes.get(id)).second;
  }
  int64_t getExtent(SizeId id) {
    return planned->premises.emplace_back(id, sizes.getExtent(id)).second;
  }

  void askForRoom(const auto &) {
    getStepBlock(now) = {planned->scratchBytes, now, now};
  }

  void askForRoom(const GatherStart &step) {
    if (!model.gathersByCollective())
      return;
    int64_t bytes =
        model.weights.getExtent(step.group).bytes * model.world.getSize();
    getStepBlock(now) = {bytes, now, std::ssize(schedule.steps)};
    plan.allGathers += 1;
    plan.gatheredBytes += bytes;
  }

  void askForRoom(const Release &step) {
    getStepBlock(gatherStarts[step.group]).lastStep = now;
  }

  void askForRoom(const ReduceWait &step) {
    int64_t start = reduceStarts[step.reduction];
    getStepBlock(start) = {model.gradients.getScratchBytes(step.reduction),
                           start, now};
  }

  DType getType(BufferId id) const { return schedule.buffers[id].type; }

  template <typename Work> void planWork(const auto &...arguments) {
    planned->scratchBytes =
        planned->work.emplace<Work>(arguments..., model.isa, model.pool)
            .getScratchBytes();
  }

  void planParts() {
    double work = 0;
    for (const std::vector<BufferId> *list : {&uses.reads, &uses.writes})
      for (BufferId id : *list)
        work += plan.elements[id];
    planned->parts = model.pool.countParts(work, dispatchGrain);
    planned->mayBeLong = work > 2 * dispatchGrain;
  }

  /// Collectives need only room, and the Planner does updates.
  void planStep(const auto &) {}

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

  cpu::Gemm describe(const FusedGemm &step) {
    int64_t m = getExtent(step.m);
    requireShape(step.input, {m, step.k});
    requireShape(step.result, {m, step.n});
    if (step.bias)
      requireShape(*step.bias, {step.n});
    const Encoding &weight = schedule.parameters[step.parameter].gather;
    const Weights::Placement &placement =
        model.weights.getPlacement(step.parameter);
    WeightMatrix matrix = *WeightMatrix::get(weight, step.getWindow());
    // Each expert's matrix is given to the kernels as a shard of its own.
    int64_t rowsPerRank = step.experts ? 1 : placement.slot.rowsPerRank;
    return {.m = m,
            .n = step.n,
            .k = step.k,
            .weight = {.rowsPerShard = rowsPerRank * matrix.innerRows,
                       .columns = matrix.columns,
                       .element = weight.format.element,
                       .scales = *matrix.scales},
            .contractionAxis = step.contractionAxis,
            .firstRow = step.firstRow,
            .firstColumn = step.firstColumn,
            .compute = step.compute,
            .output = step.output,
            .inputType = getType(step.input),
            .biasType = step.bias ? getType(*step.bias) : DType::F32,
            .resultType = getType(step.result)};
  }

  void planStep(const FusedGemm &step) {
    cpu::Gemm gemm = describe(step);
    if (!step.experts)
      return planWork<Contraction>(gemm, /*batch=*/1);
    requireShape(*step.experts, {gemm.m});
    planWork<ExpertContraction>(
        gemm, schedule.parameters[step.parameter].gather.getNumRows(),
        model.weights.getPlacement(step.parameter).slot.rowsPerRank);
  }

  void planStep(const MergedGemm &step) {
    planned->products.clear();
    for (const FusedGemm &product : step.products) {
      planned->products.push_back(describe(product));
      if (step.epilogue &&
          dataflow.buffers[product.result].home != BufferFacts::Home::Outside)
        sizes.refuse("a product that an epilogue reads has another use");
    }
    if (step.epilogue) {
      int64_t elements = plan.elements[step.products[0].result];
      for (const auto *list : {&step.epilogue->inputs, &step.epilogue->results})
        for (BufferId id : *list)
          requireShape(id, {elements});
    }
    planWork<MergedContraction>(step, planned->products);
  }

  void planStep(const Matmul &step) {
    int64_t batch = getExtent(step.batch), m = getExtent(step.m),
            n = getExtent(step.n), k = getExtent(step.k);
    requireShape(step.lhs, {batch, m, k});
    requireShape(step.rhs, {batch, n, k});
    requireShape(step.result, {batch, m, n});
    auto [rows, columns] =
        step.contractionAxis == 1 ? std::pair(n, k) : std::pair(k, n);
    DType lhs = getType(step.lhs), result = getType(step.result);
    planWork<Contraction>(
        cpu::Gemm{.m = m,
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
                            int64_t heads, char row) {
    AttentionExtents<int64_t> extents{
        1, all.batch, heads, all.queries, all.keys, all.depth, all.valueDepth};
    axes.clear();
    for (char axis : operand.layout)
      axes.push_back(extents[axis]);
    requireShape(operand.buffer, axes);
    auto getStride = [&](char axis) {
      size_t at = operand.layout.find(axis);
      return at == std::string::npos
                 ? 0
                 : sizes.countElements(std::span(axes).subspan(at + 1));
    };
    return {nullptr, getType(operand.buffer), getStride('b'), getStride('h'),
            getStride(row)};
  }

  void planStep(const Attention &step) {
    cpu::Attention all{.batch = getExtent(step.batch),
                       .heads = getExtent(step.heads),
                       .keyHeads = getExtent(step.keyHeads),
                       .queries = getExtent(step.queries),
                       .keys = getExtent(step.keys),
                       .depth = getExtent(step.depth),
                       .valueDepth = getExtent(step.valueDepth),
                       .scale = std::bit_cast<float>(step.scale),
                       .compute = step.compute,
                       .scores = step.scores,
                       .safe = step.safe};
    // Bounds further out than these hide the same keys.
    auto clamp = [&](__int128 bound) {
      return int64_t(std::clamp<__int128>(bound, -all.queries, all.keys));
    };
    __int128 shift = step.shift ? getSize(*step.shift) : 0;
    if (step.causal)
      all.latest = clamp(shift);
    if (step.window)
      all.earliest = clamp(shift - getSize(*step.window) + 1);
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

    int64_t scores = sizes.countElements(
        std::array{all.batch, all.heads, all.queries, all.keys});
    planned->parts = model.pool.countParts(
        double(scores) * double(all.depth + all.valueDepth), dispatchGrain);
    planned->scratchBytes =
        cpu::getScratchBytes(model.isa, all) * planned->parts;
    planned->work = all;
  }

  void planStep(const Dispatch &step) {
    planned->sizes.clear();
    for (SizeId id : step.sizes)
      planned->sizes.push_back(getSize(id));
    planParts();
  }

  const Model &model;
  CpuPlan &plan;
  /// That of the step at `now`.
  StepPlan *planned = nullptr;
  /// The extents of one of attention's operands.
  std::vector<int64_t> axes;
};

} // namespace

void CpuPlan::update(const Model &model, ModelPlan &modelPlan,
                     const InputShapes &shapes) {
  if (isComplete && shapes == knownShapes)
    return;
  isComplete = false;
  static_cast<Plan &>(*this) = {};
  CpuPlanner(model, modelPlan, shapes, *this).run();
  knownShapes = shapes;
  isComplete = true;
}

} // namespace diecast
