// Tests sessions on the simulator, with a kernel written by hand.

#include "Runtime/TinyModel.h"
#include "diecast/CUDA/Driver.h"

namespace diecast::test {
namespace {

/// result[block, thread] = table[indices[block], thread], in fp32.
constexpr const char *lookupPtx = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .entry lookup(
    .param .u64 indices, .param .u64 result, .param .u64 rows,
    .param .u64 shards, .param .u64 rowsPerShard, .param .u64 localRow,
    .param .u64 epoch, .param .u64 status, .param .u64 step)
{
  .reg .pred %p<1>;
  .reg .b32 %r<5>;
  .reg .b64 %rd<10>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %tid.x;
  cvt.u64.u32 %rd0, %r0;
  cvt.u64.u32 %rd1, %r1;
  ld.param.u64 %rd2, [indices];
  mad.lo.s64 %rd2, %rd0, 8, %rd2;
  ld.global.u64 %rd2, [%rd2];
  ld.param.u64 %rd3, [rows];
  setp.ge.u64 %p0, %rd2, %rd3;
  @%p0 bra FAIL;
  ld.param.u64 %rd3, [rowsPerShard];
  div.u64 %rd4, %rd2, %rd3;
  rem.u64 %rd5, %rd2, %rd3;
  ld.param.u64 %rd6, [shards];
  mad.lo.s64 %rd6, %rd4, 32, %rd6;
  ld.global.u64 %rd7, [%rd6+16];
  setp.eq.u64 %p0, %rd7, 0;
  @%p0 bra READ;
  ld.param.u64 %rd8, [epoch];
  cvt.u32.u64 %r2, %rd8;
WAIT:
  ld.acquire.sys.global.u32 %r3, [%rd7];
  setp.ne.u32 %p0, %r3, %r2;
  @%p0 bra WAIT;
READ:
  ld.global.u64 %rd7, [%rd6];
  mad.lo.s64 %rd5, %rd5, 4, %rd1;
  mad.lo.s64 %rd7, %rd5, 4, %rd7;
  ld.global.u32 %r4, [%rd7];
  ld.param.u64 %rd9, [result];
  mad.lo.s64 %rd0, %rd0, 4, %rd1;
  mad.lo.s64 %rd9, %rd0, 4, %rd9;
  st.global.u32 [%rd9], %r4;
  ret;
FAIL:
  ld.param.u64 %rd2, [status];
  ld.param.u64 %rd3, [step];
  shl.b64 %rd3, %rd3, 32;
  atom.global.min.u64 %rd4, [%rd2], %rd3;
  ret;
}
)";

constexpr int64_t rows = 20, columns = 4;

/// Looks its input up in the tables `a`, `b` and `a` again, each in a group.
class GpuSessions : public FolderTest {
protected:
  void SetUp() override {
    FolderTest::SetUp();
    Schedule &schedule = model.schedule;
    schedule.target = "sm_80";
    model.library = lookupPtx;
    schedule.kernels = {{"lookup", {"no such row"}, columns}};
    std::vector<float> values = makeRandom(2 * rows * columns);
    auto middle = values.begin() + rows * columns;
    model.addParameter("a", {rows, columns}, "fp32", 0,
                       {values.begin(), middle});
    model.addParameter("b", {rows, columns}, "fp32", 0, {middle, values.end()});
    schedule.groups = {{"a", {0}}, {"b", {1}}};
    BufferId ids = model.addInput("ids", DType::I64);
    SizeId elements = model.addProduct(model.getLength(ids), columns);
    for (GroupId id : {0, 1, 0}) {
      BufferId result = model.addBuffer(elements);
      Launch launch{{{0, model.addConstant(0)}, {0, model.getLength(ids)}},
                    {ids},
                    {result},
                    {model.addConstant(rows)},
                    {{id, elements}},
                    "model.py:3"};
      schedule.steps.insert(
          schedule.steps.end(),
          {GatherStart{id}, GatherWait{id}, launch, Release{id}});
      schedule.outputs.push_back(
          {schedule.groups[id].name, {elements}, result});
    }
    model.saveWeights(at("weights"));
  }

  void TearDown() override {
    FolderTest::TearDown();
    unsetenv("DIECAST_SIM_CAPABILITY");
  }

  void open(int64_t ranks, GatherMode mode = GatherMode::Auto) {
    session.emplace(model, SessionOptions{ranks, mode, 1, /*simulate=*/true});
    session->loadWeights(at("weights"));
  }

  /// Runs with the same `ids` on every rank, and checks every output.
  void run(const std::vector<int64_t> &ids) {
    session->setInputs(
        std::vector(session->getLocalRanks().size(), viewIds(ids)));
    for (int repeat = 0; repeat < 2; ++repeat)
      session->run();
    for (int64_t rank : session->getLocalRanks())
      for (const TensorView &output : session->getOutputs(rank)) {
        std::vector<float> expected;
        for (int64_t id : ids)
          for (int64_t i = 0; i < columns; ++i)
            expected.push_back(model.weights[output.name][id * columns + i]);
        EXPECT_EQ(getValues(output), expected) << rank;
      }
  }

  /// One of the simulator's counters, for the latest call.
  int64_t count(const std::string &key) const {
    std::string text = session->getFigures().simulatorCounters;
    return std::stoll(text.substr(text.find('"' + key + '"') + key.size() + 3));
  }

  /// Has the last lookup fill the end of a state, which becomes the one output.
  void addCache() {
    Schedule &schedule = model.schedule;
    BufferId state = model.addInput("cache", DType::F32);
    BufferId part = schedule.outputs.back().buffer;
    SizeId length = model.getLength(state), added = model.getLength(part);
    Update update{model.addConstant(1),
                  length,
                  model.addSize({Size::Op::Sub, 0, 0, {length, added}}),
                  added,
                  state,
                  part,
                  model.addBuffer(length)};
    schedule.steps.emplace_back(update);
    schedule.outputs = {{"cache", {length}, update.result}};
  }

  Builder model;
  std::optional<Session> session;
};

TEST_F(GpuSessions, TakeNewShapesInEveryMode) {
  for (GatherMode mode : {GatherMode::Auto, GatherMode::Direct,
                          GatherMode::Staged, GatherMode::Collective})
    // The last of 6 ranks has no rows.
    for (int64_t ranks : {1, 3, 6}) {
      open(ranks, mode);
      run({19});
      run(std::vector<int64_t>(50, 7));
      run({});
      run({0, 19, 8});
    }
}

TEST_F(GpuSessions, EveryRankReadsReplacedWeightsAfterQueuedRuns) {
  std::vector<float> &values = model.weights["b"];
  TensorView tensor{"b", {DType::F32}, {rows, columns}, values.data()};
  for (GatherMode mode :
       {GatherMode::Direct, GatherMode::Staged, GatherMode::Collective}) {
    open(3, mode);
    std::vector<int64_t> ids = {0, 19, 8};
    session->setInputs(std::vector(3, viewIds(ids)));
    session->run({.waits = false});
    session->run({.waits = false});
    for (float &value : values)
      value += 1;
    session->replaceWeights({&tensor, 1});
    run(ids);
  }
}

TEST_F(GpuSessions, StageWhatIsReadMoreThanOnce) {
  constexpr int64_t remoteBytes = 3 * (rows / 2) * columns * sizeof(float);
  open(2);
  run(std::vector<int64_t>(21, 0));
  SessionFigures figures = session->getFigures();
  EXPECT_EQ(figures.gather, GatherMode::Direct);
  EXPECT_EQ(figures.linkBytes, remoteBytes * 21 / rows);

  run(std::vector<int64_t>(22, 0));
  figures = session->getFigures();
  EXPECT_EQ(figures.gather, GatherMode::Staged);
  EXPECT_EQ(figures.stagedParameters, 2);
  EXPECT_EQ(figures.linkBytes, remoteBytes);
}

TEST_F(GpuSessions, ReplayAStepOnEveryRanksOwnState) {
  constexpr int64_t ranks = 3, tokens = 6;
  std::vector caches(ranks, std::vector<float>(tokens * columns));
  addCache();
  open(ranks);
  decltype(diecastSimulatorAdopt) *adopt = nullptr;
  cuda::openSimulator().find("diecastSimulatorAdopt", adopt);
  std::vector<void *> onDevice(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    onDevice[rank] = std::bit_cast<void *>(
        adopt(rank, caches[rank].data(), tokens * columns * sizeof(float)));

  for (int64_t token = 0; token < tokens; ++token) {
    std::vector<std::vector<int64_t>> ids(ranks);
    std::vector<std::vector<TensorView>> inputs(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      ids[rank] = {3 * token + rank};
      inputs[rank] = viewIds(ids[rank]);
      inputs[rank].push_back(
          {"cache", {}, {(token + 1) * columns}, onDevice[rank]});
    }
    session->setInputs(inputs);
    for (int rank = 0; rank < ranks; ++rank)
      session->setOutputs(rank, {&onDevice[rank], 1});
    session->run();
    if (token < 2)
      continue;
    // The Update launches nothing, and only the last lookup's result moves.
    EXPECT_EQ(count("launches"), 3 * ranks);
    EXPECT_EQ(count("graph_launches"), ranks);
    EXPECT_EQ(count("graph_updates"), ranks);
    EXPECT_EQ(count("graph_builds") + count("allocations"), 0);
    EXPECT_EQ(count("synchronizations"), 1);
    EXPECT_EQ(count("host_to_device_bytes"), ranks * 8);
  }
  for (int rank = 0; rank < ranks; ++rank)
    for (int64_t i = 0; i < tokens * columns; ++i)
      EXPECT_EQ(
          caches[rank][i],
          model.weights["a"][(i / columns * 3 + rank) * columns + i % columns]);
}

TEST_F(GpuSessions, TakeTurnsBetweenGraphsAndStagedRuns) {
  open(2);
  for (int64_t length : {1, 30, 2, 30, 1}) {
    run(std::vector<int64_t>(length, 13));
    EXPECT_EQ(count("graph_launches"), length < 30 ? 2 : 0);
    EXPECT_EQ(count("graph_updates"), 0);
  }
}

TEST_F(GpuSessions, GoOnAfterAKernelFails) {
  open(2, GatherMode::Staged);
  std::vector<int64_t> good{1}, bad{rows};
  session->setInputs(std::vector{viewIds(good), viewIds(bad)});
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_ERROR(session->run(), "rank 1: model.py:3: no such row");
  EXPECT_ERROR(session->getOutputs(0), "has not run");
  run({5, 15});
}

TEST_F(GpuSessions, FallBackFromACubinToPtx) {
  model.cubin = "\177ELF for another GPU";
  open(1);
  run({3});
}

TEST_F(GpuSessions, RefuseAGpuThatCannotRunTheTarget) {
  setenv("DIECAST_SIM_CAPABILITY", "90", /*overwrite=*/1);
  open(1);
  run({3});
  setenv("DIECAST_SIM_CAPABILITY", "89", /*overwrite=*/1);
  model.schedule.target = "sm_90a";
  EXPECT_ERROR(open(1), "has compute capability 8.9, and cannot run code for "
                        "sm_90a; compile with --target sm_89");
}

TEST_F(GpuSessions, RefuseWhatCannotRun) {
  open(1);
  EXPECT_ERROR(Session(model, {.simulate = true}), "one session at a time");
  run({3});
  model.schedule.kernels[0].sharedBytes = 1 << 20;
  EXPECT_ERROR(open(1), "needs 1048576 bytes of shared memory");
  model.schedule.kernels[0].symbol = "absent";
  EXPECT_ERROR(open(1), "cannot load the kernel 'absent'");
}

} // namespace
} // namespace diecast::test
