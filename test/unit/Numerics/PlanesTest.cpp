// Sizes and offsets of formats that the table lacks, worked out by hand.

#include "Support/Testing.h"
#include "diecast/Numerics/MatrixScales.h"
#include "diecast/Numerics/RowEncoder.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Numerics/Tensor.h"

namespace diecast::test {
namespace {

using enum Plane::Role;

/// As in AWQ and GPTQ.
constexpr Plane withZeroPoints[] = {{Scale, DType::F16, {1, 32}},
                                    {ZeroPoint, DType::I4, {1, 32}}};
constexpr FormatRow int4Row{"uint4:group32", DType::I4, withZeroPoints};
constexpr Format int4(int4Row);

constexpr Plane twoLevels[] = {{Scale, DType::E4M3, {1, 16}},
                               {Scale, DType::F32, Plane::perTensor}};
constexpr FormatRow nvfp4Row{"nvfp4", DType::E2M1, twoLevels};
constexpr Format nvfp4(nvfp4Row);

static_assert(sizeof(Format) <= 16 && std::is_trivially_copyable_v<Format>);

std::vector<int64_t> getSizes(const Encoding &encoding) {
  std::vector<int64_t> sizes;
  for (const PlaneLayout &plane : encoding.getPlanes())
    sizes.push_back(plane.getByteSize());
  return sizes;
}

TEST(Planes, HaveNamesByTheirRoles) {
  EXPECT_EQ(int4.getName(), "uint4:group32");
  EXPECT_EQ(int4.getPlaneName(0), "codes");
  EXPECT_EQ(int4.getPlaneName(1), "scale");
  EXPECT_EQ(int4.getPlaneName(2), "zero_point");
  EXPECT_EQ(nvfp4.getPlaneName(2), "scale_2");
}

TEST(Planes, FourBitCodesWithZeroPoints) {
  Encoding weight = Encoding::get({10, 96}, int4, {0});
  EXPECT_THAT(weight.group, ElementsAre(1, 32));
  EXPECT_THAT(weight.getPlaneShape(2), ElementsAre(10, 3));
  // A row has 48 bytes of codes and 6 of scales. Its 3 zero points take 2.
  EXPECT_THAT(getSizes(weight), ElementsAre(480, 60, 20));
  EXPECT_EQ(weight.getByteSize(), 560);
  EXPECT_EQ(weight.getCodes().getRowOffset(7), 336);
  EXPECT_EQ(weight.getCodes().getOffset(7 * 96 + 5), 338);
  EXPECT_EQ(weight.getPlane(2).getOffset(7 * 3 + 2), 15);
  EXPECT_EQ(weight.getPlane(2).getForRows(4, 3), (Stretch{12, 9, 8, 6}));
}

TEST(Planes, EachRowStartsOnAByte) {
  PlaneLayout codes = Encoding::get({3, 5}, int4, {0}).getCodes();
  EXPECT_EQ(codes.getRowBytes(), 3);
  EXPECT_EQ(codes.getByteSize(), 9);
  std::vector<int64_t> offsets(15);
  for (int64_t entry = 0; entry < 15; ++entry)
    offsets[entry] = codes.getOffset(entry);
  EXPECT_THAT(offsets,
              ElementsAre(0, 0, 1, 1, 2, 3, 3, 4, 4, 5, 6, 6, 7, 7, 8));
  // From the high half of byte 1 to the low half of byte 3.
  EXPECT_EQ(codes.getEntries(3, 3), (Stretch{3, 3, 1, 3}));
  EXPECT_EQ(codes.getEntries(15, 0), (Stretch{15, 0, 9, 0}));
}

TEST(Planes, Nvfp4HasThree) {
  EXPECT_THAT(getSizes(Encoding::get({100, 64}, nvfp4, {0})),
              ElementsAre(3200, 400, 4));
  // A last group is short, and a stack has one second scale for all experts.
  Encoding stack = Encoding::get({3, 8, 40}, nvfp4, {0, 1});
  EXPECT_THAT(stack.getPlaneShape(1), ElementsAre(3, 8, 3));
  EXPECT_THAT(stack.getPlaneShape(2), ElementsAre(1, 1, 1));
  EXPECT_THAT(getSizes(stack), ElementsAre(480, 72, 4));
  EXPECT_THAT(getSizes(Encoding::get({}, nvfp4, {})), ElementsAre(1, 1, 4));
  EXPECT_THAT(getSizes(Encoding::get({0, 64}, nvfp4, {0})),
              ElementsAre(0, 0, 0));
}

TEST(Planes, SlotsHoldEachRanksPartOfEach) {
  std::vector<Encoding> group = {Encoding::get({10, 96}, int4, {0}),
                                 Encoding::get({100, 64}, nvfp4, {0})};
  ShardLayout layout(group, 3);
  // 4 rows: 192 bytes of codes, 24 of scales, and 8 of zero points.
  const ShardLayout::Slot &first = layout.getSlot(0);
  EXPECT_THAT(first.offsets, ElementsAre(0, 192, 256, 320));
  EXPECT_EQ(first.getStretch(0, 2), (Stretch{768, 192, 384, 96}));
  EXPECT_EQ(first.getStretch(1, 2), (Stretch{24, 6, 48, 12}));
  EXPECT_EQ(first.getStretch(2, 2), (Stretch{24, 6, 16, 4}));
  // 34 rows: 1088 bytes of codes, 136 of scales, and the tensor's own.
  const ShardLayout::Slot &second = layout.getSlot(1);
  EXPECT_THAT(second.offsets, ElementsAre(320, 1408, 1600, 1664));
  EXPECT_EQ(second.getStretch(0, 2), (Stretch{4352, 2048, 2176, 1024}));
  EXPECT_EQ(second.getStretch(1, 2), (Stretch{272, 128, 272, 128}));
  EXPECT_EQ(second.getStretch(2, 2), (Stretch{0, 1, 0, 4}));
  EXPECT_EQ(layout.getStride(), 1664);
}

TEST(Planes, GroupsDownTheRowsStayOnOneRank) {
  // Laid out [in, out]: 70 rows are 5 bands, and the ranks get 2, 2, 1 and 0.
  Encoding weight = Encoding::get({70, 9}, nvfp4, {1});
  ShardLayout::Slot slot = ShardLayout({&weight, 1}, 4).getSlot(0);
  EXPECT_EQ(slot.rowsPerRank, 32);
  EXPECT_THAT(slot.offsets, ElementsAre(0, 192, 256, 320));
  EXPECT_EQ(slot.getStretch(0, 2), (Stretch{576, 54, 320, 30}));
  EXPECT_EQ(slot.getStretch(1, 2), (Stretch{36, 9, 36, 9}));
  EXPECT_EQ(slot.getStretch(1, 3).bytes, 0);
  EXPECT_EQ(slot.getStretch(2, 3).bytes, 4);
}

TEST(Planes, WhatHasNoArithmeticYetIsRefused) {
  Encoding weight = Encoding::get({2, 32}, nvfp4, {0});
  std::vector<float> values(64), room(64);
  EXPECT_ERROR(RowEncoder({weight}).makeScales(0), "cannot use nvfp4 here");
  EXPECT_ERROR(decodeStored(weight, 0, room.data(), room.data(), values),
               "cannot use nvfp4 here");
  EXPECT_ERROR(encode(weight, 0, values, room.data(), room.data()),
               "cannot scale codes of fp4_e2m1");
  EXPECT_ERROR(loadFloats(DType::I32, room.data(), values),
               "cannot encode or decode values in int32");
  EXPECT_ERROR(getByteWidth(DType::I4), "single elements of int4");
  EXPECT_ERROR(viewPlane("w", weight, codesPlane), "a tensor of fp4_e2m1");
  EXPECT_FALSE(MatrixScales::get(weight, /*isStack=*/false));

  static constexpr Plane halves[] = {{Scale, DType::F16, Plane::perChannel}};
  static constexpr FormatRow row{"halves", DType::E4M3, halves};
  EXPECT_ERROR(computeScales(Format(row), room), "make the scales of halves");
  EXPECT_FALSE(MatrixScales::get(Encoding::get({2, 32}, Format(row), {0}),
                                 /*isStack=*/false));
}

} // namespace
} // namespace diecast::test
