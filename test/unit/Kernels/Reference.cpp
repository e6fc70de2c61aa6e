// Computes a GEMM by its definition, sharing no arithmetic with the kernels.

#include "Reference.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>
#include <sstream>

using llvm::APFloat;

namespace diecast::cpu::test {

static const llvm::fltSemantics &getSemantics(DType type) {
  switch (type) {
  case DType::BF16:
    return APFloat::BFloat();
  case DType::F16:
    return APFloat::IEEEhalf();
  case DType::E4M3:
    return APFloat::Float8E4M3FN();
  case DType::E5M2:
    return APFloat::Float8E5M2();
  case DType::E4M3FNUZ:
    return APFloat::Float8E4M3FNUZ();
  default:
    return APFloat::IEEEsingle();
  }
}

double decode(DType type, uint32_t code) {
  const llvm::fltSemantics &semantics = getSemantics(type);
  llvm::APInt bits(APFloat::getSizeInBits(semantics), code);
  return APFloat(semantics, bits).convertToDouble();
}

uint32_t encode(DType type, double value) {
  APFloat number(value);
  bool inexact = false;
  number.convert(getSemantics(type), APFloat::rmNearestTiesToEven, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

double roundTo(DType type, double value) {
  return decode(type, encode(type, value));
}

Problem Problem::get(Gemm gemm) {
  bool alongRows = gemm.contractionAxis == 1;
  gemm.weight.columns = alongRows ? gemm.k : gemm.n;
  return {.gemm = gemm,
          .rows = alongRows ? gemm.n : gemm.k,
          .weight = Codes(gemm.n * gemm.k),
          .input = Codes(gemm.m * gemm.k)};
}

int64_t Problem::getWeightIndex(int64_t channel, int64_t k) const {
  bool alongRows = gemm.contractionAxis == 1;
  return (gemm.firstRow + (alongRows ? channel : k)) * gemm.weight.columns +
         gemm.firstColumn + (alongRows ? k : channel);
}

int64_t Problem::getScaleColumns() const {
  int64_t columns = gemm.weight.columns, extent = gemm.weight.scales.columns;
  return columns / extent + (columns % extent != 0);
}

std::string Problem::describe() const {
  std::ostringstream text;
  text << "m " << gemm.m << ", n " << gemm.n << ", k " << gemm.k << ", axis "
       << gemm.contractionAxis << ", weight " << getName(gemm.weight.element)
       << " at (" << gemm.firstRow << ", " << gemm.firstColumn
       << "), scales of " << gemm.weight.scales.bytes << " bytes per "
       << gemm.weight.scales.rows << "x" << gemm.weight.scales.columns
       << ", input " << getName(gemm.inputType) << ", compute "
       << getName(gemm.compute) << ", output " << getName(gemm.output)
       << ", result " << getName(gemm.resultType);
  return text.str();
}

static double getScale(const Problem &problem, int64_t index) {
  const ShardedMatrix &weight = problem.gemm.weight;
  if (weight.scales.bytes == 0)
    return 1;
  uint32_t code =
      problem.scales[index / weight.columns / weight.scales.rows *
                         problem.getScaleColumns() +
                     index % weight.columns / weight.scales.columns];
  if (weight.scales.bytes == 4)
    return decode(DType::F32, code);
  // convertToDouble would make an infinity of this type's NaN.
  APFloat scale(APFloat::Float8E8M0FNU(), llvm::APInt(8, code));
  return scale.isNaN() ? NAN : scale.convertToDouble();
}

testing::AssertionResult matchesReference(const Problem &problem,
                                          const Codes &result,
                                          bool roundsScaled) {
  const Gemm &gemm = problem.gemm;
  auto finish = [&](double value) {
    return roundTo(gemm.resultType, roundTo(gemm.output, value));
  };
  std::vector<double> input, weight(gemm.k);
  input.reserve(problem.input.size());
  for (uint32_t code : problem.input)
    input.push_back(roundTo(gemm.compute, decode(gemm.inputType, code)));

  for (int64_t channel = 0; channel < gemm.n; ++channel) {
    for (int64_t k = 0; k < gemm.k; ++k) {
      int64_t index = problem.getWeightIndex(channel, k);
      weight[k] = roundTo(gemm.compute,
                          decode(gemm.weight.element, problem.weight[index])) *
                  getScale(problem, index);
      if (roundsScaled)
        weight[k] = roundTo(gemm.compute, float(weight[k]));
    }
    double bias =
        problem.bias.empty() ? 0 : decode(gemm.biasType, problem.bias[channel]);
    for (int64_t row = 0; row < gemm.m; ++row) {
      double sum = bias, magnitude = std::abs(bias);
      for (int64_t k = 0; k < gemm.k; ++k) {
        double term = input[row * gemm.k + k] * weight[k];
        sum += term;
        magnitude += std::abs(term);
      }
      // A term is rounded at most by its product, k sums, the scale and bias.
      double error =
          std::isfinite(sum) ? (gemm.k + 3) * 0x1p-24 * magnitude : 0;
      double found = decode(gemm.resultType, result[row * gemm.n + channel]);
      bool matches = std::isnan(sum) ? std::isnan(found)
                                     : finish(sum - error) <= found &&
                                           found <= finish(sum + error) &&
                                           found == finish(found);
      if (!matches)
        return testing::AssertionFailure()
               << "row " << row << ", channel " << channel << ": expected "
               << sum << " +- " << error << ", found " << found << " for "
               << problem.describe();
    }
  }
  return testing::AssertionSuccess();
}

} // namespace diecast::cpu::test
