// Tests scales, and what encoding counts as lost.

#include "diecast/Numerics/Codec.h"
#include "Support/Testing.h"

#include <cfloat>
#include <cmath>

namespace diecast::test {
namespace {

struct RoundTrip {
  /// Works `stretch` elements at a time.
  RoundTrip(const Encoding &encoding, std::vector<float> input,
            size_t stretch = 1000)
      : codes(input.size()), scales(encoding.getNumScales()),
        values(std::move(input)) {
    auto forEachStretch = [&](auto work) {
      for (size_t at = 0; at < values.size(); at += stretch)
        work(at, std::span(&values[at], std::min(stretch, values.size() - at)));
    };
    if (encoding.format.isScaled()) {
      forEachStretch([&](size_t at, std::span<float> part) {
        updateAmax(encoding, at, part, scales.data());
      });
      computeScales(encoding.format, scales);
    }
    forEachStretch([&](size_t at, std::span<float> part) {
      losses += encode(encoding, at, part, scales.data(), &codes[at]);
      decode(encoding, at, &codes[at], scales.data(), part);
    });
  }

  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<float> values;
  Losses losses;
};

Encoding byRow(std::vector<int64_t> shape, const char *format) {
  return Encoding::get(std::move(shape), *Format::parse(format), {0});
}

TEST(Codec, SaturatesAndCountsWhatItClips) {
  RoundTrip trip(byRow({5}, "fp8_e4m3"), {448, 464, 465, -1000, NAN});
  EXPECT_THAT(trip.codes, ElementsAre(0x7E, 0x7E, 0x7E, 0xFE, 0x7F));
  EXPECT_EQ(trip.losses.clipped, 2);
  EXPECT_EQ(trip.losses.infinite, 0);
}

TEST(Codec, CountsOnlyValuesThatBecomeZero) {
  for (const char *format : {"fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz"})
    EXPECT_EQ(
        RoundTrip(byRow({5}, format), {0, -0.0f, 1e-9, -1e-9, 1}).losses.zeroed,
        2);
}

TEST(Codec, RowsOfZerosAndOnesDecodeExactly) {
  std::vector<float> input(32, 0);
  input.resize(64, 1);
  RoundTrip trip(byRow({2, 32}, "fp8_e4m3:channel"), input);
  EXPECT_THAT(trip.scales, ElementsAre(1, 1.0f / 448));
  EXPECT_EQ(trip.values, input);
}

std::vector<uint8_t> getMxBytes(const RoundTrip &trip) {
  std::vector<uint8_t> bytes(trip.scales.size());
  storeScales(DType::E8M0, trip.scales, bytes.data());
  return bytes;
}

TEST(Mx, RowsOfZerosAndOnesDecodeExactly) {
  std::vector<float> input(32, 0);
  input.resize(64, 1);
  for (const char *format : {"mxfp8", "mxfp8:floor"}) {
    Encoding encoding = byRow({2, 32}, format);
    RoundTrip trip(encoding, input);
    EXPECT_THAT(getMxBytes(trip), ElementsAre(0, 119));
    EXPECT_EQ(trip.values, input);
    std::vector<float> values(64, -1);
    decodeStored(encoding, 0, trip.codes.data(), getMxBytes(trip).data(),
                 values);
    EXPECT_EQ(values, input);
  }
}

TEST(Mx, ScalesRoundUpOrDown) {
  RoundTrip up(byRow({1, 2}, "mxfp8"), {500, 1});
  EXPECT_THAT(getMxBytes(up), ElementsAre(128));
  EXPECT_THAT(up.values, ElementsAre(512, 1));
  EXPECT_EQ(up.losses.clipped, 0);
  RoundTrip down(byRow({1, 2}, "mxfp8:floor"), {500, 1});
  EXPECT_THAT(getMxBytes(down), ElementsAre(127));
  EXPECT_THAT(down.values, ElementsAre(448, 1));
  EXPECT_EQ(down.losses.clipped, 1);
}

TEST(Mx, AShortLastBlockHasItsOwnScale) {
  std::vector<float> input(32, 1);
  input.resize(40, 4);
  RoundTrip trip(byRow({1, 40}, "mxfp8"), input, /*stretch=*/7);
  EXPECT_THAT(getMxBytes(trip), ElementsAre(119, 121));
  EXPECT_EQ(trip.values, input);
}

TEST(Mx, TheEndsOfTheRangeStayFinite) {
  std::vector<float> input{FLT_MAX, 0x1p-130F, INFINITY};
  RoundTrip up(byRow({3, 1}, "mxfp8"), input);
  EXPECT_THAT(getMxBytes(up), ElementsAre(247, 1, 0));
  EXPECT_THAT(up.values, ElementsAre(FLT_MAX, 0x1p-130F, 448 * 0x1p-127F));
  RoundTrip down(byRow({3, 1}, "mxfp8:floor"), input);
  EXPECT_THAT(getMxBytes(down), ElementsAre(246, 0, 0));
  EXPECT_THAT(down.values,
              ElementsAre(448 * 0x1p119F, 0x1p-130F, 448 * 0x1p-127F));
}

TEST(Codec, ScalesIgnoreWhatIsNotFinite) {
  RoundTrip e4m3(byRow({3}, "fp8_e4m3:tensor"), {896, -INFINITY, NAN});
  EXPECT_THAT(e4m3.values, ElementsAre(896, -896, testing::IsNan()));
  EXPECT_EQ(e4m3.losses.clipped, 1);
  EXPECT_EQ(e4m3.losses.infinite, 1);
  RoundTrip e5m2(byRow({2}, "fp8_e5m2:tensor"), {57344, INFINITY});
  EXPECT_THAT(e5m2.values, ElementsAre(57344, INFINITY));
  EXPECT_EQ(e5m2.losses.clipped, 0);
}

TEST(Codec, ScalesStayNormalAndDecodingStaysFinite) {
  Encoding encoding = byRow({1}, "fp8_e4m3:tensor");
  EXPECT_THAT(RoundTrip(encoding, {FLT_MIN / 2}).scales, ElementsAre(FLT_MIN));
  uint8_t code = 0xFE;
  float scale = FLT_MAX / 2, value = 0;
  decode(encoding, 0, &code, &scale, {&value, 1});
  EXPECT_EQ(value, -FLT_MAX);
}

TEST(Codec, DividesAndDoesNotMultiplyByAReciprocal) {
  Encoding scaled = byRow({1}, "fp8_e4m3:tensor");
  int differing = 0;
  for (int i = 1; i < 2000; ++i) {
    // Close to the tie between 1 and 1.125.
    float scale = 1 + i / 2003.0f, value = 1.0625f * scale;
    uint8_t code = 0;
    encode(scaled, 0, {&value, 1}, &scale, &code);
    ASSERT_EQ(code, value / scale > 1.0625f ? 0x39 : 0x38);
    differing += (value / scale > 1.0625f) != (value * (1 / scale) > 1.0625f);
  }
  EXPECT_GT(differing, 0);
}

TEST(Codec, EveryGroupingFindsItsOwnScales) {
  constexpr int64_t height = 5, width = 6, depth = 7;
  std::mt19937 random = makeGenerator();
  std::vector<float> input(height * width * depth);
  for (float &value : input)
    value = std::normal_distribution<float>()(random);

  for (int pattern = 0; pattern < 27; ++pattern) {
    auto pick = [](int choice, int64_t extent) {
      return std::array<int64_t, 3>{1, 4, extent}[choice % 3];
    };
    std::vector<int64_t> group = {pick(pattern, height),
                                  pick(pattern / 3, width),
                                  pick(pattern / 9, depth)};
    Encoding encoding{
        {height, width, depth}, *Format::parse("fp8_e4m3:channel"), group};
    std::vector<int64_t> grid = encoding.getScaleShape();
    auto getGroup = [&](int64_t i) {
      return (i / depth / width / group[0] * grid[1] +
              i / depth % width / group[1]) *
                 grid[2] +
             i % depth / group[2];
    };
    std::vector<float> scales(encoding.getNumScales()), quotients = input;
    for (size_t i = 0; i < input.size(); ++i)
      scales[getGroup(i)] =
          std::max(scales[getGroup(i)], std::abs(input[i]) / 448);
    for (size_t i = 0; i < input.size(); ++i)
      quotients[i] /= scales[getGroup(i)];
    RoundTrip expected(byRow({std::ssize(input)}, "fp8_e4m3"), quotients);
    for (size_t i = 0; i < input.size(); ++i)
      expected.values[i] *= scales[getGroup(i)];

    for (size_t stretch : {1, 11, 1000}) {
      RoundTrip trip(encoding, input, stretch);
      ASSERT_EQ(trip.scales, scales) << pattern;
      ASSERT_EQ(trip.codes, expected.codes) << pattern;
      ASSERT_EQ(trip.values, expected.values) << pattern;
      ASSERT_EQ(trip.losses.clipped, 0) << pattern;
    }
  }
}

} // namespace
} // namespace diecast::test
