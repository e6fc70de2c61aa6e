// Gives each buffer its address, and moves what has to cross to the caller.

#include "CPU/Buffers.h"

namespace diecast {

using namespace schedule;

Buffers::Buffers(const ModelPlan &modelPlan, const Plan &plan,
                 const Weights &weights)
    : schedule(modelPlan.schedule), dataflow(modelPlan.dataflow), plan(plan),
      addresses(schedule.buffers.size()) {
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    addresses[schedule.residents[i].buffer] = weights.getResident(i);
}

bool Buffers::place(BoundInputs newInputs) {
  inputs = std::move(newInputs);
  // A cache grows with each token. Pages that are never touched cost nothing,
  // and none of these is if the caller has its states updated in place.
  constexpr int64_t spareBytes = 16 << 20;
  if (int64_t bytes = plan.arenaBytes - plan.statesOffset;
      bytes > states.getSize())
    states = Memory(bytes + bytes / 4 + spareBytes, "states");
  // Nothing may throw after this, or the caller would not learn that what it
  // kept in the arena is gone.
  bool fits = plan.statesOffset <= arena.getSize();
  if (!fits)
    arena = Memory(
        std::max(plan.statesOffset, arena.getSize() + arena.getSize() / 4),
        "activations");
  for (BufferId id = 0; id < addresses.size(); ++id)
    if (plan.offsets[id])
      addresses[id] = findHome(id);
  destinations.clear();
  for (size_t i = 0; i < inputs.data.size(); ++i)
    addresses[schedule.inputs[i].buffer] = inputs.data[i];
  return fits;
}

/// The place of a buffer that has an offset, if it is not the caller's memory.
std::byte *Buffers::findHome(BufferId id) const {
  if (dataflow.buffers[id].home == BufferFacts::Home::State)
    return states.get() + (*plan.offsets[id] - plan.statesOffset);
  return arena.get() + *plan.offsets[id];
}

/// Whether steps may write an output straight to its destination.
bool Buffers::canWriteTo(BufferId id, void *destination) const {
  if (!destination)
    return false;
  auto readers = std::ranges::count(inputs.data, destination);
  if (readers == 0)
    return std::bit_cast<uintptr_t>(destination) % ArenaLayout::alignment == 0;
  std::optional<BufferId> state = dataflow.buffers[id].replaces;
  return readers == 1 && state && addresses[*state] == destination;
}

void Buffers::setOutputs(std::span<void *const> given) {
  destinations.assign(given.begin(), given.end());
  for (size_t i = 0; i < schedule.outputs.size(); ++i) {
    BufferId id = schedule.outputs[i].buffer;
    if (!plan.offsets[id])
      continue;
    addresses[id] =
        !given.empty() && canWriteTo(id, given[i]) ? given[i] : findHome(id);
  }
  plan.placeParts<void *>(addresses, arena.get(), [&](BufferId id) {
    return getByteWidth(schedule.buffers[id].type);
  });
}

void Buffers::convertInputs() const {
  for (size_t i = 0; i < inputs.data.size(); ++i)
    inputs.convert(schedule, i);
}

void Buffers::copyOutputs(StepRange range) const {
  auto getSource = [&](size_t i) {
    BufferId id = schedule.outputs[i].buffer;
    return std::span(static_cast<const std::byte *>(addresses[id]),
                     plan.getBytes(schedule, id));
  };
  auto needsCopy = [&](size_t i) {
    return destinations[i] && destinations[i] != getSource(i).data() &&
           range.gives(schedule.outputs[i]);
  };
  // An output can be a state's old value, where the new one is about to go.
  std::map<size_t, std::vector<std::byte>> saved;
  for (size_t i = 0; i < destinations.size(); ++i)
    if (auto source = getSource(i);
        needsCopy(i) && std::ranges::count(destinations, source.data()))
      saved[i].assign(source.begin(), source.end());
  for (size_t i = 0; i < destinations.size(); ++i)
    if (needsCopy(i))
      std::ranges::copy(saved.contains(i) ? saved[i] : getSource(i),
                        static_cast<std::byte *>(destinations[i]));
}

} // namespace diecast
