// Tests sizes, the arena, and how work is spread over threads.

#include "CPU/Processor.h"
#include "Plan/Arena.h"
#include "Plan/Sizes.h"
#include "Runtime/Builder.h"
#include "diecast/Distributed/Cores.h"

namespace diecast::test {
namespace {

using Op = Size::Op;

int64_t evaluate(Op op, const Shape &operands) {
  Builder model;
  Size size{.op = op};
  for (int64_t operand : operands)
    size.operands.push_back(model.addConstant(operand));
  SizeId id = model.addSize(size);
  return Sizes(model.schedule, {}).get(id);
}

TEST(Sizes, FollowSignedArithmetic) {
  for (auto [op, result] : {std::pair(Op::Add, -5),
                            {Op::Sub, -9},
                            {Op::Mul, -14},
                            {Op::Div, -3},
                            {Op::FloorDiv, -4},
                            {Op::CeilDiv, -3},
                            {Op::Rem, -1},
                            {Op::Min, -7},
                            {Op::Max, 2},
                            {Op::Equal, 0},
                            {Op::Less, 1},
                            {Op::And, 0},
                            {Op::Or, -5},
                            {Op::Xor, -5}})
    EXPECT_EQ(evaluate(op, {-7, 2}), result) << int(op);
  EXPECT_EQ(evaluate(Op::CeilDiv, {-7, -2}), 4);
  EXPECT_EQ(evaluate(Op::Select, {0, 1, 2}), 2);
  EXPECT_EQ(evaluate(Op::Rem, {INT64_MIN, -1}), 0);
  EXPECT_ERROR(evaluate(Op::Mul, {INT64_MAX, 2}), "overflows");
  EXPECT_ERROR(evaluate(Op::Div, {INT64_MIN, -1}), "overflows");
  EXPECT_ERROR(evaluate(Op::Rem, {1, 0}), "divides by zero");
}

TEST(Sizes, AFaultCountsOnlyWhereItIsUsed) {
  Builder model;
  SizeId length = model.getLength(model.addInput("x", DType::F32));
  SizeId minus = model.addConstant(-6);
  SizeId ratio = model.addSize({Op::Div, 0, 0, {minus, length}});
  SizeId guarded = model.addSize({Op::Select, 0, 0, {length, ratio, minus}});
  EXPECT_EQ(Sizes(model.schedule, {{0}}).get(guarded), -6);
  EXPECT_ERROR(Sizes(model.schedule, {{2}}).getExtent(ratio), "negative (-3)");
  model.schedule.checks = {{length, "expected a token"}};
  EXPECT_ERROR(Sizes(model.schedule, {{0}}),
               "when 'x' is [0]: expected a token");
}

TEST(Arena, LiveBlocksNeverOverlap) {
  std::mt19937 random = makeGenerator();
  std::vector<ArenaBlock> blocks(400);
  for (ArenaBlock &block : blocks) {
    block = {int64_t(random() % 1000), int64_t(random() % 200)};
    block.lastStep = block.firstStep + random() % 12;
  }
  ArenaLayout layout = layOutArena(blocks);
  for (size_t i = 0; i < blocks.size(); ++i) {
    int64_t end = layout.offsets[i] + blocks[i].bytes;
    ASSERT_EQ(layout.offsets[i] % 64, 0);
    ASSERT_LE(end, layout.bytes);
    for (size_t j = 0; j < i; ++j)
      ASSERT_TRUE(blocks[i].lastStep < blocks[j].firstStep ||
                  blocks[j].lastStep < blocks[i].firstStep ||
                  end <= layout.offsets[j] ||
                  layout.offsets[j] + blocks[j].bytes <= layout.offsets[i]);
  }
}

TEST(Arena, MergesAndReusesWhatIsDead) {
  std::vector<ArenaBlock> blocks = {
      {64, 0, 0}, {64, 0, 2}, {64, 0, 1}, {192, 3, 3}, {256, 4, 4}};
  EXPECT_EQ(layOutArena(blocks).bytes, 256);
}

using Gathers = FolderTest;

TEST_F(Gathers, AReleasedGroupGivesUpItsReceiveBuffer) {
  Builder model;
  for (GroupId id = 0; id < 6; ++id) {
    model.schedule.groups.push_back(
        {"", {model.addParameter(std::to_string(id), {256}, "fp32")}});
    model.schedule.steps.insert(model.schedule.steps.end(),
                                {GatherStart{id}, GatherWait{id}, Release{id}});
  }
  model.saveWeights(at("w"));
  Session session(model, {2, GatherMode::Collective});
  session.loadWeights(at("w"));
  session.setInputs(std::vector<std::vector<TensorView>>(2));
  session.run();
  EXPECT_EQ(session.getFigures().gatheredBytes, 6 * 1024);
  EXPECT_EQ(session.getFigures().arenaBytes, 1024);
}

TEST(Threads, ProcessesShareTheirCores) {
  std::vector<int64_t> users = getAllowedCores();
  int64_t cores = std::ranges::count(users, 1);
  EXPECT_LE(countThreads(users, 1), cores);
  for (int64_t &count : users)
    count *= cores;
  EXPECT_EQ(countThreads(users, cores), 1);
}

struct MatmulShape {
  int64_t batch, m, n, k;
};

std::vector<float> multiply(MatmulShape shape, int64_t axis, int64_t threads,
                            const std::vector<float> &lhs,
                            const std::vector<float> &rhs) {
  Builder model;
  SizeId count = model.addConstant(shape.batch * shape.m * shape.n);
  Matmul step{axis,
              model.addConstant(shape.batch),
              model.addConstant(shape.m),
              model.addConstant(shape.n),
              model.addConstant(shape.k),
              model.addInput("lhs", DType::F32),
              model.addInput("rhs", DType::F32),
              model.addBuffer(count)};
  model.schedule.steps = {step};
  model.schedule.outputs = {{"y", {count}, step.result}};
  Session session(model, {.threads = threads});
  session.setInputs(std::vector<std::vector<TensorView>>{
      {{"lhs", {}, {std::ssize(lhs)}, lhs.data()},
       {"rhs", {}, {std::ssize(rhs)}, rhs.data()}}});
  session.run();
  return getValues(session.getOutputs(0)[0]);
}

TEST(Threads, MatmulsSplitByBatchOrByItem) {
  for (MatmulShape shape : {MatmulShape{7, 33, 65, 70},
                            {2, 90, 100, 110},
                            {3, 2, 3, 0},
                            {0, 2, 3, 4},
                            {2, 0, 3, 4},
                            {2, 2, 0, 4}}) {
    auto [batch, m, n, k] = shape;
    std::vector<float> lhs = makeRandom(batch * m * k);
    std::vector<float> rhs = makeRandom(batch * n * k);
    for (int64_t axis : {0, 1}) {
      std::vector<float> expected(batch * m * n);
      for (int64_t i = 0; i < std::ssize(expected); ++i)
        for (int64_t j = 0; j < k; ++j)
          expected[i] +=
              lhs[i / n * k + j] *
              rhs[i / n / m * n * k + (axis ? i % n * k + j : j * n + i % n)];
      std::vector<float> found = multiply(shape, axis, 3, lhs, rhs);
      EXPECT_THAT(found,
                  testing::Pointwise(testing::FloatNear(1e-5), expected));
      EXPECT_EQ(found, multiply(shape, axis, 1, lhs, rhs));
    }
  }
}

TEST(Plans, RefuseOperandsOfTheWrongSize) {
  EXPECT_ERROR(multiply({1, 2, 2, 2}, 0, 1, makeRandom(3), makeRandom(4)),
               "a tensor of 3 elements is used with the shape [1, 2, 2]");
  EXPECT_ERROR(multiply({1, 1 << 25, 1 << 25, 0}, 0, 1, {}, {}), "too large");
}

} // namespace
} // namespace diecast::test
