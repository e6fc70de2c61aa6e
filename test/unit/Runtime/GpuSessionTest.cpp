// Tests sessions on the simulator, with a kernel written by hand.

#include "Runtime/TinyModel.h"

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
  model.cubin = "\177ELF for another card";
  open(1);
  run({3});
}

TEST_F(GpuSessions, RefuseACardThatCannotRunTheTarget) {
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
