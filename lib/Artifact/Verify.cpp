// Checks that a schedule's steps come in an order that can be executed.

#include "diecast/Artifact/Verify.h"

#include "Checker.h"

namespace diecast::schedule {
namespace {

class OrderVerifier : Checker {
public:
  OrderVerifier(const Schedule &schedule, GroupOfParameter groupOf)
      : Checker{schedule}, buffers(schedule.buffers.size()),
        groups(schedule.groups.size()), groupOf(std::move(groupOf)),
        reductions(schedule.reductions.size()) {}

  void run() {
    auto ownBuffer = [&](const auto &owner) { own(owner.buffer); };
    forEach("input", schedule.inputs, ownBuffer);
    forEach("resident", schedule.residents, ownBuffer);
    forEach("step", schedule.steps, [&](const Step &step) { check(step); });
    forEach("output", schedule.outputs, [&](const Output &output) {
      checkSizes(output.shape);
      read(output.buffer);
    });
    forEach("group", groups, [&](Phase phase) {
      require(phase != Phase::Started,
              "its gather is started and never waited for");
    });
    forEach("reduction", reductions, [&](Phase phase) {
      require(phase == Phase::Done, "it is never waited for");
    });
  }

private:
  enum class BufferState : uint8_t { Unwritten, Written, ReadOnly };
  /// Of a gather or a reduction.
  enum class Phase : uint8_t { Idle, Started, Done };

  void own(BufferId id) {
    BufferState &state = get(buffers, id, "buffer");
    require(state == BufferState::Unwritten, "buffer ", id, " has two owners");
    state = BufferState::ReadOnly;
  }

  void read(BufferId id) {
    require(get(buffers, id, "buffer") != BufferState::Unwritten, "buffer ", id,
            " is read before it is written");
  }

  void readParameter(ParameterId id) const {
    std::optional<GroupId> group = get(groupOf, id, "parameter");
    require(!group || groups[*group] == Phase::Done, "'",
            schedule.parameters[id].names.front(),
            "' is read while it is not gathered");
  }

  void advance(GroupId id, Phase from, Phase to) {
    Phase &state = get(groups, id, "group");
    require(state == from, "expected group ", id,
            " to be started, waited for and released in that order");
    state = to;
  }

  /// Nothing writes a gradient once it has begun to be sent.
  void advanceReduction(ReductionId id, Phase from, Phase to) {
    Phase &state = get(reductions, id, "reduction");
    require(state == from, "expected reduction ", id,
            " to be started and waited for once, in that order");
    state = to;
    for (const Gradient &gradient : schedule.reductions[id].gradients) {
      read(gradient.buffer);
      buffers[gradient.buffer] = BufferState::ReadOnly;
    }
  }

  void check(const Step &step) {
    require(std::holds_alternative<GatherStart>(step) ||
                std::holds_alternative<GatherWait>(step) ||
                std::holds_alternative<Release>(step) ||
                std::holds_alternative<ReduceStart>(step) ||
                std::holds_alternative<ReduceWait>(step) ||
                std::holds_alternative<Update>(step) ||
                std::holds_alternative<Launch>(step) == isGpu(),
            "it is not a step for the target ", schedule.target);
    BufferUses uses = getBufferUses(step);
    for (BufferId id : uses.reads)
      read(id);
    for (BufferId id : uses.writes) {
      BufferState &state = get(buffers, id, "buffer");
      require(state != BufferState::ReadOnly, "buffer ", id, " is read-only");
      require(std::ranges::count(uses.reads, id) == 0 &&
                  std::ranges::count(uses.writes, id) == 1,
              "result buffer ", id, " is used twice");
      state = BufferState::Written;
    }
    std::visit([&](const auto &item) { follow(item); }, step);
    verifyOperands(*this, step);
  }

  void follow(const GatherStart &step) {
    advance(step.group, Phase::Idle, Phase::Started);
  }

  void follow(const GatherWait &step) {
    advance(step.group, Phase::Started, Phase::Done);
  }

  void follow(const Release &step) {
    advance(step.group, Phase::Done, Phase::Idle);
  }

  void follow(const ReduceStart &step) {
    advanceReduction(step.reduction, Phase::Idle, Phase::Started);
  }

  void follow(const ReduceWait &step) {
    advanceReduction(step.reduction, Phase::Started, Phase::Done);
  }

  void follow(const Decode &step) { readParameter(step.parameter); }
  void follow(const Lookup &step) { readParameter(step.parameter); }
  void follow(const FusedGemm &step) { readParameter(step.parameter); }

  void follow(const MergedGemm &step) {
    for (const FusedGemm &product : step.products)
      follow(product);
  }

  void follow(const Launch &step) {
    for (const ParameterRead &each : step.reads)
      readParameter(each.parameter);
  }

  // These read only buffers.
  static void follow(const Matmul &) {}
  static void follow(const Attention &) {}
  static void follow(const Update &) {}
  static void follow(const Dispatch &) {}

  std::vector<BufferState> buffers;
  std::vector<Phase> groups;
  GroupOfParameter groupOf;
  std::vector<Phase> reductions;
};

} // namespace

void verify(const Schedule &schedule) {
  OrderVerifier(schedule, verifyTables(schedule)).run();
}

} // namespace diecast::schedule
