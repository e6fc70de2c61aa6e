// Refuses tensors of the caller's that share memory where a run writes to it.

#include "Plan/Aliasing.h"

#include "diecast/Support/Text.h"

namespace diecast {
namespace {

struct Bytes {
  Bytes(const void *data, int64_t size)
      : begin(reinterpret_cast<uintptr_t>(data)),
        end(begin + (data ? size : 0)) {}
  explicit Bytes(const GivenInput &input)
      : Bytes(input.data, input.getBytes()) {}

  bool overlaps(Bytes other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin, end;
};

} // namespace

std::optional<size_t> findState(const schedule::Schedule &schedule,
                                const schedule::Output &output) {
  auto input =
      std::ranges::find(schedule.inputs, output.name, &schedule::Input::name);
  if (input == schedule.inputs.end())
    return std::nullopt;
  return input - schedule.inputs.begin();
}

Aliasing::Aliasing(const schedule::Schedule &schedule) : schedule(schedule) {
  for (const schedule::Output &output : schedule.outputs)
    states.push_back(findState(schedule, output));
}

void Aliasing::checkInputs(std::span<const GivenInput> inputs) const {
  std::vector<Bytes> all(inputs.begin(), inputs.end());
  for (std::optional<size_t> state : states)
    for (size_t i = 0; state && i < all.size(); ++i)
      if (i != *state && all[i].overlaps(all[*state]))
        throw Error(concat("the model changes '", schedule.inputs[*state].name,
                           "' in place, but it shares memory with '",
                           schedule.inputs[i].name,
                           "'; pass a copy of one of them"));
}

void Aliasing::checkDestinations(
    std::span<void *const> destinations, const Plan &plan,
    std::span<const std::vector<GivenInput>> inputs, size_t position) const {
  std::vector<Bytes> outputs;
  for (size_t i = 0; i < destinations.size(); ++i) {
    const schedule::Output &output = schedule.outputs[i];
    Bytes written(destinations[i], plan.getBytes(schedule, output.buffer));
    for (size_t other = 0; other < i; ++other)
      if (written.overlaps(outputs[other]))
        throw Error(concat("the destinations of '",
                           schedule.outputs[other].name, "' and '", output.name,
                           "' overlap; give each its own memory"));
    outputs.push_back(written);
    if (!states[i])
      continue;
    const GivenInput &state = inputs[position][*states[i]];
    if (DType type = schedule.buffers[output.buffer].type;
        written.overlaps(Bytes(state)) && state.element.type != type)
      throw Error(concat("the model changes '", output.name,
                         "' in place, so expected ", getName(type), ", found ",
                         state.element.getName(), "; convert it"));
  }
  for (size_t rank = 0; rank < inputs.size(); ++rank)
    for (size_t input = 0; input < inputs[rank].size(); ++input) {
      Bytes read(inputs[rank][input]);
      for (size_t i = 0; i < outputs.size(); ++i)
        if (outputs[i].overlaps(read) &&
            (rank != position || outputs[i].begin != read.begin))
          throw Error(
              concat("the destination of '", schedule.outputs[i].name,
                     "' overlaps the input '", schedule.inputs[input].name,
                     rank == position ? "' without starting where it does"
                                      : "' of another rank",
                     "; give it memory of its own"));
    }
}

} // namespace diecast
