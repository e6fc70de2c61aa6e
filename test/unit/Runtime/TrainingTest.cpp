// Tests masters and gradients, with all ranks in one process.

#include "Runtime/Trainee.h"

#include <cmath>
#include <numeric>

namespace diecast::test {
namespace {

using Floats = std::vector<float>;
using testing::Each;

class Training : public FolderTest {
protected:
  Session &start(int64_t ranks, int64_t threads = 1,
                 GatherMode gather = GatherMode::Collective) {
    if (model.schedule.steps.empty())
      model.finish();
    model.saveWeights(at("w"));
    trainer.emplace(model, SessionOptions{ranks, gather, threads}, at("w"));
    trainer->setGradients();
    return trainer->session;
  }

  /// Runs with each rank's gradients all equal to its one of `values`.
  void reduce(const Floats &values) {
    Session &session = start(std::ssize(values));
    trainer->setGradients([&](int64_t rank, int64_t count) {
      return Floats(count, values[rank]);
    });
    session.run();
  }

  TensorView find(const std::string &name, int64_t rank = 0) const {
    std::vector<TensorView> outputs = trainer->session.getOutputs(rank);
    return *std::ranges::find(outputs, name, &TensorView::name);
  }

  Floats get(const std::string &name, int64_t rank = 0) const {
    return getFloats(find(name, rank));
  }

  Trainee model;
  std::optional<Trainer> trainer;
};

TEST_F(Training, SumsInTheReduceDType) {
  model.addTrainable("wide", {4}, "fp32", "bf16");
  model.addTrainable("narrow", {4}, "fp32", "bf16", DType::BF16);
  model.addTrainable("narrow master", {4}, "bf16", "bf16");
  reduce({256, 1, 1, 1});
  EXPECT_THAT(get("grad.wide", 3), ElementsAre(64.75));
  EXPECT_THAT(get("grad.narrow", 3), ElementsAre(64));
  EXPECT_EQ(find("grad.narrow").element.type, DType::F32);
  EXPECT_THAT(get("grad.narrow master"), ElementsAre(65));
  EXPECT_EQ(trainer->session.getFigures().reduceScatters, 2);
}

TEST_F(Training, Fp16DividesPartlyBeforeTheSum) {
  model.addTrainable("w", {8}, "fp32", "fp32", DType::F16);
  // By 4 and then by 2. The plain sum of the first overflows, and an eighth of
  // the second is zero.
  for (float value : {30720.0f, 0x1p-22f}) {
    reduce(Floats(8, value));
    EXPECT_THAT(get("grad.w"), ElementsAre(value));
  }
  reduce(Floats(8, 40960));
  EXPECT_THAT(get("grad.w"), ElementsAre(INFINITY));
  reduce({3, 6, 9});
  EXPECT_THAT(get("grad.w"), Each(6));
}

TEST_F(Training, EachRankGetsItsRowsOfTheMean) {
  model.addTrainable("w", {5, 2});
  model.addTrainable("scalar", {});
  Session &session = start(4);
  trainer->setGradients([](int64_t rank, int64_t count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 2 * rank);
    return values;
  });
  session.run();
  EXPECT_THAT(get("grad.w", 1), ElementsAre(7, 8, 9, 10));
  EXPECT_THAT(get("grad.w", 2), ElementsAre(11, 12));
  EXPECT_THAT(find("grad.w", 3).shape, ElementsAre(0, 2));
  for (int64_t rank = 0; rank < 4; ++rank) {
    EXPECT_THAT(get("grad.scalar", rank), ElementsAre(3));
    EXPECT_THAT(find("grad.scalar", rank).shape, IsEmpty());
  }
  EXPECT_EQ(session.getFigures().reduceScatters, 1);
  EXPECT_EQ(session.getFigures().allGathers, 3);

  std::vector<MasterShard> masters = session.getMasters(2);
  EXPECT_THAT(masters[0].shape, ElementsAre(1, 2));
  EXPECT_EQ(masters[0].firstRow, 4);
  EXPECT_THAT(getFloats(masters[0]),
              ElementsAre(model.weights["w"][8], model.weights["w"][9]));
  EXPECT_FALSE(masters[1].isSharded);
  EXPECT_EQ(masters[1].data, session.getMasters(0)[1].data);
  EXPECT_EQ(session.getFigures().masterBytes, 0);
  EXPECT_ERROR(session.getMasters(4), "rank 4 is not in this process");
}

TEST_F(Training, GatheredFormsAreKeptUntilTheMastersAreSaidToChange) {
  model.addTrainable("w", {5, 2}, "fp32", "bf16", DType::F32, Floats(10, 1));
  reduce({1, 3});
  Session &session = trainer->session;
  // Too little for bf16, but the masters remember it.
  trainer->descend(0x1p-12);
  trainer->descend(0.25);
  session.run();
  EXPECT_THAT(get("w"), Each(1));
  session.markMastersChanged();
  session.run();
  EXPECT_THAT(get("w", 1), Each(0.5));
  EXPECT_THAT(getFloats(session.getMasters(1)[0]), Each(0.5 - 0x1p-11));
  EXPECT_EQ(session.getFigures().allReduces, 0);
}

TEST_F(Training, AnUpdateGivesWhatLoadingItsValuesWould) {
  for (int64_t ranks = 1; ranks <= 8; ++ranks) {
    model = makeMixedTrainee();
    Session &session =
        start(ranks, /*threads=*/1 + ranks % 2, GatherMode(1 + ranks / 2 % 2));
    trainer->train();
    session.markMastersChanged();
    session.run();
    EXPECT_EQ(session.getFigures().allReduces, ranks > 1);
    session.run();
    EXPECT_EQ(session.getFigures().allReduces, 0);

    std::map<std::string, Floats> updated;
    for (const Output &output : model.schedule.outputs)
      updated[output.name] = get(output.name, ranks - 1);
    size_t position = 0;
    for (MasterShard master : session.getMasters(0)) {
      Floats whole(model.weights[master.names[0]].size());
      session.gatherMaster(position++, master.data = whole.data());
      master.shape = master.wholeShape;
      EXPECT_TRUE(whole.empty() ||
                  getFloats(master) != model.weights[master.names[0]]);
      model.weights[master.names[0]] = getFloats(master);
    }
    start(/*ranks=*/1).run();
    for (const auto &[name, values] : updated)
      EXPECT_EQ(get(name), values) << name << " on " << ranks;
  }
}

TEST_F(Training, BitsDependOnNeitherModeNorThreads) {
  model = makeMixedTrainee();
  start(3);
  std::vector<std::string> expected = trainer->train();
  start(3, /*threads=*/3, GatherMode::Direct);
  EXPECT_TRUE(trainer->train() == expected);
}

TEST_F(Training, AllFormsOfAParameterAreSplitAlike) {
  model.addCopy(model.addTrainable("w", {100, 8}, "fp32", "mxfp8"), "mxfp8");
  Session &session = start(3);
  session.markMastersChanged();
  session.run();
  for (auto [rank, rows] : {std::pair(0, 64), {1, 36}, {2, 0}}) {
    EXPECT_THAT(session.getMasters(rank)[0].shape, ElementsAre(rows, 8));
    EXPECT_THAT(find("grad.w", rank).shape, ElementsAre(rows, 8));
  }
  EXPECT_EQ(session.getFigures().allReduces, 0);
}

TEST_F(Training, ColumnWiseDataComesFromWhatIsStored) {
  // Beside 2^20, a row's 1 becomes zero. In its column it is the largest.
  Floats values = {0x1p20, 1, 0, 1};
  model.addCopy(model.addParameter("stored", {2, 2}, "mxfp8", 0, values),
                "mxfp8");
  model.addCopy(
      model.addTrainable("master", {2, 2}, "fp32", "mxfp8", DType::F32, values),
      "mxfp8");
  start(2).run();
  EXPECT_THAT(get("master"), ElementsAre(0x1p20, 0, 0, 1));
  EXPECT_THAT(get("master copy"), ElementsAre(0x1p20, 1, 0, 1));
  EXPECT_THAT(get("stored copy"), ElementsAre(0x1p20, 0, 0, 1));
  EXPECT_EQ(trainer->session.getMasters(0).size(), 1u);
}

TEST_F(Training, ScalesArePaddedAfterTheyAreGathered) {
  Floats values;
  for (int row = 0; row < 6; ++row)
    values.insert(values.end(), 64, float(1 << row));
  model.addTrainable("w", {6, 64}, "fp32", "mxfp8", DType::F32, values);
  model.addTrainable("plain", {2});
  Session &session = start(2);
  ArrangedScales hip = session.gatherScales("w", "hip");
  ArrangedScales cuda = session.gatherScales("w", "cuda");
  EXPECT_THAT(hip.shape, ElementsAre(6, 2));
  EXPECT_THAT(cuda.shape, ElementsAre(128, 4));
  for (int i = 0; i < 12; ++i) {
    EXPECT_EQ(int(hip.bytes[i]), 119 + i / 2);
    EXPECT_EQ(int(cuda.bytes[i / 2 * 16 + i % 2]), 119 + i / 2);
  }
  *static_cast<float *>(session.getMasters(1)[0].data) = 1024;
  session.markMastersChanged();
  EXPECT_EQ(int(session.gatherScales("w", "hip").bytes[6]), 129);
  EXPECT_ERROR(session.gatherScales("v", "hip"), "no parameter 'v'");
  EXPECT_ERROR(session.gatherScales("w", "tpu"), "found 'tpu'");
  EXPECT_ERROR(session.gatherScales("w", "hip", true), "no separate form");
  EXPECT_ERROR(session.gatherScales("plain", "hip"), "gathered as fp32 [2]");
}

TEST_F(Training, ReportsOrRefusesWhatAnUpdateClips) {
  model.addTrainable("w", {2}, "fp32", "fp16");
  for (bool fails : {false, true}) {
    model.schedule.parameters[0].failOnOverflow = fails;
    Session &session = start(2);
    auto *master = static_cast<float *>(session.getMasters(1)[0].data);
    *master = 1e6;
    session.markMastersChanged();
    EXPECT_ERROR(session.run(), fails ? "`overflow: error`" : "no error");
    if (!fails) {
      EXPECT_THAT(session.getFigures().warnings,
                  ElementsAre(HasSubstr("'w' as fp16 clipped 1 value")));
      continue;
    }
    // The update is still owed.
    *master = 2;
    session.run();
    EXPECT_EQ(get("w")[1], 2);
  }
}

TEST_F(Training, WritesToTheCallersMemoryAndAllocatesNothing) {
  model.addTrainable("w", {4}, "fp32", "fp32", DType::F32, {1, 2, 3, 4});
  model.addTrainable("v", {2}, "fp32", "fp32", DType::F32, {5, 6});
  reduce({1, 2});
  Session &session = trainer->session;
  float gradient[3] = {};
  session.setGradientDestinations(1, std::vector<void *>{gradient, nullptr});
  size_t before = allocatedBytes;
  session.run();
  EXPECT_EQ(allocatedBytes, before);
  EXPECT_THAT(gradient, ElementsAre(1.5, 1.5, 0));
  EXPECT_THAT(get("grad.v", 1), ElementsAre(1.5));

  // The second is not aligned, and so is copied.
  alignas(64) float outputs[8] = {};
  session.setOutputs(0, std::vector<void *>{outputs, outputs + 5});
  session.run();
  EXPECT_THAT(outputs, ElementsAre(1, 2, 3, 4, 0, 5, 6, 0));
  EXPECT_EQ(find("w").data, outputs);
  EXPECT_THAT(session.describeOutputs(0)[2].shape, ElementsAre(2));
  EXPECT_ERROR(session.setGradientDestinations(0, std::vector<void *>(1)),
               "expected destinations for 2 gradients, found 1");
  EXPECT_ERROR(session.setOutputs(0, std::vector<void *>(4)),
               "expected destinations for 2 outputs, found 4");
}

TEST_F(Training, AFaultLeavesTheSessionUsable) {
  model.addTrainable("w", {2});
  Session &session = start(2);
  trainer->setGradients({}, /*fate=*/1);
  EXPECT_ERROR(session.run(), "fated to fail");
  trainer->setGradients([](int64_t, int64_t) { return Floats{4, 4}; });
  session.run();
  EXPECT_THAT(get("grad.w"), ElementsAre(4));
}

} // namespace
} // namespace diecast::test
