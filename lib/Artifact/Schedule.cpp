// Answers questions about the parts of a schedule.

#include "diecast/Artifact/Schedule.h"

namespace diecast::schedule {
namespace {

BufferUses getUses(const auto &) { return {}; }
BufferUses getUses(const Decode &step) { return {{}, {step.result}}; }
BufferUses getUses(const Lookup &step) {
  return {{step.indices}, {step.result}};
}
BufferUses getUses(const FusedGemm &step) {
  BufferUses uses{{step.input}, {step.result}};
  if (step.bias)
    uses.reads.push_back(*step.bias);
  if (step.experts)
    uses.reads.push_back(*step.experts);
  return uses;
}
BufferUses getUses(const Matmul &step) {
  return {{step.lhs, step.rhs}, {step.result}};
}
BufferUses getUses(const Attention &step) {
  BufferUses uses{{step.query.buffer, step.key.buffer, step.value.buffer},
                  {step.result.buffer}};
  if (step.mask)
    uses.reads.push_back(step.mask->buffer);
  return uses;
}
BufferUses getUses(const Update &step) {
  return {{step.state, step.part}, {step.result}};
}
BufferUses getUses(const Dispatch &step) { return {step.inputs, step.results}; }
BufferUses getUses(const MergedGemm &step) {
  BufferUses all;
  auto add = [&](const BufferUses &uses) {
    for (BufferId id : uses.reads)
      if (!std::ranges::count(all.writes, id))
        all.reads.push_back(id);
    all.writes.insert(all.writes.end(), uses.writes.begin(), uses.writes.end());
  };
  for (const FusedGemm &product : step.products)
    add(getUses(product));
  if (step.epilogue)
    add(getUses(*step.epilogue));
  return all;
}
BufferUses getUses(const Launch &step) { return {step.inputs, step.results}; }

} // namespace

BufferUses getBufferUses(const Step &step) {
  return std::visit([](const auto &item) { return getUses(item); }, step);
}

BufferUses getBufferUses(const Schedule &schedule, const Step &step) {
  BufferUses uses = getBufferUses(step);
  auto add = [&](ReductionId id) {
    for (const Gradient &gradient : schedule.reductions[id].gradients)
      uses.reads.push_back(gradient.buffer);
  };
  if (const auto *start = std::get_if<ReduceStart>(&step))
    add(start->reduction);
  if (const auto *wait = std::get_if<ReduceWait>(&step))
    add(wait->reduction);
  return uses;
}

std::optional<int64_t> getScaledAxis(const Encoding &encoding) {
  int64_t scales = encoding.getNumScales();
  if (scales <= 1)
    return std::nullopt;
  int64_t scaleRows = encoding.getScaleShape().front();
  if (scaleRows == scales && scales == encoding.getNumRows())
    return 0;
  if (scaleRows == 1 && scales == encoding.getNumColumns())
    return 1;
  return std::nullopt;
}

} // namespace diecast::schedule
