// Draws the chain's numbers, and multiplies them in a plain loop.

#include "Chain.h"

#include "Weights.h"
#include "diecast/Support/Text.h"

#include <bit>
#include <cmath>

namespace diecast::kit {

/// The input has this many different rows, so that the host can compute all
/// results. It divides no tile, so a row in another's place shows.
constexpr int64_t period = 5;
/// Whole numbers up to this are exact in e4m3, scaled so that it becomes 448.
constexpr int largest = 14;
/// Each Linear rounds to bf16, which adds about 0.002 in quadrature.
constexpr double tolerance = 0.02;

static float widen(uint16_t value) {
  return std::bit_cast<float>(uint32_t(value) << 16);
}

ChainData::ChainData(const BaselineChain &chain, int mostRows)
    : size(chain.size) {
  Random random;
  // The power of two that keeps the activations nearest to their size.
  float deviation = largest * std::sqrt(float(size) / 3);
  float unit = std::exp2(-std::round(std::log2(deviation)));
  // As [k, n]. The diagonal gives each channel its largest value.
  std::vector<float> matrix(size * size);
  weight.resize(matrix.size());
  for (int64_t k = 0; k < size; ++k)
    for (int64_t n = 0; n < size; ++n) {
      float value = unit * (k == n ? largest : random.draw(-largest, largest));
      matrix[k * size + n] = value;
      weight[chain.isTransposed ? n * size + k : k * size + n] =
          std::bit_cast<uint32_t>(value) >> 16;
    }

  std::vector<uint16_t> rows = random.drawNoise(period * size, 0, 1);
  input.resize(mostRows * size);
  for (size_t i = 0; i < input.size(); ++i)
    input[i] = rows[i % rows.size()];
  for (uint16_t value : rows)
    expected.push_back(widen(value));

  for (int gemm = 0; gemm < chain.gemms; ++gemm) {
    std::vector<float> sums(expected.size());
    for (int64_t k = 0; k < size; ++k)
      for (int64_t row = 0; row < period; ++row) {
        float factor = expected[row * size + k];
        for (int64_t n = 0; n < size; ++n)
          sums[row * size + n] += factor * matrix[k * size + n];
      }
    expected = std::move(sums);
  }
}

void ChainData::check(const uint16_t *result, int rows) const {
  for (int64_t row = 0; row < rows; ++row) {
    double difference = 0, norm = 0;
    for (int64_t n = 0; n < size; ++n) {
      double right = expected[row % period * size + n];
      double off = widen(result[row * size + n]) - right;
      difference += off * off;
      norm += right * right;
    }
    if (double error = std::sqrt(difference / norm); !(error <= tolerance))
      throw Error(concat("expected an error of at most ", tolerance, " in row ",
                         row, ", found ", error));
  }
}

} // namespace diecast::kit
