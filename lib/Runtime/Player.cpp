// Plays a schedule as one rank on the CPU.

#include "Runtime/Player.h"

#include "Runtime/Backend.h"
#include "Runtime/CPU/Slices.h"
#include "Support/Interruption.h"
#include "diecast/Numerics/Codec.h"
#include "diecast/Support/Text.h"

namespace diecast {

using namespace schedule;

/// An update can work in place if nothing reads the old state afterwards.
static std::vector<std::optional<BufferId>>
findReplacements(const Schedule &schedule) {
  std::vector<std::optional<BufferId>> replaces(schedule.buffers.size());
  std::vector<bool> isReadLater(schedule.buffers.size());
  for (const Output &output : schedule.outputs)
    isReadLater[output.buffer] = true;
  for (auto step = schedule.steps.rbegin(); step != schedule.steps.rend();
       ++step) {
    if (const auto *update = std::get_if<Update>(&*step);
        update && !isReadLater[update->state] && update->part != update->state)
      replaces[update->result] = update->state;
    for (BufferId id : getBufferUses(schedule, *step).reads)
      isReadLater[id] = true;
  }
  return replaces;
}

Player::Player(const Model &model, size_t position)
    : model(model), position(position),
      addresses(model.schedule.buffers.size()),
      replaces(findReplacements(model.schedule)),
      received(model.schedule.groups.size()), shards(model.world.getSize()) {
  const Schedule &schedule = model.schedule;
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    addresses[schedule.residents[i].buffer] = model.weights.getResident(i);
  for (const Step &step : schedule.steps)
    if (const auto *dispatch = std::get_if<Dispatch>(&step))
      arguments.reserve(dispatch->inputs.size() + dispatch->results.size());
}

void Player::prepare(std::shared_ptr<const CpuPlan> newPlan,
                     BoundInputs newInputs) {
  plan = std::move(newPlan);
  inputs = std::move(newInputs);
  if (plan->arenaBytes > arena.getSize())
    // A cache grows with each token. Pages that are never touched cost nothing.
    arena = Memory(
        std::max(plan->arenaBytes, arena.getSize() + arena.getSize() / 4),
        "activations");
  for (size_t id = 0; id < addresses.size(); ++id)
    if (plan->offsets[id])
      addresses[id] = arena.get() + *plan->offsets[id];
  destinations.clear();
  for (size_t i = 0; i < inputs.data.size(); ++i)
    addresses[model.schedule.inputs[i].buffer] = inputs.data[i];
}

void Player::setOutputs(std::span<void *const> given) {
  destinations.assign(given.begin(), given.end());
  for (size_t i = 0; i < model.schedule.outputs.size(); ++i) {
    BufferId id = model.schedule.outputs[i].buffer;
    if (!plan->offsets[id])
      continue;
    void *destination = destinations.empty() ? nullptr : destinations[i];
    auto readers = std::ranges::count(inputs.data, destination);
    bool isUsable = readers == 0 ? reinterpret_cast<uintptr_t>(destination) %
                                           ArenaLayout::alignment ==
                                       0
                                 : readers == 1 && replaces[id] &&
                                       addresses[*replaces[id]] == destination;
    addresses[id] = destination && isUsable ? destination
                                            : arena.get() + *plan->offsets[id];
  }
}

void Player::convertInputs() const {
  for (size_t i = 0; i < inputs.data.size(); ++i)
    inputs.convert(model.schedule, i);
}

void Player::copyOutputs() const {
  // An output can be a state's old value, where the new one is about to go.
  std::vector<std::vector<std::byte>> saved;
  std::vector<std::span<const std::byte>> sources;
  for (size_t i = 0; i < destinations.size(); ++i) {
    BufferId id = model.schedule.outputs[i].buffer;
    auto &source = sources.emplace_back(static_cast<std::byte *>(addresses[id]),
                                        plan->getBytes(model.schedule, id));
    if (addresses[id] != destinations[i] &&
        std::ranges::count(destinations, addresses[id]))
      source = saved.emplace_back(source.begin(), source.end());
  }
  for (size_t i = 0; i < destinations.size(); ++i)
    if (destinations[i] && destinations[i] != sources[i].data())
      std::ranges::copy(sources[i], static_cast<std::byte *>(destinations[i]));
}

void Player::play(size_t begin, size_t end) {
  if (begin == 0)
    fault = nullptr;
  for (size_t i = begin; i < end; ++i) {
    const Step &step = model.schedule.steps[i];
    auto playStep = [&](const auto &item) { play(item, plan->steps[i]); };
    if (std::holds_alternative<GatherStart>(step) ||
        std::holds_alternative<GatherWait>(step) ||
        std::holds_alternative<ReduceStart>(step)) {
      std::visit(playStep, step);
    } else if (!fault) {
      try {
        Interruption::poll();
        std::visit(playStep, step);
      } catch (...) {
        fault = std::current_exception();
      }
      model.world.progress();
    }
  }
}

void Player::throwFault() const {
  if (fault)
    std::rethrow_exception(fault);
}

std::vector<TensorView> Player::getOutputs() const {
  std::vector<TensorView> outputs;
  outputs.reserve(model.schedule.outputs.size());
  for (const Output &output : model.schedule.outputs)
    outputs.push_back(plan->viewOutput(model.schedule, outputs.size(),
                                       addresses[output.buffer]));
  model.gradients.view(position, outputs);
  return outputs;
}

void Player::play(const GatherStart &step, const StepPlan &planned) {
  if (!model.gathersByCollective())
    return;
  Weights::Extent extent = model.weights.getExtent(step.group);
  received[step.group] = arena.get() + planned.offset;
  model.world.startGather(step.group, extent.offset, extent.bytes,
                          received[step.group]);
}

void Player::play(const GatherWait &step, const StepPlan &) {
  if (model.gathersByCollective())
    model.world.waitGather(step.group);
}

void Player::play(const ReduceStart &step, const StepPlan &planned) {
  for (auto [id, buffer] : model.schedule.reductions[step.reduction].gradients)
    model.gradients.setSource(position, id, addresses[buffer]);
  if (position + 1 == model.world.getLocalRanks().size())
    model.gradients.start(step.reduction, arena.get() + planned.offset);
}

void Player::findShards(ParameterId id) {
  const auto &[group, slot] = model.weights.getPlacement(id);
  for (int64_t rank = 0; rank < (group ? std::ssize(shards) : 1); ++rank) {
    const std::byte *buffer =
        group && model.gathersByCollective()
            ? received[*group] + rank * model.weights.getExtent(*group).bytes
            : model.weights.getBuffer(id, rank);
    shards[rank] = {buffer + slot.dataOffset, buffer + slot.scaleOffset};
  }
}

void Player::decodeRange(ParameterId id, int64_t first, int64_t count,
                         BufferId result, int64_t at) const {
  constexpr int64_t chunkElements = 1024;
  float chunk[chunkElements];
  const Encoding &encoding = model.schedule.parameters[id].gather;
  DType type = model.schedule.buffers[result].type;
  int64_t shardElements = model.weights.getPlacement(id).slot.rowsPerRank *
                          encoding.getNumColumns();
  for (int64_t done = 0; done < count;) {
    const cpu::Shard &shard = shards[(first + done) / shardElements];
    int64_t local = (first + done) % shardElements;
    std::span values(
        chunk, std::min({count - done, shardElements - local, chunkElements}));
    decodeStored(encoding, local,
                 static_cast<const std::byte *>(shard.data) +
                     local * getByteWidth(encoding.format.element),
                 shard.scales, values);
    storeFloats(values, type,
                static_cast<std::byte *>(addresses[result]) +
                    (at + done) * getByteWidth(type));
    done += std::ssize(values);
  }
}

void Player::play(const Decode &step, const StepPlan &planned) {
  findShards(step.parameter);
  model.team.run(planned.parts, [&](int64_t part) {
    Share share(plan->elements[step.result], part, planned.parts);
    decodeRange(step.parameter, share.begin, share.end - share.begin,
                step.result, share.begin);
  });
}

void Player::play(const Lookup &step, const StepPlan &planned) {
  const Parameter &table = model.schedule.parameters[step.parameter];
  int64_t rows = table.gather.getNumRows();
  int64_t columns = table.gather.getNumColumns();
  const auto *indices = static_cast<const int64_t *>(addresses[step.indices]);
  findShards(step.parameter);
  model.team.run(planned.parts, [&](int64_t part) {
    Share share(plan->elements[step.indices], part, planned.parts);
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

void Player::play(const FusedGemm &step, const StepPlan &planned) {
  findShards(step.parameter);
  Contraction::Operands operands{addresses[step.input], shards.data(),
                                 step.bias ? addresses[*step.bias] : nullptr,
                                 addresses[step.result]};
  std::byte *scratch = arena.get() + planned.offset;
  if (!step.experts)
    return planned.contraction->run(operands, scratch, model.team);

  const Parameter &stack = model.schedule.parameters[step.parameter];
  int64_t experts = stack.gather.getNumRows();
  const auto *chosen = static_cast<const int64_t *>(addresses[*step.experts]);
  for (int64_t i = 0; i < plan->elements[*step.experts]; ++i)
    if (chosen[i] < 0 || chosen[i] >= experts)
      throw Error(concat("expert ", chosen[i], " at position ", i,
                         " is out of range for '", stack.names.front(),
                         "', which has ", experts, " experts"));
  planned.experts->run(operands, chosen, scratch, model.team);
}

void Player::play(const Matmul &step, const StepPlan &planned) {
  cpu::Shard rhs{addresses[step.rhs]};
  planned.contraction->run(
      {addresses[step.lhs], &rhs, nullptr, addresses[step.result]},
      arena.get() + planned.offset, model.team);
}

void Player::play(const Attention &step, const StepPlan &planned) {
  cpu::Attention attention = *planned.attention;
  attention.query.data = addresses[step.query.buffer];
  attention.key.data = addresses[step.key.buffer];
  attention.value.data = addresses[step.value.buffer];
  attention.result.data = addresses[step.result.buffer];
  if (step.mask)
    attention.mask->data = addresses[step.mask->buffer];
  model.team.run(planned.parts, [&](int64_t part) {
    cpu::attend(model.isa, attention,
                arena.get() + planned.offset + part * planned.scratchBytes,
                part, planned.parts);
  });
}

void Player::play(const Update &step, const StepPlan &planned) {
  int64_t width = getByteWidth(model.schedule.buffers[step.result].type);
  int64_t rows = planned.sizes[0], columns = planned.sizes[1] * width,
          first = planned.sizes[2] * width, count = planned.sizes[3] * width;
  const auto *state = static_cast<const std::byte *>(addresses[step.state]);
  const auto *part = static_cast<const std::byte *>(addresses[step.part]);
  auto *result = static_cast<std::byte *>(addresses[step.result]);
  if (result != state)
    std::copy_n(state, rows * columns, result);
  for (int64_t row = 0; row < rows && count > 0; ++row)
    std::copy_n(part + row * count, count, result + row * columns + first);
}

void Player::play(const Dispatch &step, const StepPlan &planned) {
  arguments.clear();
  for (const std::vector<BufferId> *list : {&step.inputs, &step.results})
    for (BufferId id : *list)
      arguments.push_back(addresses[id]);
  KernelFunction function = model.kernels.get(step.kernel);
  const Kernel &kernel = model.schedule.kernels[step.kernel];
  auto call = [&](int64_t part, int64_t parts) {
    if (size_t code =
            function(arguments.data(), planned.sizes.data(), part, parts))
      throw Error(describeFailure(kernel, code - 1, step.place));
  };
  model.team.run(planned.parts, [&](int64_t part) {
    if (planned.mayBeLong && Interruption::getCurrent())
      runInSlices(part, planned.parts, call);
    else
      call(part, planned.parts);
  });
}

} // namespace diecast
