// What a GEMM should give, in double precision and with LLVM's floats.

#ifndef DIECAST_TEST_UNIT_KERNELS_REFERENCE_H
#define DIECAST_TEST_UNIT_KERNELS_REFERENCE_H

#include "diecast/Kernels/Gemm.h"

#include <gtest/gtest.h>

#include <array>

namespace diecast::cpu::test {

constexpr std::array plainTypes{DType::F32, DType::BF16, DType::F16};
constexpr std::array fp8Types{DType::E4M3, DType::E5M2, DType::E4M3FNUZ};

/// Bit patterns, one to an entry whatever their width.
using Codes = std::vector<uint32_t>;

double decode(DType type, uint32_t code);
/// Rounds to nearest even.
uint32_t encode(DType type, double value);
double roundTo(DType type, double value);

/// A GEMM's values, apart from how they lie in memory.
struct Problem {
  /// Has neither pointers nor rows per shard.
  Gemm gemm;
  /// The rows of the whole weight, of which the GEMM uses a window.
  int64_t rows = 0;
  Codes weight;
  /// The grid's fp32 or E8M0 codes.
  Codes scales;
  Codes input;
  /// May be empty.
  Codes bias;

  /// All zeros, with a weight no larger than the window.
  static Problem get(Gemm gemm);

  /// The index in `weight` of the window's element.
  int64_t getWeightIndex(int64_t channel, int64_t k) const;
  /// The scales in a row of the grid.
  int64_t getScaleColumns() const;
  std::string describe() const;
};

/// Whether every element of `result` is a rounding of what some order of fp32
/// sums could give, with the scaled weight rounded to the compute dtype if
/// `roundsScaled`.
testing::AssertionResult matchesReference(const Problem &problem,
                                          const Codes &result,
                                          bool roundsScaled = false);

} // namespace diecast::cpu::test

#endif // DIECAST_TEST_UNIT_KERNELS_REFERENCE_H
