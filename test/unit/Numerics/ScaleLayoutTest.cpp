// Compares the table of scale layouts with the vendors' formulas.

#include "diecast/Numerics/ScaleLayout.h"

#include <gtest/gtest.h>

#include <functional>

namespace diecast {
namespace {

using Extents = std::vector<int64_t>;
/// The offset of line i's block j, given the padded counts of both.
using Formula =
    std::function<int64_t(int64_t i, int64_t j, int64_t lines, int64_t blocks)>;

const Format mx = *Format::parse("mxfp8");

PaddedScales arrange(const char *layout, const Extents &shape,
                     const Extents &channels) {
  return ScaleLayout::find(layout)
      ->arrange(Encoding::get(shape, mx, channels))
      .value_or(PaddedScales());
}

/// For 130 lines of 5 blocks, in each of `matrices`.
void expectFormula(const PaddedScales &scales, int64_t matrices, int64_t lines,
                   int64_t blocks, int padding, const Formula &formula) {
  ASSERT_EQ(scales.getSize(), matrices * lines * blocks);
  std::vector<std::byte> gathered(matrices * 130 * 5), found(scales.getSize());
  std::vector<std::byte> expected(found.size(), std::byte(padding));
  for (int64_t at = 0; at < std::ssize(gathered); ++at) {
    int64_t matrix = at / 650, inner = at % 650;
    int64_t i = scales.isColumnWise ? inner % 130 : inner / 5;
    int64_t j = scales.isColumnWise ? inner / 130 : inner % 5;
    gathered[at] = std::byte(at % 251 + 1);
    expected[matrix * lines * blocks + formula(i, j, lines, blocks)] =
        gathered[at];
  }
  scales.apply(gathered.data(), found.data());
  EXPECT_EQ(found, expected);
}

void expectEveryForm(const char *layout, int64_t lines, int64_t blocks,
                     int padding, const Formula &rowWise,
                     const Formula &columnWise) {
  PaddedScales rows = arrange(layout, {130, 140}, {0});
  PaddedScales columns = arrange(layout, {140, 130}, {1});
  PaddedScales stack = arrange(layout, {3, 140, 130}, {0, 2});
  EXPECT_EQ(rows.getShape(), (Extents{lines, blocks}));
  EXPECT_EQ(columns.getShape(), (Extents{blocks, lines}));
  EXPECT_EQ(stack.getShape(), (Extents{3, blocks, lines}));
  expectFormula(rows, 1, lines, blocks, padding, rowWise);
  expectFormula(columns, 1, lines, blocks, padding, columnWise);
  expectFormula(stack, 3, lines, blocks, padding, columnWise);
}

TEST(ScaleLayout, CudaPadsAndSwizzles) {
  auto formula = [](int64_t i, int64_t j, int64_t, int64_t blocks) {
    return (i / 128 * (blocks / 4) + j / 4) * 512 + i % 32 * 16 +
           i % 128 / 32 * 4 + j % 4;
  };
  expectEveryForm("cuda", 256, 8, 0, formula, formula);
}

TEST(ScaleLayout, HipKeepsTheGrid) {
  expectEveryForm(
      "hip", 130, 5, 0, [](int64_t i, int64_t j, auto...) { return i * 5 + j; },
      [](int64_t i, int64_t j, auto...) { return j * 130 + i; });
}

TEST(ScaleLayout, Gfx1250KeepsFourBlocksTogetherAndPadsWithOnes) {
  auto formula = [](int64_t i, int64_t j, int64_t lines, int64_t) {
    return j / 4 * 4 * lines + 4 * i + j % 4;
  };
  expectEveryForm("gfx1250", 132, 8, 127, formula, formula);
}

TEST(ScaleLayout, SmallAndEmptyWeights) {
  EXPECT_EQ(arrange("sm_90a", {6, 64}, {0}).getShape(), (Extents{128, 4}));
  EXPECT_EQ(arrange("gfx942", {6, 64}, {0}).getShape(), (Extents{6, 2}));
  EXPECT_EQ(arrange("gfx950", {6, 64}, {1}).getShape(), (Extents{1, 64}));
  EXPECT_EQ(arrange("cuda", {1, 64}, {0}).getShape(), (Extents{128, 4}));
  EXPECT_EQ(arrange("cuda", {1, 64}, {1}).getShape(), (Extents{4, 128}));
  EXPECT_EQ(arrange("cuda", {64, 1}, {0}).getShape(), (Extents{128, 4}));
  EXPECT_EQ(arrange("cuda", {64, 1}, {1}).getShape(), (Extents{4, 128}));
  EXPECT_EQ(arrange("hip", {8, 4, 4, 4}, {0}).getShape(), (Extents{8, 2}));
  PaddedScales empty = arrange("cuda", {0, 64}, {0});
  EXPECT_EQ(empty.getShape(), (Extents{0, 4}));
  empty.apply(nullptr, nullptr);
}

TEST(ScaleLayout, ServesOnlyGridsOfMxScalesAndKnownNames) {
  const ScaleLayout &cuda = *ScaleLayout::find("cuda");
  EXPECT_FALSE(cuda.arrange(
      Encoding::get({6, 64}, *Format::parse("fp8_e4m3:block"), {0})));
  EXPECT_FALSE(cuda.arrange(Encoding::get({64}, mx, {})));
  EXPECT_FALSE(cuda.arrange(Encoding::get({8, 64, 3, 3}, mx, {0})));
  for (const char *name : {"cpu", "", "gfx", "942", "gfx942, gfx950"})
    EXPECT_EQ(ScaleLayout::find(name), nullptr) << name;
}

} // namespace
} // namespace diecast
