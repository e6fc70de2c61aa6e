// Tests the encoder's stages, its losses, and maxima that come from elsewhere.

#include "diecast/Numerics/RowEncoder.h"

#include "Support/Testing.h"
#include "diecast/Numerics/Losses.h"

#include <thread>

namespace diecast::test {
namespace {

Encoding byRow(std::vector<int64_t> shape, const char *format) {
  return Encoding::get(std::move(shape), *Format::parse(format), {0});
}

RowEncoder::Source from(const std::vector<double> &values) {
  return {[&](int64_t first, std::span<float> chunk, Format format) {
    return loadForEncoding(DType::F64, &values[first], format, chunk);
  }};
}

template <typename Value> std::byte *asBytes(std::vector<Value> &values) {
  return reinterpret_cast<std::byte *>(values.data());
}

TEST(RowEncoder, TheSecondStageSeesWhatTheFirstKeeps) {
  // fp16 clips the first value and zeroes the third. Scaled by 65504 / 448, the
  // second is too small for fp8.
  std::vector<double> values{1e6, 0.01, 1e-9, -32752};
  RowEncoder encoder({byRow({1, 4}, "fp16"), byRow({1, 4}, "fp8_e4m3:tensor")});
  encoder.findScales(from(values));
  std::vector<uint8_t> codes(4);
  std::vector<float> seen, scale(1);
  encoder.encode(from(values), 0, 4, asBytes(codes),
                 [&](const RowEncoder::Chunk &chunk) {
                   seen.assign(chunk.values.begin(), chunk.values.end());
                 });
  encoder.storePlane(scalePlane, {0, 1, 0, 4}, asBytes(scale));
  EXPECT_THAT(seen, ElementsAre(65504, 0x1.47cp-7F, 0, -32752));
  EXPECT_THAT(scale, ElementsAre(65504.0F / 448));
  EXPECT_THAT(codes, ElementsAre(0x7E, 0, 0, 0xF6));

  // Measuring went through the first stage too, and counted nothing.
  auto [first, second] = encoder.takeLosses();
  EXPECT_EQ(first.clipped, 1);
  EXPECT_EQ(first.zeroed, 1);
  EXPECT_EQ(second.clipped, 0);
  EXPECT_EQ(second.zeroed, 1);
  EXPECT_EQ(encoder.takeLosses()[0].clipped, 0);
}

TEST(RowEncoder, CountsWhatReadingLosesOnce) {
  std::vector<double> values{1e300, 1};
  RowEncoder encoder({byRow({2, 1}, "fp8_e4m3:channel")});
  encoder.findScales(from(values));
  encoder.encode(from(values), 0, 2, /*codes=*/nullptr);
  EXPECT_EQ(encoder.takeLosses()[0].clipped, 1);
}

TEST(RowEncoder, AnotherRanksMaximumSetsTheScale) {
  std::vector<double> values{0, 0, 2, -4};
  RowEncoder encoder({byRow({2, 2}, "fp8_e4m3:tensor")});
  encoder.measure(0, from(values), 2, 2);
  EXPECT_THAT(encoder.getMaxima(0), ElementsAre(4));
  encoder.getMaxima(0)[0] = 896;
  encoder.makeScales(0);
  std::vector<uint8_t> codes(2);
  encoder.encode(from(values), 2, 2, asBytes(codes));
  EXPECT_THAT(codes, ElementsAre(0x38, 0xC0));
}

TEST(RowEncoder, ThreadsShareGroupsAndLosses) {
  constexpr int64_t threads = 4, each = 50'000;
  std::vector<double> values(threads * each, 1e-9);
  values[3 * each + 7] = 448;
  RowEncoder encoder({byRow({threads, each}, "fp8_e4m3:tensor")});
  auto onThreads = [&](auto work) {
    std::vector<std::jthread> all(threads);
    for (int64_t i = 0; i < threads; ++i)
      all[i] = std::jthread(work, i * each);
  };
  onThreads([&](int64_t at) { encoder.measure(0, from(values), at, each); });
  EXPECT_THAT(encoder.getMaxima(0), ElementsAre(448));
  encoder.makeScales(0);
  onThreads([&](int64_t at) {
    encoder.encode(from(values), at, each, /*codes=*/nullptr);
  });
  EXPECT_EQ(encoder.takeLosses()[0].zeroed, threads * each - 1);
}

} // namespace
} // namespace diecast::test
