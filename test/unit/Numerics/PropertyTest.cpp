// What holds of Format and ShardLayout for any shape, on seeded random ones.

#include "Support/Testing.h"
#include "diecast/Numerics/Codec.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Text.h"

#include <cmath>

namespace diecast::test {
namespace {

struct Precision {
  const char *format;
  /// The bits after the point, and the exponent of the smallest normal value.
  int bits, exponent;
};

constexpr Precision precisions[] = {{"fp32", 23, -126},
                                    {"bf16", 7, -126},
                                    {"fp16", 10, -14},
                                    {"fp8_e4m3", 3, -6},
                                    {"fp8_e5m2", 2, -14},
                                    {"fp8_e4m3fnuz", 3, -7},
                                    {"fp8_e4m3:tensor", 3, -6},
                                    {"fp8_e5m2:tensor", 2, -14},
                                    {"fp8_e4m3:channel", 3, -6},
                                    {"fp8_e4m3fnuz:channel", 3, -7},
                                    {"fp8_e4m3:block", 3, -6},
                                    {"fp8_e5m2:block", 2, -14},
                                    {"mxfp8", 3, -6},
                                    {"mxfp8:floor", 3, -6}};

class Property : public testing::TestWithParam<uint32_t> {
protected:
  int64_t pick(int64_t count) { return int64_t(random() % count); }

  /// A scalar, vector, matrix, stack or kernel, often at the edge of a group.
  Encoding makeEncoding(const Precision &precision) {
    constexpr int64_t extents[] = {0,  1,  2,   3,   5,   31,
                                   32, 33, 127, 128, 129, 300};
    std::vector<int64_t> shape(pick(5)), channels;
    int64_t room = 20'000;
    for (int64_t &extent : shape) {
      extent = std::min(extents[pick(std::ssize(extents))], room);
      room /= std::max<int64_t>(extent, 1);
    }
    if (shape.size() == 3 && pick(2))
      channels = {0, 1 + pick(2)};
    else if (shape.size() > 1)
      channels = {pick(2)};
    return Encoding::get(shape, *Format::parse(precision.format), channels);
  }

  std::vector<float> makeValues(const Encoding &encoding) {
    int magnitude = encoding.format.isScaled() ? int(pick(120)) - 60 : 0;
    std::vector<float> values(encoding.getNumElements());
    for (float &value : values)
      value = std::ldexp(float(pick(1 << 24) - (1 << 23)),
                         magnitude - 16 - int(pick(16)));
    return values;
  }

  static std::string describe(const Encoding &encoding) {
    return concat(encoding.format.getName(), " ", printShape(encoding.shape),
                  " in groups of ", printShape(encoding.group));
  }

  std::mt19937 random = makeGenerator(GetParam());
};

/// The position of an element's scale, from its coordinates.
int64_t findScale(const Encoding &encoding, int64_t element) {
  int64_t position = 0, stride = 1;
  for (size_t axis = encoding.group.size(); axis-- > 0;) {
    int64_t extent = encoding.shape[axis], side = encoding.group[axis];
    position += element % extent / side * stride;
    stride *= (extent + side - 1) / side;
    element /= extent;
  }
  return position;
}

std::vector<float> findScales(const Encoding &encoding,
                              const std::vector<float> &values) {
  std::vector<float> scales(std::max<int64_t>(encoding.getNumScales(), 1));
  for (size_t i = 0; i < values.size(); ++i) {
    float &amax = scales.at(findScale(encoding, i));
    amax = std::max(amax, std::abs(values[i]));
  }
  for (float &scale : scales)
    scale =
        encoding.format.isScaled() ? computeScale(encoding.format, scale) : 1;
  return scales;
}

TEST_P(Property, ANameInAnyLetterCaseReadsBack) {
  for (const Precision &precision : precisions) {
    std::string name = precision.format;
    for (char &letter : name)
      letter = char(pick(2) ? std::toupper(letter) : letter);
    EXPECT_EQ(Format::parse(name).value_or(Format{DType::I8}).getName(),
              precision.format);
    name.insert(pick(std::ssize(name) + 1), 1, "x:9"[pick(3)]);
    EXPECT_EQ(Format::parse(name), std::nullopt) << name;
  }
}

TEST_P(Property, EncodingInAnyStretchesErrsByHalfAStepAtMost) {
  for (const Precision &precision : precisions) {
    Encoding encoding = makeEncoding(precision);
    SCOPED_TRACE(describe(encoding));
    Format format = encoding.format;
    std::vector<float> values = makeValues(encoding), decoded(values.size());
    std::vector<float> scales = findScales(encoding, values),
                       amax(scales.size());
    int64_t width = getByteWidth(format.element), count = std::ssize(values);
    std::vector<std::byte> codes(count * width);
    for (int64_t at = 0, size = 0; at < count; at += size) {
      size = 1 + pick(std::min<int64_t>(count - at, 500));
      auto stretch = std::span(values).subspan(at, size);
      if (format.isScaled())
        updateAmax(encoding, at, stretch, amax.data());
      encode(encoding, at, stretch, scales.data(), &codes[at * width]);
    }
    for (int64_t i = 0; i < encoding.getNumScales(); ++i)
      ASSERT_EQ(computeScale(format, amax[i]), scales[i]);

    decode(encoding, 0, codes.data(), scales.data(), decoded);
    for (int64_t i = 0; i < count; ++i) {
      double scale = scales[findScale(encoding, i)], wanted = values[i] / scale;
      if (format.scaling == Scaling::MxFloor)
        wanted = std::clamp(wanted, -448.0, 448.0);
      int exponent = std::max(std::ilogb(wanted), precision.exponent);
      // Dividing and multiplying by the scale each round in fp32.
      double slack = format.isScaled() ? std::ldexp(std::abs(wanted), -22) : 0;
      ASSERT_NEAR(decoded[i] / scale, wanted,
                  std::ldexp(0.5, exponent - precision.bits) + slack)
          << "element " << i;
    }
  }
}

TEST_P(Property, SlotsAreAlignedAndApartAndHoldEachRowOnce) {
  std::vector<Encoding> group;
  for (const Precision &precision : precisions)
    group.push_back(makeEncoding(precision));
  std::ranges::shuffle(group, random);
  int64_t ranks = 1 + pick(9), alignment = ShardLayout::alignment << pick(3);
  ShardLayout layout(group, ranks, alignment);
  int64_t end = 0;
  for (size_t i = 0; i < group.size(); ++i) {
    const Encoding &encoding = group[i];
    SCOPED_TRACE(concat(describe(encoding), " on ", ranks));
    const ShardLayout::Slot &slot = layout.getSlot(i);
    int64_t rowBytes =
        encoding.getNumColumns() * getByteWidth(encoding.format.element);
    EXPECT_EQ(slot.dataOffset % alignment + slot.scaleOffset % alignment, 0);
    EXPECT_GE(slot.dataOffset, end);
    int64_t next = 0;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      EXPECT_EQ(slot.getFirstRow(rank), next);
      next += slot.getNumRows(rank);
      EXPECT_LE(slot.dataOffset + slot.getNumRows(rank) * rowBytes,
                slot.scaleOffset);
    }
    EXPECT_EQ(next, encoding.getNumRows());
    end =
        slot.scaleOffset + slot.scalesPerRank * encoding.format.getScaleBytes();
  }
  EXPECT_EQ(layout.getStride() % alignment, 0);
  EXPECT_THAT(layout.getStride() - end,
              AllOf(testing::Ge(0), testing::Lt(alignment)));
}

TEST_P(Property, ARankHoldsTheScaleOfEachOfItsElements) {
  for (const Precision &precision : precisions) {
    Encoding encoding = makeEncoding(precision);
    if (!encoding.format.isScaled())
      continue;
    int64_t ranks = 1 + pick(9), columns = encoding.getNumColumns();
    SCOPED_TRACE(concat(describe(encoding), " on ", ranks));
    ShardLayout::Slot slot = ShardLayout({&encoding, 1}, ranks).getSlot(0);
    for (int64_t i = 0; i < encoding.getNumElements(); ++i) {
      int64_t rank = i / columns / slot.rowsPerRank;
      int64_t local = findScale(encoding, i - slot.getFirstRow(rank) * columns);
      ASSERT_LT(local, slot.scalesPerRank);
      ASSERT_EQ(local + (slot.sharesScales ? 0 : rank * slot.scalesPerRank),
                findScale(encoding, i));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Property, testing::Range(0U, 25U));

} // namespace
} // namespace diecast::test
