// Tests what is planned once for all shapes: kept steps, updates and layouts.

#include "Plan/Plan.h"
#include "Runtime/Builder.h"

namespace diecast::test {
namespace {

using Home = BufferFacts::Home;

TEST(Dataflow, KeepsOnlyVectorsThatAreNoOutputs) {
  Builder model;
  model.addDecode(model.addParameter("norm", {8}, "fp32"));
  model.addDecode(model.addParameter("row", {1, 8}, "fp32"));
  model.addDecode(model.addParameter("matrix", {2, 8}, "fp32"));
  BufferId shown = model.addDecode(model.addParameter("shown", {8}, "fp32"));
  model.schedule.outputs = {{"y", {model.getLength(shown)}, shown}};
  std::vector<bool> kept;
  for (const StepFacts &step : Dataflow(model.schedule).steps)
    kept.push_back(step.isKept);
  EXPECT_THAT(kept, testing::ElementsAre(true, true, false, false));
}

/// Makes a part from `x`, and writes it to the end of the state.
struct Cache : Builder {
  Cache() {
    SizeId first = addSize({Size::Op::Sub, 0, 0, {length, getLength(x)}});
    schedule.steps = {Dispatch{0, {x}, {part}, {}, ""},
                      Update{addConstant(1), length, first, getLength(x), state,
                             part, result}};
    schedule.outputs = {{"state", {length}, result}};
  }

  void readStateAt(int64_t step) {
    schedule.steps.insert(schedule.steps.begin() + step,
                          Dispatch{0, {state}, {addBuffer(length)}, {}, ""});
  }

  BufferId x = addInput("x", DType::F32), state = addInput("state", DType::F32);
  SizeId length = getLength(state);
  BufferId part = addBuffer(getLength(x)), result = addBuffer(length);
};

struct BarePlanner : Planner {
  BarePlanner(ModelPlan &modelPlan, const InputShapes &shapes, Plan &plan)
      : Planner(modelPlan, shapes, plan) {
    planSteps([](const Step &) {});
  }
};

Plan makePlan(ModelPlan &modelPlan, int64_t added, int64_t length) {
  Plan plan;
  BarePlanner planner(modelPlan, {{added}, {length}}, plan);
  return plan;
}

TEST(Dataflow, AReadOfTheOldStateLimitsItsUpdate) {
  // The read comes before the part is made, before the update, or after it.
  for (int64_t step : {0, 1, 2}) {
    Cache model;
    model.readStateAt(step);
    Dataflow dataflow(model.schedule);
    EXPECT_EQ(dataflow.buffers[model.result].home == Home::State, step < 2);
    EXPECT_EQ(std::ranges::count(dataflow.steps, true, &StepFacts::canHoldPart),
              step == 0);
  }
  Cache model;
  std::get<Dispatch>(model.schedule.steps[0]).inputs.push_back(model.state);
  EXPECT_FALSE(Dataflow(model.schedule).steps[1].canHoldPart);
}

TEST(Plans, PutAPartInItsStateOnlyIfThatIsInPlaceAndAligned) {
  constexpr uint64_t arena = 1 << 20, state = 2 << 20, elsewhere = 3 << 20;
  Cache model;
  ModelPlan modelPlan(model.schedule, 64);
  std::vector<uint64_t> addresses(model.schedule.buffers.size());
  addresses[model.state] = state;
  auto place = [&](int64_t length, uint64_t result) {
    Plan plan = makePlan(modelPlan, 4, length);
    addresses[model.result] = result;
    plan.placeParts(addresses, arena, [](BufferId) { return 16; });
    EXPECT_EQ(plan.getUpdate(1).holdsPart(addresses),
              addresses[model.part] != arena);
    return addresses[model.part];
  };
  EXPECT_EQ(place(12, state), state + 8 * sizeof(float));
  EXPECT_EQ(place(13, state), arena);
  EXPECT_EQ(place(12, elsewhere), arena);
  EXPECT_ERROR(makePlan(modelPlan, 4, 3), "negative");
}

TEST(Plans, SeldomMoveBuffersWhileACacheGrows) {
  Cache model;
  model.readStateAt(0);
  ModelPlan modelPlan(model.schedule, 64);
  int64_t layouts = 0, shared = 0;
  for (int64_t token = 1; token <= 4096; ++token) {
    Plan plan = makePlan(modelPlan, 64, 64 * token);
    layouts += std::exchange(shared, plan.statesOffset) != plan.statesOffset;
    ASSERT_GE(shared, 256 * token);
    ASSERT_LE(shared, 1.07 * 256 * token + 17000);
    // A prompt in between has a layout of its own, and disturbs nothing.
    if (token % 100 == 0)
      makePlan(modelPlan, 1 << 20, 1 << 20);
  }
  EXPECT_LT(layouts, 32);
}

} // namespace
} // namespace diecast::test
