// Compares the vectorised conversions with one value at a time.

#include "diecast/Numerics/Avx2.h"

#include "Support/Testing.h"

#include <cmath>

namespace diecast::test {
namespace {

struct Result {
  std::vector<float> scales;
  std::vector<uint8_t> codes;
  std::vector<uint32_t> decoded;
  Losses losses;
};

Result convert(const Encoding &encoding, std::span<const float> values,
               size_t stretch, bool vectorised) {
  allowAvx2(vectorised);
  size_t width = getByteWidth(encoding.format.element);
  Result result{std::vector<float>(encoding.getNumScales()),
                std::vector<uint8_t>(values.size() * width),
                {},
                {}};
  auto getStretch = [&](size_t at) {
    return values.subspan(at, std::min(stretch, values.size() - at));
  };
  for (size_t at = 0; !result.scales.empty() && at < values.size();
       at += stretch)
    updateAmax(encoding, at, getStretch(at), result.scales.data());
  if (encoding.format.isScaled())
    computeScales(encoding.format, result.scales);
  for (size_t at = 0; at < values.size(); at += stretch) {
    result.losses += encode(encoding, at, getStretch(at), result.scales.data(),
                            &result.codes[at * width]);
    std::vector<float> decoded(getStretch(at).size());
    decode(encoding, at, &result.codes[at * width], result.scales.data(),
           decoded);
    for (float value : decoded)
      result.decoded.push_back(std::bit_cast<uint32_t>(value));
  }
  allowAvx2(true);
  return result;
}

void expectSameBits(const Encoding &encoding, std::span<const float> values) {
  Result expected = convert(encoding, values, 1, false);
  for (size_t stretch : {values.size(), size_t(333)}) {
    Result found = convert(encoding, values, stretch, true);
    EXPECT_TRUE(found.scales == expected.scales);
    EXPECT_TRUE(found.codes == expected.codes);
    EXPECT_TRUE(found.decoded == expected.decoded);
    EXPECT_EQ(found.losses.clipped, expected.losses.clipped);
    EXPECT_EQ(found.losses.zeroed, expected.losses.zeroed);
  }
}

TEST(Avx2, RoundsEveryTieAndItsNeighboursAlike) {
  std::vector<float> values;
  for (uint32_t high = 0; high < 1 << 16; ++high)
    for (uint32_t low : {0, 1, 0x8000, 0xFFFF})
      values.push_back(std::bit_cast<float>(high << 16 | low));
  for (const char *name :
       {"fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz", "bf16", "fp16", "fp32"}) {
    SCOPED_TRACE(name);
    expectSameBits({{std::ssize(values)}, *Format::parse(name), {}}, values);
  }
}

TEST(Avx2, ScalesEveryGroupAlike) {
  std::mt19937 random = makeGenerator();
  const float specials[] = {0.0f, -0.0f, INFINITY, -INFINITY, NAN, 1e-42f};
  for (const auto &[shape, channels] :
       std::vector<std::pair<std::vector<int64_t>, std::vector<int64_t>>>{
           {{130, 300}, {0}},
           {{130, 200}, {1}},
           {{3, 40, 100}, {0, 1}},
           {{5, 50, 3, 3}, {0}}})
    for (const char *name :
         {"fp8_e4m3:tensor", "fp8_e4m3:channel", "fp8_e4m3:block",
          "fp8_e5m2:block", "fp8_e4m3fnuz:channel", "mxfp8", "mxfp8:floor"}) {
      SCOPED_TRACE(name);
      Encoding encoding = Encoding::get(shape, *Format::parse(name), channels);
      std::vector<float> values(encoding.getNumElements());
      std::normal_distribution<float> normal;
      for (float &value : values)
        value = random() % 200 ? std::ldexp(normal(random), -int(random() % 24))
                               : specials[random() % std::size(specials)];
      expectSameBits(encoding, values);
    }
}

} // namespace
} // namespace diecast::test
