// Sweeps shapes, formats and layouts against the reference and each other.

#include "Generator.h"

namespace diecast::cpu::test {
namespace {

using Sweep = testing::TestWithParam<Runner>;
INSTANTIATE_TEST_SUITE_P(, Sweep, testing::ValuesIn(Runner::getAll()),
                         testing::PrintToStringParamName());

void expectRightInAnyLayout(const Runner &runner, const Problem &problem,
                            Generator &generator) {
  Codes result = runner.run(problem);
  const Gemm &gemm = problem.gemm;
  // Of scales in steps, only these panels round the scaled weight.
  bool roundsScaled = runner.flushesBf16Subnormals() &&
                      gemm.compute == DType::BF16 &&
                      gemm.weight.scales.variesAlong(gemm.contractionAxis) &&
                      gemm.m > (gemm.contractionAxis == 1 ? 8 : 4);
  roundsScaled |= gemm.weight.scales.isPerPosition(gemm.contractionAxis);
  EXPECT_TRUE(matchesReference(problem, result, roundsScaled));
  Layout layout = generator.makeLayout();
  EXPECT_TRUE(runner.run(problem, layout) == result)
      << "the bits change with " << layout.ranks << " ranks and "
      << layout.parts << " parts for " << problem.describe();
}

void expectShapeRight(const Runner &runner, int64_t m, int64_t n, int64_t k) {
  Generator generator(m * 10007 + n * 101 + k);
  for (int64_t axis : {0, 1})
    for (bool inSteps : {false, true})
      expectRightInAnyLayout(
          runner, generator.makeProblem(m, n, k, axis, inSteps), generator);
  // These take one path for any number of rows, so fewer shapes cover them.
  if (m > 8 || n % 4 == 0)
    expectRightInAnyLayout(
        runner, generator.makeProblemByPosition(m, n, k, generator.pick(0, 1)),
        generator);
}

TEST_P(Sweep, FewRows) {
  Generator sizes(1);
  for (int i = 0; i < 200; ++i) {
    int64_t n = sizes.pick(1, 140);
    expectShapeRight(GetParam(), 1 + i % 8, n, sizes.pick(1, 140));
  }
}

TEST_P(Sweep, ManyRows) {
  Generator sizes(2);
  for (int64_t m = 9; m <= 70; ++m) {
    int64_t n = sizes.pick(1, 100);
    expectShapeRight(GetParam(), m, n, sizes.pick(1, 300));
  }
}

TEST_P(Sweep, WholeSpans) {
  for (int64_t m : {1, 4, 16, 128})
    expectShapeRight(GetParam(), m, 128, 64);
}

TEST_P(Sweep, SeveralBlocksAndPanels) {
  expectShapeRight(GetParam(), 1, 4200, 20);
  expectShapeRight(GetParam(), 2, 4200, 70);
  expectShapeRight(GetParam(), 3, 9, 4200);
  expectShapeRight(GetParam(), 13, 1100, 140);
  expectShapeRight(GetParam(), 50, 400, 530);
  expectShapeRight(GetParam(), 1100, 20, 270);
}

TEST_P(Sweep, SeveralStretches) {
  for (int64_t m : {1, 3, 9})
    expectShapeRight(GetParam(), m, 4, stretchValues + 70);
}

TEST_P(Sweep, EachStretchIsSummedFromZero) {
  // Beside 2^24, a term of 1 is lost. The second stretch has no such neighbour.
  for (int64_t m : {1, 9})
    for (int64_t axis : {0, 1}) {
      Problem problem = Problem::get(
          {.m = m, .n = 1, .k = 2L * stretchValues, .contractionAxis = axis});
      std::ranges::fill(problem.input, encode(DType::F32, 1));
      problem.weight[0] = encode(DType::F32, 0x1p24);
      std::fill(problem.weight.begin() + stretchValues, problem.weight.end(),
                encode(DType::F32, 1));
      EXPECT_EQ(decode(DType::F32, GetParam().run(problem).back()),
                0x1p24 + stretchValues);
    }
}

TEST_P(Sweep, ZeroExtents) {
  for (int64_t m : {0, 1, 20})
    for (int64_t n : {0, 1, 40})
      for (int64_t k : {0, 1, 3})
        expectShapeRight(GetParam(), m, n, k);
}

TEST_P(Sweep, MoreRanksAndPartsThanThereIsWork) {
  Generator generator(3);
  for (int64_t m : {1, 7, 60})
    for (int64_t axis : {0, 1}) {
      Problem problem = generator.makeProblem(m, 70, 5, axis);
      EXPECT_EQ(GetParam().run(problem, {.ranks = 100, .parts = 96}),
                GetParam().run(problem));
    }
}

TEST_P(Sweep, ATransposedInputGivesTheSameBits) {
  Generator generator(5);
  for (int64_t m : {0, 1, 3, 7, 13, 33, 64, 150})
    for (int64_t k : {0, 1, 64, 135})
      for (int64_t axis : {0, 1}) {
        Problem problem = generator.makeProblem(m, 19, k, axis);
        Problem turned = problem;
        turned.gemm.inputAxis = 0;
        for (int64_t i = 0; i < m * k; ++i)
          turned.input[i % k * m + i / k] = problem.input[i];
        Codes result = GetParam().run(problem);
        for (const Layout &layout : {Layout(), generator.makeLayout()})
          EXPECT_TRUE(GetParam().run(turned, layout) == result)
              << problem.describe();
      }
}

TEST_P(Sweep, NanAndInfinityStayInTheirRowAndChannel) {
  Generator generator(4);
  for (int i = 0; i < 60; ++i) {
    Problem problem = generator.makeProblem(2 + i % 20, 45, 37, i / 20 % 2,
                                            /*inSteps=*/i % 3 == 0);
    const Gemm &gemm = problem.gemm;
    problem.input[gemm.k - 1] = encode(gemm.inputType, i % 2 ? NAN : INFINITY);
    for (int64_t channel : {0, 17, 44})
      problem.weight[problem.getWeightIndex(channel, channel % gemm.k)] =
          encode(gemm.weight.element, -NAN);
    expectRightInAnyLayout(GetParam(), problem, generator);
  }
}

TEST_P(Sweep, TheEndsOfE8M0AreTheSmallestScaleAndNan) {
  for (int64_t m : {1, 20})
    for (int64_t axis : {0, 1}) {
      MatrixScales scales{1, axis ? 1 : 32, axis ? 32 : 1};
      Problem problem =
          Problem::get({.m = m,
                        .n = 2,
                        .k = 64,
                        .weight = {.element = DType::E4M3, .scales = scales},
                        .contractionAxis = axis});
      std::ranges::fill(problem.weight, encode(DType::E4M3, 256));
      std::ranges::fill(problem.input, encode(DType::F32, 1));
      problem.scales = {0, 0, 0, 255};
      Codes result = GetParam().run(problem);
      EXPECT_EQ(decode(DType::F32, result[0]), 64 * 256 * 0x1p-127);
      EXPECT_TRUE(std::isnan(decode(DType::F32, result[1])));
    }
}

/// The scales are `code`, and the input makes up for their size. Powers of two
/// keep every way of applying them exact.
void expectScaleRight(const Runner &runner, Gemm gemm, uint32_t code,
                      double input) {
  Problem problem = Problem::get(gemm);
  const MatrixScales &scales = gemm.weight.scales;
  problem.scales.assign(
      ((problem.rows - 1) / scales.rows + 1) * problem.getScaleColumns(), code);
  // A NaN must stay in the channels that have it.
  if (std::isnan(input))
    for (size_t i = 1; i < problem.scales.size(); ++i)
      problem.scales[i] = scales.bytes == 1 ? 127 : encode(DType::F32, 1);
  for (size_t i = 0; i < problem.weight.size(); ++i)
    problem.weight[i] = encode(gemm.weight.element, i % 7 * 0.25);
  std::ranges::fill(problem.input,
                    encode(DType::F32, std::isnan(input) ? 1 : input));
  EXPECT_TRUE(matchesReference(problem, runner.run(problem, {.ranks = 2})))
      << "with the scale's bits " << code;
}

TEST_P(Sweep, AnyStoredScale) {
  constexpr int64_t whole = MatrixScales::whole;
  struct Stored {
    int64_t bytes;
    uint32_t code;
    double input;
  };
  auto fp32 = [](double scale, double input) {
    return Stored{4, encode(DType::F32, scale), input};
  };
  for (auto [bytes, code, input] :
       {fp32(0, 1), fp32(-0.0, 1), fp32(-2, 1), fp32(NAN, NAN),
        fp32(0x1p-146, 0x1p100), fp32(-0x1p126, 0x1p-100),
        Stored{1, 0, 0x1p100}, Stored{1, 254, 0x1p-100}, Stored{1, 255, NAN}})
    for (auto [along, across] : {std::array<int64_t, 2>{whole, 1},
                                 {whole, whole},
                                 {32, 1},
                                 {32, 3},
                                 {1, whole}})
      for (int i = 0; i < 24; ++i) {
        int64_t axis = i % 2;
        Gemm gemm{.m = i / 2 % 2 ? 9 : 1,
                  .n = 5,
                  .k = 40,
                  .weight = {.element = fp8Types[i / 4 % 3],
                             .scales = {bytes, axis ? across : along,
                                        axis ? along : across}},
                  .contractionAxis = axis,
                  .compute = i < 12 ? DType::F32 : DType::BF16};
        // In bf16, weights so small are rounded away or flushed.
        if (gemm.compute == DType::F32 || !(input > 1))
          expectScaleRight(GetParam(), gemm, code, input);
      }
}

TEST_P(Sweep, AScaledWeightSaturatesInFp32) {
  constexpr float most = std::numeric_limits<float>::max();
  for (DType element : fp8Types)
    for (int64_t axis : {0, 1})
      for (int64_t along : {1, 32}) {
        MatrixScales scales{4};
        (axis ? scales.columns : scales.rows) = along;
        Problem problem =
            Problem::get({.m = 20,
                          .n = 1,
                          .k = 64,
                          .weight = {.element = element, .scales = scales},
                          .contractionAxis = axis});
        problem.weight[40] = encode(element, -4);
        problem.scales.assign(64 / along, encode(DType::F32, most));
        std::ranges::fill(problem.input, encode(DType::F32, 0.5));
        EXPECT_EQ(decode(DType::F32, GetParam().run(problem)[0]), -most / 2)
            << problem.describe();
      }
}

TEST(Scratch, HoldsNoWidenedWeight) {
  constexpr int64_t size = 1 << 14;
  for (Isa isa : getSupportedIsas())
    for (int64_t m : {1, 16, 2048})
      for (int64_t axis : {0, 1}) {
        Gemm gemm{.m = m,
                  .n = size,
                  .k = size,
                  .weight = {.element = DType::E4M3},
                  .contractionAxis = axis};
        for (MatrixScales scales : {MatrixScales(), MatrixScales{1, 32, 32}}) {
          gemm.weight.scales = scales;
          EXPECT_LE(getScratchBytes(isa, gemm, 1), m * size * 4 + (1 << 20));
        }
      }
}

} // namespace
} // namespace diecast::cpu::test
