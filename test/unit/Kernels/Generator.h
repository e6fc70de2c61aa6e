// Draws GEMMs, and ways to lay them out, from a seed.

#ifndef DIECAST_TEST_UNIT_KERNELS_GENERATOR_H
#define DIECAST_TEST_UNIT_KERNELS_GENERATOR_H

#include "Runner.h"

#include <cmath>
#include <random>

namespace diecast::cpu::test {

class Generator {
public:
  explicit Generator(int seed) : random(seed) {}

  /// Both ends are included.
  int64_t pick(int64_t least, int64_t most) {
    return least + random() % (most - least + 1);
  }

  DType pick(const std::array<DType, 3> &types) { return types[pick(0, 2)]; }

  Layout makeLayout() { return {pick(2, 7), pick(2, 7), pick(0, 3), true}; }

  /// With a scale for each position of the contraction, and any window.
  Problem makeProblemByPosition(int64_t m, int64_t n, int64_t k, int64_t axis) {
    Problem problem = makeProblem(m, n, k, axis, false, /*needsFp8=*/true);
    MatrixScales &scales = problem.gemm.weight.scales;
    scales = {pick(0, 3) ? 4 : 1};
    (axis ? scales.columns : scales.rows) = 1;
    addScales(problem);
    return problem;
  }

  /// Draws the dtypes, the window, the scales and the values.
  Problem makeProblem(int64_t m, int64_t n, int64_t k, int64_t axis,
                      bool inSteps = false, bool needsFp8 = false) {
    DType element =
        pick(inSteps || needsFp8 || pick(0, 1) ? fp8Types : plainTypes);
    Problem problem = Problem::get({.m = m,
                                    .n = n,
                                    .k = k,
                                    .weight = {.element = element},
                                    .contractionAxis = axis,
                                    .compute = pick(plainTypes),
                                    .output = pick(plainTypes),
                                    .inputType = pick(plainTypes),
                                    .biasType = pick(plainTypes),
                                    .resultType = pick(plainTypes)});
    Gemm &gemm = problem.gemm;
    if (pick(0, 1)) {
      gemm.firstRow = pick(0, 9);
      gemm.firstColumn = pick(0, 9);
      if (inSteps)
        (axis ? gemm.firstColumn : gemm.firstRow) *= 32;
      problem.rows += gemm.firstRow + pick(0, 2);
      gemm.weight.columns += gemm.firstColumn + pick(0, 2);
    }
    // A NaN outside the window spoils whatever it leaks into.
    problem.weight.assign(problem.rows * gemm.weight.columns,
                          encode(element, NAN));
    for (int64_t i = 0; i < n * k; ++i)
      problem.weight[problem.getWeightIndex(i / k, i % k)] = makeCode(element);
    for (uint32_t &code : problem.input)
      code = makeCode(gemm.inputType);
    problem.bias.resize(pick(0, 1) * n);
    for (uint32_t &code : problem.bias)
      code = makeCode(gemm.biasType);
    if (isFp8(element))
      gemm.weight.scales = pickScales(axis, inSteps);
    addScales(problem);
    return problem;
  }

private:
  uint32_t makeCode(DType type) {
    return encode(type, std::ldexp(pick(-(1 << 24), 1 << 24), -23));
  }

  /// Any that are constant along the contraction, or with `inSteps` any others.
  MatrixScales pickScales(int64_t axis, bool inSteps) {
    constexpr int64_t whole = MatrixScales::whole;
    int64_t along = inSteps ? std::array{32, 32, 96, 128}[pick(0, 3)] : whole;
    int64_t across = std::array<int64_t, 5>{1, 1, 5, 128, whole}[pick(0, 4)];
    if (!inSteps && pick(0, 3) == 0)
      return {};
    return {pick(0, 1) ? 1 : 4, axis ? across : along, axis ? along : across};
  }

  void addScales(Problem &problem) {
    const MatrixScales &scales = problem.gemm.weight.scales;
    if (scales.bytes == 0)
      return;
    problem.scales.resize(((problem.rows - 1) / scales.rows + 1) *
                          problem.getScaleColumns());
    for (uint32_t &code : problem.scales)
      code = scales.bytes == 1 ? pick(123, 130)
                               : encode(DType::F32, pick(1, 1000) / 300.0);
  }

  std::mt19937 random;
};

} // namespace diecast::cpu::test

#endif // DIECAST_TEST_UNIT_KERNELS_GENERATOR_H
