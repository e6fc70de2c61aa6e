// Checks each decoding and rounding exactly, by multiplying with one.

#include "Runner.h"

#include <bit>
#include <cmath>
#include <numeric>

namespace diecast::cpu::test {
namespace {

using Conversion = testing::TestWithParam<Runner>;
INSTANTIATE_TEST_SUITE_P(, Conversion, testing::ValuesIn(Runner::getAll()),
                         testing::PrintToStringParamName());

/// Rows of input that take the streaming path, and the path through panels.
constexpr std::array<int64_t, 2> rowsOfEachPath{1, 9};

/// Every fp8 code; of wider types, those at which a rounding changes its mind.
Codes getHardCodes(DType type) {
  Codes codes;
  if (isFp8(type)) {
    codes.resize(256);
    std::iota(codes.begin(), codes.end(), 0);
    return codes;
  }
  // Zero and subnormals; both ends of fp16's subnormals; one; the end of fp16;
  // the end of fp32; infinity and NaN.
  for (uint32_t exponent :
       {0, 1, 101, 102, 103, 112, 113, 127, 142, 143, 254, 255})
    // Ties in bf16 and in fp16, from an even and an odd neighbour.
    for (uint32_t tie :
         {0x0, 0x1000, 0x3000, 0x8000, 0x18000, 0x400000, 0x7f8000, 0x7ff000})
      for (int nudge : {-1, 0, 1})
        for (uint32_t sign : {0U, 1U << 31}) {
          uint32_t bits = sign | exponent << 23 | ((tie + nudge) & 0x7fffff);
          codes.push_back(type == DType::F32
                              ? bits
                              : encode(type, std::bit_cast<float>(bits)));
        }
  return codes;
}

/// Compares with the value of `code` rounded to `type`.
testing::AssertionResult isRounding(double found, DType source, uint32_t code,
                                    DType type, bool flushed = false) {
  double expected = roundTo(type, decode(source, code));
  if (flushed && std::abs(expected) < 0x1p-126)
    expected = 0;
  if (found == expected || (std::isnan(found) && std::isnan(expected)))
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "code " << code << ": expected " << expected << ", found " << found;
}

/// Gives each channel one code, at a place along the contraction that varies.
void expectWeightsExact(const Runner &runner, Gemm gemm, const Codes &codes) {
  gemm.n = codes.size();
  Problem problem = Problem::get(gemm);
  SCOPED_TRACE(problem.describe());
  std::ranges::fill(problem.input, encode(DType::F32, 1));
  for (int64_t channel = 0; channel < gemm.n; ++channel)
    problem.weight[problem.getWeightIndex(channel, channel % gemm.k)] =
        codes[channel];
  Codes result = runner.run(problem);
  for (size_t i = 0; i < result.size(); ++i)
    ASSERT_TRUE(isRounding(decode(DType::F32, result[i]), gemm.weight.element,
                           codes[i % gemm.n], gemm.compute,
                           gemm.compute == DType::BF16 &&
                               runner.flushesBf16Subnormals()));
}

void expectWeightsExactOnEveryPath(const Runner &runner, DType element) {
  for (DType compute : plainTypes)
    for (int64_t axis : {0, 1})
      for (int64_t m : rowsOfEachPath)
        expectWeightsExact(runner,
                           {.m = m,
                            .k = 67,
                            .weight = {.element = element},
                            .contractionAxis = axis,
                            .compute = compute},
                           getHardCodes(element));
}

TEST_P(Conversion, EveryFp8CodeDecodesExactly) {
  for (DType element : fp8Types)
    expectWeightsExactOnEveryPath(GetParam(), element);
}

TEST_P(Conversion, PlainWeightsRoundOnceToCompute) {
  for (DType element : plainTypes)
    expectWeightsExactOnEveryPath(GetParam(), element);
}

TEST_P(Conversion, EverySixteenBitCodeRoundsToEveryCompute) {
  Codes codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  for (DType element : {DType::BF16, DType::F16})
    for (DType compute : plainTypes)
      expectWeightsExact(GetParam(),
                         {.m = 1,
                          .k = 1,
                          .weight = {.element = element},
                          .contractionAxis = 0,
                          .compute = compute},
                         codes);
}

TEST_P(Conversion, InputsRoundToComputeAndOverflowToInfinity) {
  for (DType inputType : plainTypes)
    for (DType compute : plainTypes)
      for (int64_t axis : {0, 1}) {
        Codes codes = getHardCodes(inputType);
        Problem problem = Problem::get({.m = std::ssize(codes),
                                        .n = 1,
                                        .k = 1,
                                        .contractionAxis = axis,
                                        .compute = compute,
                                        .inputType = inputType});
        SCOPED_TRACE(problem.describe());
        problem.input = codes;
        problem.weight = {encode(DType::F32, 1)};
        Codes result = GetParam().run(problem);
        for (size_t i = 0; i < codes.size(); ++i)
          ASSERT_TRUE(isRounding(
              decode(DType::F32, result[i]), inputType, codes[i], compute,
              compute == DType::BF16 && GetParam().flushesBf16Subnormals()));
      }
}

TEST_P(Conversion, ResultsRoundToOutputAndKeepSubnormals) {
  Codes codes = getHardCodes(DType::F32);
  for (DType compute : plainTypes)
    for (DType output : plainTypes)
      for (DType resultType : plainTypes) {
        Problem problem = Problem::get({.m = 1,
                                        .n = std::ssize(codes),
                                        .k = 1,
                                        .compute = compute,
                                        .output = output,
                                        .resultType = resultType});
        SCOPED_TRACE(problem.describe());
        problem.bias = codes;
        Codes result = GetParam().run(problem);
        for (size_t i = 0; i < codes.size(); ++i)
          ASSERT_TRUE(isRounding(decode(resultType, result[i]), output,
                                 encode(output, decode(DType::F32, codes[i])),
                                 resultType));
      }
}

} // namespace
} // namespace diecast::cpu::test
