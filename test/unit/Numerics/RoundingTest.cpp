// Tests every code and rounding boundary against LLVM's APFloat.

#include "diecast/Numerics/Codec.h"
#include "diecast/Numerics/Tensor.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

using llvm::APFloat;

namespace diecast {
namespace {

using TypeAndOracle = std::pair<DType, APFloat::Semantics>;

class Rounding : public testing::TestWithParam<TypeAndOracle> {
protected:
  DType getType() const { return GetParam().first; }
  const llvm::fltSemantics &getSemantics() const {
    return APFloat::EnumToSemantics(GetParam().second);
  }

  unsigned getBits() const { return APFloat::getSizeInBits(getSemantics()); }

  double getValue(uint32_t code) const {
    return APFloat(getSemantics(), llvm::APInt(getBits(), code))
        .convertToDouble();
  }

  uint32_t roundByOracle(double value, bool saturate) const {
    APFloat number(value);
    bool inexact = false;
    number.convert(getSemantics(), APFloat::rmNearestTiesToEven, &inexact);
    if (number.isNaN() ||
        (saturate && number.isInfinity() && std::isfinite(value)))
      number = APFloat::getLargest(getSemantics(), value < 0);
    return number.bitcastToAPInt().getZExtValue();
  }

  /// Each finite value and each midpoint, with their neighbours in `Real`.
  template <typename Real> std::vector<Real> getBoundaries() const {
    std::vector<Real> points = {FLT_TRUE_MIN, FLT_MAX, INFINITY};
    for (uint32_t code = 0; code < 1u << (getBits() - 1); ++code) {
      double value = getValue(code), next = getValue(code + 1);
      if (!std::isfinite(value))
        break;
      if (!std::isfinite(next))
        next = 2 * value - getValue(code - 1);
      for (Real point : {Real(value), Real((value + next) / 2)})
        points.insert(points.end(), {point, std::nextafter(point, Real(0)),
                                     std::nextafter(point, Real(INFINITY))});
    }
    for (size_t i = 0, count = points.size(); i < count; ++i)
      points.push_back(-points[i]);
    return points;
  }

  Encoding getEncoding(int64_t count) const {
    return Encoding::get({count}, {getType()}, {});
  }

  template <typename Real>
  void expectRounded(const std::vector<Real> &points,
                     const std::vector<uint16_t> &codes, bool saturate) const {
    const auto *bytes = reinterpret_cast<const uint8_t *>(codes.data());
    for (size_t i = 0; i < points.size(); ++i)
      ASSERT_EQ(getBits() == 8 ? bytes[i] : codes[i],
                roundByOracle(points[i], saturate))
          << std::hexfloat << points[i];
  }
};

TEST_P(Rounding, DecodesEveryCode) {
  for (uint32_t code = 0; code < 1u << getBits(); ++code) {
    float value = 0;
    loadFloats(getType(), &code, {&value, 1});
    double expected = getValue(code), found = value;
    if (std::isnan(expected))
      ASSERT_TRUE(std::isnan(found)) << code;
    else
      ASSERT_EQ(std::bit_cast<uint64_t>(found),
                std::bit_cast<uint64_t>(expected))
          << code;
  }
  EXPECT_EQ(getMaxFinite(getType()),
            APFloat::getLargest(getSemantics()).convertToDouble());
}

TEST_P(Rounding, WeightsRoundToNearestEvenAndSaturate) {
  std::vector<float> points = getBoundaries<float>();
  std::vector<uint16_t> codes(points.size());
  encode(getEncoding(std::ssize(points)), 0, points, nullptr, codes.data());
  expectRounded(points, codes, /*saturate=*/true);
}

TEST_P(Rounding, ArithmeticOverflowsToInfinity) {
  std::vector<float> points = getBoundaries<float>();
  std::vector<uint16_t> codes(points.size());
  storeFloats(points, getType(), codes.data());
  expectRounded(points, codes, /*saturate=*/false);
}

TEST_P(Rounding, DoublesRoundOnce) {
  std::vector<double> points = getBoundaries<double>();
  points.insert(points.end(), {DBL_MAX, -DBL_MIN});
  std::vector<float> values(points.size());
  std::vector<uint16_t> codes(points.size());
  narrowDoubles(points.data(), {getType()}, values);
  encode(getEncoding(std::ssize(points)), 0, values, nullptr, codes.data());
  expectRounded(points, codes, /*saturate=*/true);
}

TEST_P(Rounding, NanStaysNan) {
  for (uint32_t bits : {0x7F800001u, 0x7FC00000u, 0xFFFFFFFFu}) {
    auto value = std::bit_cast<float>(bits);
    uint16_t code = 0;
    Losses losses = encode(getEncoding(1), 0, {&value, 1}, nullptr, &code);
    EXPECT_TRUE(std::isnan(getValue(code))) << bits;
    EXPECT_EQ(losses.clipped + losses.zeroed, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Types, Rounding,
    testing::Values(TypeAndOracle(DType::BF16, APFloat::S_BFloat),
                    TypeAndOracle(DType::F16, APFloat::S_IEEEhalf),
                    TypeAndOracle(DType::E4M3, APFloat::S_Float8E4M3FN),
                    TypeAndOracle(DType::E5M2, APFloat::S_Float8E5M2),
                    TypeAndOracle(DType::E4M3FNUZ, APFloat::S_Float8E4M3FNUZ)),
    [](const auto &info) { return std::string(getName(info.param.first)); });

} // namespace
} // namespace diecast
