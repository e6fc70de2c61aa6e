// Divides a training step into its forward and its backward pass.

#include "Training/Passes.h"

#include "Plan/Sizes.h"
#include "diecast/Support/GradientNames.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace diecast {

using namespace schedule;

static bool isInputGradient(const Output &output) {
  return output.name.starts_with(inputGradientPrefix);
}

static bool reduces(const Step &step) {
  return std::holds_alternative<ReduceStart>(step) ||
         std::holds_alternative<ReduceWait>(step);
}

bool StepRange::gives(const Output &output) const {
  return isInputGradient(output) ? !isForwardOnly : !resumes();
}

bool StepRange::skips(const Step &step) const {
  return isForwardOnly && reduces(step);
}

Passes::Passes(const Schedule &schedule) : schedule(schedule) {
  std::vector<bool> isResult(schedule.buffers.size()), isLate = isResult;
  for (const Output &output : schedule.outputs)
    if (!isInputGradient(output))
      isResult[output.buffer] = true;
  for (size_t i = 0; i < schedule.inputs.size(); ++i)
    for (const Output &output : schedule.outputs)
      if (schedule.inputs[i].name ==
          concat(outputGradientPrefix, output.name)) {
        outputGradients.emplace_back(i, &output);
        isLate[schedule.inputs[i].buffer] = true;
      }

  bool hasMetBackward = false;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    BufferUses uses = getBufferUses(schedule, schedule.steps[i]);
    hasMetBackward |= reduces(schedule.steps[i]) ||
                      std::ranges::any_of(
                          uses.reads, [&](BufferId id) { return isLate[id]; });
    if (std::ranges::any_of(uses.writes,
                            [&](BufferId id) { return isResult[id]; })) {
      forwardEnd = i + 1;
      canResume = !hasMetBackward;
    }
  }
}

std::vector<TensorView>
Passes::describeOutputGradients(std::span<const TensorView> given) const {
  auto find = [&](const Input &input) {
    return std::ranges::find(given, input.name, &TensorView::name);
  };
  if (outputGradients.empty())
    return {};
  // An input that is missing or wrong gets its own message later.
  InputShapes shapes;
  for (const Input &input : schedule.inputs) {
    shapes.push_back(find(input) == given.end() ? input.shape
                                                : find(input)->shape);
    shapes.back().resize(input.shape.size());
  }
  Sizes sizes(schedule, shapes, Sizes::Checks::Skip);

  std::vector<TensorView> made;
  for (auto [position, output] : outputGradients) {
    const Input &input = schedule.inputs[position];
    if (find(input) != given.end())
      continue;
    std::vector<int64_t> shape;
    shape.reserve(output->shape.size());
    for (SizeId size : output->shape)
      shape.push_back(std::max<int64_t>(sizes.find(size).value_or(0), 0));
    // It throws for a shape that no memory could hold.
    sizes.countElements(shape);
    made.push_back({input.name, {schedule.buffers[input.buffer].type}, shape});
  }
  return made;
}

} // namespace diecast
