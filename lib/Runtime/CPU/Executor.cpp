// Executes a schedule as one rank on the CPU.

#include "CPU/Executor.h"

#include "Backend.h"
#include "CPU/Slices.h"
#include "diecast/Numerics/Codec.h"
#include "diecast/Support/Interruption.h"
#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;

Executor::Executor(const Model &model, ModelPlan &modelPlan, size_t position)
    : model(model), modelPlan(modelPlan), position(position),
      buffers(modelPlan, plan, model.weights),
      received(model.schedule.groups.size()) {
  for (const Step &step : model.schedule.steps) {
    if (const auto *dispatch = std::get_if<Dispatch>(&step))
      arguments.reserve(dispatch->inputs.size() + dispatch->results.size());
    if (const auto *merged = std::get_if<MergedGemm>(&step))
      products.reserve(merged->products.size());
  }
  shards.resize(std::max<size_t>(products.capacity(), 1) *
                model.world.getSize());
}

void Executor::prepare(BoundInputs inputs) {
  plan.update(model, modelPlan, inputs.shapes);
  if (!buffers.place(std::move(inputs)))
    hasKept = false;
}

void Executor::execute(StepRange range) {
  if (!range.resumes())
    fault = nullptr;
  for (size_t i = range.begin; i < range.end; ++i) {
    const Step &step = model.schedule.steps[i];
    if ((hasKept && modelPlan.dataflow.steps[i].isKept) || range.skips(step))
      continue;
    auto executeStep = [&](const auto &item) { execute(item, plan.steps[i]); };
    if (std::holds_alternative<GatherStart>(step) ||
        std::holds_alternative<GatherWait>(step) ||
        std::holds_alternative<ReduceStart>(step)) {
      std::visit(executeStep, step);
    } else if (!fault) {
      try {
        Interruption::poll();
        std::visit(executeStep, step);
      } catch (...) {
        fault = std::current_exception();
      }
      model.world.progress();
    }
  }
  // No gather may be under way if the backward pass never comes.
  for (size_t i = 0; range.isForwardOnly && i < range.end; ++i)
    if (const auto *start = std::get_if<GatherStart>(&model.schedule.steps[i]))
      execute(GatherWait{start->group}, plan.steps[i]);
  // An optimiser writes to a trainable vector where steps read it.
  if (range.end == plan.steps.size() && !fault &&
      model.schedule.reductions.empty())
    hasKept = true;
}

void Executor::throwFault() const {
  if (fault)
    std::rethrow_exception(fault);
}

std::vector<TensorView> Executor::getOutputs() const {
  std::vector<TensorView> outputs;
  outputs.reserve(model.schedule.outputs.size());
  for (const Output &output : model.schedule.outputs)
    outputs.push_back(plan.viewOutput(model.schedule, outputs.size(),
                                      buffers[output.buffer]));
  model.gradients.view(position, outputs);
  return outputs;
}

void Executor::execute(const GatherStart &step, const StepPlan &planned) {
  if (!model.gathersByCollective())
    return;
  Weights::Extent extent = model.weights.getExtent(step.group);
  received[step.group] = getScratch(planned);
  model.world.startGather(step.group, extent.offset, extent.bytes,
                          received[step.group]);
}

void Executor::execute(const GatherWait &step, const StepPlan &) {
  if (model.gathersByCollective())
    model.world.waitGather(step.group);
}

void Executor::execute(const ReduceStart &step, const StepPlan &planned) {
  for (auto [id, buffer] : model.schedule.reductions[step.reduction].gradients)
    model.gradients.setSource(position, id, buffers[buffer]);
  if (position + 1 == model.world.getLocalRanks().size())
    model.gradients.start(step.reduction, getScratch(planned));
}

const cpu::Shard *Executor::findShards(ParameterId id, size_t position) {
  int64_t ranks = model.world.getSize();
  cpu::Shard *list = &shards[position * ranks];
  const auto &[group, slot] = model.weights.getPlacement(id);
  for (int64_t rank = 0; rank < (group ? ranks : 1); ++rank) {
    const std::byte *buffer =
        group && model.gathersByCollective()
            ? received[*group] + rank * model.weights.getExtent(*group).bytes
            : model.weights.getBuffer(id, rank);
    list[rank] = {buffer + slot.offsets[codesPlane],
                  buffer + slot.offsets[scalePlane]};
  }
  return list;
}

void Executor::decodeRange(ParameterId id, int64_t first, int64_t count,
                           BufferId result, int64_t at) const {
  constexpr int64_t chunkElements = 1024;
  float chunk[chunkElements];
  const Encoding &encoding = model.schedule.parameters[id].gather;
  DType type = model.schedule.buffers[result].type;
  const ShardLayout::Slot &slot = model.weights.getPlacement(id).slot;
  const PlaneLayout &codes = slot.planes[codesPlane];
  int64_t shardElements = slot.rowsPerRank * codes.columns;
  for (int64_t done = 0; done < count;) {
    const cpu::Shard &shard = shards[(first + done) / shardElements];
    int64_t local = (first + done) % shardElements;
    std::span values(
        chunk, std::min({count - done, shardElements - local, chunkElements}));
    decodeStored(encoding, local,
                 static_cast<const std::byte *>(shard.data) +
                     codes.getOffset(local),
                 shard.scales, values);
    storeFloats(values, type,
                static_cast<std::byte *>(buffers[result]) +
                    (at + done) * getByteWidth(type));
    done += std::ssize(values);
  }
}

void Executor::execute(const Decode &step, const StepPlan &planned) {
  findShards(step.parameter);
  model.pool.run(planned.parts, [&](int64_t part) {
    Share share(plan.elements[step.result], part, planned.parts);
    decodeRange(step.parameter, share.begin, share.end - share.begin,
                step.result, share.begin);
  });
}

void Executor::execute(const Lookup &step, const StepPlan &planned) {
  const Parameter &table = model.schedule.parameters[step.parameter];
  int64_t rows = table.gather.getNumRows();
  int64_t columns = table.gather.getNumColumns();
  const auto *indices = static_cast<const int64_t *>(buffers[step.indices]);
  findShards(step.parameter);
  model.pool.run(planned.parts, [&](int64_t part) {
    Share share(plan.elements[step.indices], part, planned.parts);
    for (int64_t i = share.begin; i < share.end; ++i) {
      if (indices[i] < 0 || indices[i] >= rows)
        throw Error(locate(step.place,
                           concat("index ", indices[i], " at position ", i,
                                  " is out of range for '", table.names.front(),
                                  "', which has ", rows, " rows")));
      decodeRange(step.parameter, indices[i] * columns, columns, step.result,
                  i * columns);
    }
  });
}

void Executor::execute(const FusedGemm &step, const StepPlan &planned) {
  Contraction::Operands operands{
      buffers[step.input], findShards(step.parameter),
      step.bias ? buffers[*step.bias] : nullptr, buffers[step.result]};
  std::byte *scratch = getScratch(planned);
  if (!step.experts)
    return std::get<Contraction>(planned.work)
        .run(operands, scratch, model.pool);

  const Parameter &stack = model.schedule.parameters[step.parameter];
  int64_t experts = stack.gather.getNumRows();
  const auto *chosen = static_cast<const int64_t *>(buffers[*step.experts]);
  for (int64_t i = 0; i < plan.elements[*step.experts]; ++i)
    if (chosen[i] < 0 || chosen[i] >= experts)
      throw Error(concat("expert ", chosen[i], " at position ", i,
                         " is out of range for '", stack.names.front(),
                         "', which has ", experts, " experts"));
  std::get<ExpertContraction>(planned.work)
      .run(operands, chosen, scratch, model.pool);
}

void Executor::execute(const MergedGemm &step, const StepPlan &planned) {
  products = planned.products;
  for (size_t i = 0; i < products.size(); ++i) {
    const FusedGemm &product = step.products[i];
    products[i].input = buffers[product.input];
    products[i].weight.shards = findShards(product.parameter, i);
    products[i].bias = product.bias ? buffers[*product.bias] : nullptr;
    products[i].result = buffers[product.result];
  }
  std::optional<Epilogue> epilogue;
  if (step.epilogue)
    epilogue.emplace(model.schedule, step,
                     model.kernels.get(step.epilogue->kernel),
                     buffers.getAll());
  std::get<MergedContraction>(planned.work)
      .run(products, epilogue, getScratch(planned), model.pool);
}

void Executor::execute(const Matmul &step, const StepPlan &planned) {
  cpu::Shard rhs{buffers[step.rhs]};
  std::get<Contraction>(planned.work)
      .run({buffers[step.lhs], &rhs, nullptr, buffers[step.result]},
           getScratch(planned), model.pool);
}

void Executor::execute(const Attention &step, const StepPlan &planned) {
  cpu::Attention attention = std::get<cpu::Attention>(planned.work);
  attention.query.data = buffers[step.query.buffer];
  attention.key.data = buffers[step.key.buffer];
  attention.value.data = buffers[step.value.buffer];
  attention.result.data = buffers[step.result.buffer];
  if (step.mask)
    attention.mask->data = buffers[step.mask->buffer];
  model.pool.run(planned.parts, [&](int64_t part) {
    cpu::attend(model.isa, attention,
                getScratch(planned) +
                    part * (planned.scratchBytes / planned.parts),
                part, planned.parts);
  });
}

void Executor::execute(const Update &step, const StepPlan &planned) {
  const PlannedUpdate &update = plan.getUpdate(&planned - plan.steps.data());
  if (update.holdsPart(buffers.getAll()))
    return;
  const auto *state = static_cast<const std::byte *>(buffers[step.state]);
  const auto *part = static_cast<const std::byte *>(buffers[step.part]);
  auto *result = static_cast<std::byte *>(buffers[step.result]);
  if (result != state)
    std::copy_n(state, update.rows * update.columns, result);
  for (int64_t row = 0; row < update.rows && update.count > 0; ++row)
    std::copy_n(part + row * update.count, update.count,
                result + row * update.columns + update.first);
}

void Executor::execute(const Dispatch &step, const StepPlan &planned) {
  arguments.clear();
  for (const std::vector<BufferId> *list : {&step.inputs, &step.results})
    for (BufferId id : *list)
      arguments.push_back(buffers[id]);
  KernelFunction function = model.kernels.get(step.kernel);
  const Kernel &kernel = model.schedule.kernels[step.kernel];
  auto call = [&](int64_t part, int64_t parts) {
    if (size_t code =
            function(arguments.data(), planned.sizes.data(), part, parts))
      throw Error(describeFailure(kernel, code - 1, step.place));
  };
  model.pool.run(planned.parts, [&](int64_t part) {
    if (planned.mayBeLong && Interruption::getCurrent())
      runInSlices(part, planned.parts, call);
    else
      call(part, planned.parts);
  });
}

} // namespace diecast
