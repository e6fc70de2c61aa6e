// Compares merged GEMMs with the same products computed one by one.

#include "Generator.h"

namespace diecast::cpu::test {
namespace {

using Merged = testing::TestWithParam<Runner>;
INSTANTIATE_TEST_SUITE_P(, Merged, testing::ValuesIn(Runner::getAll()),
                         testing::PrintToStringParamName());

/// The products differ in all that they may: formats, windows and dtypes.
void expectSameBits(const Runner &runner, int64_t m,
                    const std::vector<int64_t> &widths, int64_t k,
                    bool inPieces) {
  Generator generator(m * 10007 + widths[0] * 101 + k);
  for (int64_t axis : {0, 1}) {
    std::vector<Problem> problems;
    std::vector<Codes> expected;
    for (int64_t n : widths) {
      int64_t kind = n > 0 && k > 0 ? generator.pick(0, 3) : 0;
      Problem &problem = problems.emplace_back(
          kind == 3 ? generator.makeProblemByPosition(m, n, k, axis)
                    : generator.makeProblem(m, n, k, axis, kind == 2));
      problem.input = problems[0].input;
      problem.gemm.inputType = problems[0].gemm.inputType;
      problem.gemm.compute = problems[0].gemm.compute;
      expected.push_back(runner.run(problem));
    }
    for (const Layout &layout : {Layout(), generator.makeLayout()})
      EXPECT_TRUE(runner.runMerged(problems, layout, inPieces) == expected)
          << layout.parts << " parts, beginning with "
          << problems[0].describe();
  }
}

TEST_P(Merged, ProductsOfAnyWidthKeepTheirBits) {
  for (int64_t m : {0, 1, 2, 3, 4, 5, 6, 8, 9, 17, 50}) {
    expectSameBits(GetParam(), m, {130, 33, 1}, 70, /*inPieces=*/false);
    expectSameBits(GetParam(), m, {0, 5, 64, 0, 7, 9, 65}, 33, false);
  }
  expectSameBits(GetParam(), 530, {20, 200}, 5, false);
  expectSameBits(GetParam(), 3, {20, 9}, 0, false);
}

TEST_P(Merged, PiecesCoverEachProductOnce) {
  for (int64_t m : {0, 1, 2, 3, 4, 5, 6, 8, 9, 17, 50})
    expectSameBits(GetParam(), m, {205, 205, 205}, 40, /*inPieces=*/true);
  for (int64_t m : {1, 2, 5})
    expectSameBits(GetParam(), m, {4200, 4200}, 3, true);
  expectSameBits(GetParam(), 530, {200, 200}, 5, true);
  expectSameBits(GetParam(), 9, {3, 3}, stretchValues + 1, true);
  expectSameBits(GetParam(), 3, {9}, 0, true);
}

} // namespace
} // namespace diecast::cpu::test
