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

std::string Problem::describe() const {
  std::ostringstream text;
  text << "m " << gemm.m << ", n " << gemm.n << ", k " << gemm.k << ", axis "
       << gemm.contractionAxis << ", weight " << getName(gemm.weight.element)
       << " at (" << gemm.firstRow << ", " << gemm.firstColumn << "), input "
       << getName(gemm.inputType) << ", compute " << getName(gemm.compute)
       << ", output " << getName(gemm.output) << ", result "
       << getName(gemm.resultType);
  return text.str();
}

static double getScale(const Problem &problem, int64_t channel) {
  switch (problem.gemm.weight.scaleAxis) {
  case ScaleAxis::Tensor:
    return problem.scales[0];
  case ScaleAxis::Row:
    return problem.scales[problem.gemm.firstRow + channel];
  case ScaleAxis::Column:
    return problem.scales[problem.gemm.firstColumn + channel];
  default:
    return 1;
  }
}

testing::AssertionResult matchesReference(const Problem &problem,
                                          const Codes &result) {
  const Gemm &gemm = problem.gemm;
  auto finish = [&](double value) {
    return roundTo(gemm.resultType, roundTo(gemm.output, value));
  };
  std::vector<double> input, weight(gemm.k);
  input.reserve(problem.input.size());
  for (uint32_t code : problem.input)
    input.push_back(roundTo(gemm.compute, decode(gemm.inputType, code)));

  for (int64_t channel = 0; channel < gemm.n; ++channel) {
    for (int64_t k = 0; k < gemm.k; ++k)
      weight[k] =
          roundTo(gemm.compute,
                  decode(gemm.weight.element,
                         problem.weight[problem.getWeightIndex(channel, k)]));
    double scale = getScale(problem, channel);
    double bias =
        problem.bias.empty() ? 0 : decode(gemm.biasType, problem.bias[channel]);
    for (int64_t row = 0; row < gemm.m; ++row) {
      double sum = bias, magnitude = std::abs(bias);
      for (int64_t k = 0; k < gemm.k; ++k) {
        double term = input[row * gemm.k + k] * weight[k] * scale;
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
