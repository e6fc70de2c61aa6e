// What holds of Format and ShardLayout for any shape, on seeded random ones.

#include "Support/Testing.h"
#include "diecast/Numerics/RowEncoder.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Text.h"

#include <cfloat>
#include <cmath>
#include <cstring>

namespace diecast::test {
namespace {

/// What the manual says of a format.
struct Precision {
  enum class Scale : uint8_t { None, Quotient, PowerAbove, PowerBelow };

  const char *format;
  /// The bits after the point, and the exponent of the smallest normal value.
  int bits, exponent;
  /// The bytes of a code.
  int width;
  Scale scale = Scale::None;
  /// The largest code, if it is scaled.
  float max = 0;
};

using enum Precision::Scale;

constexpr Precision precisions[] = {
    {"fp32", 23, -126, 4},
    {"bf16", 7, -126, 2},
    {"fp16", 10, -14, 2},
    {"fp8_e4m3", 3, -6, 1},
    {"fp8_e5m2", 2, -14, 1},
    {"fp8_e4m3fnuz", 3, -7, 1},
    {"fp8_e4m3:tensor", 3, -6, 1, Quotient, 448},
    {"fp8_e5m2:tensor", 2, -14, 1, Quotient, 57344},
    {"fp8_e4m3:channel", 3, -6, 1, Quotient, 448},
    {"fp8_e4m3fnuz:channel", 3, -7, 1, Quotient, 240},
    {"fp8_e4m3:block", 3, -6, 1, Quotient, 448},
    {"fp8_e5m2:block", 2, -14, 1, Quotient, 57344},
    {"mxfp8", 3, -6, 1, PowerAbove, 448},
    {"mxfp8:floor", 3, -6, 1, PowerBelow, 448}};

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

/// By the formulas of docs/numerics.md, in the standard library's arithmetic.
float makeScale(const Precision &precision, float amax) {
  int exponent = -127;
  switch (precision.scale) {
  case None:
    return 1;
  case Quotient:
    return amax == 0 ? 1 : std::max(amax / precision.max, FLT_MIN);
  case PowerAbove:
    while (std::ldexp(1.0, exponent) < amax * (1 / precision.max))
      ++exponent;
    break;
  case PowerBelow:
    if (amax > 0)
      exponent =
          std::max(exponent, int(std::floor(std::log2(double(amax)))) - 8);
    break;
  }
  return std::ldexp(1.0F, exponent);
}

std::vector<float> findScales(const Precision &precision,
                              const Encoding &encoding,
                              const std::vector<float> &values) {
  std::vector<float> scales;
  for (size_t i = 0; i < values.size(); ++i) {
    size_t position = findScale(encoding, i);
    scales.resize(std::max(scales.size(), position + 1));
    scales[position] = std::max(scales[position], std::abs(values[i]));
  }
  for (float &scale : scales)
    scale = makeScale(precision, scale);
  return scales;
}

/// Reads a plane of fp32 or E8M0 scales.
std::vector<float> readScales(const Precision &precision,
                              const std::vector<std::byte> &plane) {
  std::vector<float> scales(plane.size() /
                            (precision.scale == Quotient ? 4 : 1));
  for (size_t i = 0; i < scales.size(); ++i)
    if (precision.scale == Quotient)
      std::memcpy(&scales[i], &plane[4 * i], 4);
    else
      scales[i] = std::ldexp(1.0F, int(plane[i]) - 127);
  return scales;
}

/// The nearest value that a code has, and of two the even one.
double roundToCode(const Precision &precision, float value) {
  int exponent = std::max(std::ilogb(value), precision.exponent);
  double step = std::ldexp(1.0, exponent - precision.bits);
  double code = std::nearbyint(value / step) * step;
  return precision.scale == None
             ? code
             : std::clamp<double>(code, -precision.max, precision.max);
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

TEST_P(Property, EncodingInAnyStretchesFollowsTheFormulas) {
  for (const Precision &precision : precisions) {
    Encoding encoding = makeEncoding(precision);
    SCOPED_TRACE(describe(encoding));
    std::vector<float> values = makeValues(encoding), decoded(values.size());
    int64_t count = std::ssize(values);
    RowEncoder::Source source{
        [&](int64_t first, std::span<float> chunk, Format) {
          std::copy_n(&values[first], chunk.size(), chunk.begin());
          return Losses();
        },
        /*chunkElements=*/1 + pick(300)};
    auto forEachStretch = [&](auto work) {
      for (int64_t at = 0, size = 0; at < count; at += size)
        work(at, size = 1 + pick(std::min<int64_t>(count - at, 500)));
    };

    RowEncoder encoder({encoding});
    forEachStretch([&](int64_t first, int64_t size) {
      encoder.measure(0, source, first, size);
    });
    encoder.makeScales(0);
    std::vector<std::byte> codes(count * precision.width);
    forEachStretch([&](int64_t first, int64_t size) {
      encoder.encode(source, first, size, &codes[first * precision.width]);
    });

    std::vector<float> scales = findScales(precision, encoding, values);
    PlaneLayout layout = encoding.getPlane(scalePlane);
    std::vector<std::byte> plane(layout.getByteSize());
    if (precision.scale != None) {
      encoder.storePlane(scalePlane,
                         layout.getEntries(0, layout.getNumEntries()),
                         plane.data());
      ASSERT_EQ(readScales(precision, plane), scales);
    }
    decodeStored(encoding, 0, codes.data(), plane.data(), decoded);
    int64_t zeroed = 0;
    for (int64_t i = 0; i < count; ++i) {
      float scale = scales[findScale(encoding, i)];
      auto code = float(roundToCode(precision, values[i] / scale));
      ASSERT_EQ(decoded[i], code * scale) << "element " << i;
      zeroed += values[i] != 0 && code == 0;
    }
    EXPECT_EQ(encoder.takeLosses()[0].zeroed, zeroed);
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
    for (int64_t offset : slot.offsets)
      EXPECT_EQ(offset % alignment, 0);
    EXPECT_EQ(slot.offsets.front(), end);
    int64_t next = 0;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      EXPECT_EQ(slot.getFirstRow(rank), next);
      next += slot.getNumRows(rank);
      EXPECT_EQ(slot.getStretch(codesPlane, rank).bytes,
                slot.getNumRows(rank) * rowBytes);
      for (size_t plane = 0; plane < slot.planes.size(); ++plane)
        EXPECT_LE(slot.offsets[plane] + slot.getStretch(plane, rank).bytes,
                  slot.offsets[plane + 1]);
    }
    EXPECT_EQ(next, encoding.getNumRows());
    end = slot.offsets.back();
  }
  EXPECT_EQ(layout.getStride(), end);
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
      Stretch held = slot.getStretch(scalePlane, rank);
      ASSERT_LT(local, held.count);
      ASSERT_EQ(held.first + local, findScale(encoding, i));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Property, testing::Range(0U, 25U));

} // namespace
} // namespace diecast::test
