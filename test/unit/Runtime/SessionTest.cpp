// Tests whole runs in memory, on any ranks, gather mode and threads.

#include "Runtime/TinyModel.h"

std::atomic<size_t> diecast::test::allocatedBytes;

void *operator new(size_t bytes) {
  diecast::test::allocatedBytes += bytes;
  if (void *address = std::malloc(std::max<size_t>(bytes, 1)))
    return address;
  throw std::bad_alloc();
}
void operator delete(void *address) noexcept { std::free(address); }
void operator delete(void *address, size_t) noexcept { std::free(address); }

namespace diecast::test {
namespace {

class Sessions : public TinyModelTest {
protected:
  void start(const SessionOptions &options = {}) {
    session.emplace(model, options);
    session->loadWeights(job.weights);
  }

  /// Gives every rank the same inputs, and returns the last one's logits.
  std::vector<float> run(const std::vector<TensorView> &inputs) {
    session->setInputs(std::vector(session->getLocalRanks().size(), inputs));
    session->run();
    return getValues(session->getOutputs(session->getLocalRanks().back())[0]);
  }

  std::optional<Session> session;
};

TEST_F(Sessions, OneSessionMatchesTheReferenceAtAnyLength) {
  start();
  for (int64_t length : {7, 1, 300, 0, 7}) {
    std::vector<int64_t> ids = makeIds(length);
    EXPECT_THAT(run(viewIds(ids)),
                testing::Pointwise(testing::FloatNear(1e-5),
                                   model.computeReference(ids)));
    EXPECT_THAT(session->getOutputs(0)[0].shape, ElementsAre(length, 37));
  }
}

TEST_F(Sessions, BitsDependOnNeitherRanksNorModeNorThreads) {
  std::vector<int64_t> ids = makeIds(400);
  start({.threads = 1});
  std::vector<float> expected = run(viewIds(ids));
  for (int64_t ranks : {1, 2, 5, 7, 40})
    for (GatherMode mode : {GatherMode::Direct, GatherMode::Collective}) {
      start({ranks, mode, /*threads=*/1 + ranks % 3});
      ASSERT_EQ(run(viewIds(ids)), expected) << ranks;
      EXPECT_EQ(session->getFigures().allGathers,
                mode == GatherMode::Direct ? 0 : 3);
    }
}

TEST_F(Sessions, ARunAllocatesNothing) {
  std::vector<int64_t> ids = makeIds(400);
  start({3, GatherMode::Collective, 2});
  session->setInputs(std::vector(3, viewIds(ids)));
  size_t before = allocatedBytes;
  session->run();
  EXPECT_EQ(allocatedBytes, before);
}

TEST_F(Sessions, LoadingMakesNoWideCopy) {
  Builder big;
  big.addParameter("w", {1024, 2048}, "fp8_e4m3:channel");
  big.saveWeights(at("big"));
  Session loader(big, {.threads = 2});
  size_t before = allocatedBytes;
  loader.loadWeights(at("big"));
  EXPECT_LT(allocatedBytes - before, 1024u * 2048 / 2);
  EXPECT_EQ(loader.getFigures().weightBytes, 1024 * 2048 + 1024 * 4);
}

TEST_F(Sessions, InputsAreWidenedButNeverNarrowed) {
  start();
  std::vector<float> expected = run(viewIds({3, 36}));
  int32_t ids[] = {3, 36};
  EXPECT_EQ(run({{"ids", {DType::I32}, {2}, ids}}), expected);
  EXPECT_ERROR(run({{"ids", {DType::F32}, {2}, ids}}),
               "input 'ids' is fp32, but the model expects int64");
  EXPECT_ERROR(run({{"ids", {DType::I32}, {1, 2}, ids}}),
               "has shape [1, 2], but the model expects [?]");
  EXPECT_ERROR(run({{"id", {DType::I32}, {2}, ids}}),
               "expected int64 [?] under that name, found 'id'");
  EXPECT_ERROR(session->run(), "before a call of setInputs");
  model.schedule.inputs[0].shape = {3};
  start();
  EXPECT_ERROR(run(viewIds({3, 36})), "shape [2], but the model expects [3]");
}

TEST_F(Sessions, FaultsInStepsNameTheirPlaceAndLeaveItUsable) {
  start({.threads = 3});
  std::vector<int64_t> ids = makeIds(3000);
  ids[1500] = 37;
  ids[2999] = -1;
  EXPECT_ERROR(run(viewIds(ids)), "model.py:3: index 37 at position 1500 is "
                                  "out of range for 'embed', which has 37");
  EXPECT_ERROR(run(viewIds({-1})), "index -1");
  EXPECT_ERROR(session->getOutputs(0), "has not run");
  EXPECT_EQ(run(viewIds({0})).size(), 37u);

  model.weights["gain"] = {-1};
  model.saveWeights(job.weights);
  session->loadWeights(job.weights);
  EXPECT_ERROR(run(viewIds({0})), "act: expected a positive gain");
}

TEST_F(Sessions, RefusesCodeThatItCannotRun) {
  auto refuses = [&](auto change, const char *message) {
    TinyModel changed;
    change(changed);
    EXPECT_ERROR(Session(changed, {}), message);
  };
  refuses([](Artifact &a) { a.schedule.architecture = "vax"; }, "for 'vax'");
  refuses([](Artifact &a) { a.schedule.features = {"xop"}; }, "needs 'xop'");
  refuses([](Artifact &a) { a.schedule.target = "tpu"; }, "no target 'tpu'");
  refuses([](Artifact &a) { a.library = "text"; }, "cannot load");
  refuses([](Artifact &a) { a.schedule.kernels[0].symbol = "x"; },
          "no kernel 'x'");
  EXPECT_ERROR(start({.ranks = -1}), "expected 1 to 4096 ranks, found -1");
  EXPECT_ERROR(start({.threads = 1 << 20}), "expected 1 to 1024 threads");
}

TEST_F(Sessions, TheEnvironmentChoosesTheKernels) {
  setenv("DIECAST_ISA", "portable", /*overwrite=*/1);
  start();
  EXPECT_EQ(session->getFigures().isa, "portable");
  setenv("DIECAST_ISA", "sse9", /*overwrite=*/1);
  EXPECT_ERROR(start(), "found 'sse9'");
  unsetenv("DIECAST_ISA");
}

} // namespace
} // namespace diecast::test
