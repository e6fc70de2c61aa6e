// Tests names, sizes, widening and the layout of shards.

#include "Support/Testing.h"
#include "diecast/Numerics/MatrixScales.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Numerics/Tensor.h"

namespace diecast::test {
namespace {

const Format perTensor = *Format::parse("fp8_e4m3:tensor");
const Format perChannel = *Format::parse("fp8_e4m3:channel");

TEST(Names, EveryDTypeOfATensorReadsBack) {
  for (const DTypeRow &row : dtypeRows) {
    bool isOnlyAPlane = row.type == DType::E8M0 || row.bits < 8;
    EXPECT_EQ(parseDType(row.name),
              isOnlyAPlane ? std::nullopt : std::optional(row.type));
  }
  EXPECT_FALSE(parseDType("f32 float32"));
}

TEST(Names, EveryFormatReadsBack) {
  EXPECT_EQ(Format::getAll().size(), 17U);
  for (Format format : Format::getAll())
    EXPECT_EQ(Format::parse(format.getName()), format);
  EXPECT_EQ(Format::parse("bf16"), Format(DType::BF16));
}

TEST(Names, PastedSpellingsAreFormats) {
  for (auto [text, name] : {std::pair("bfloat16", "bf16"),
                            {"Half", "fp16"},
                            {"torch.float8_e4m3fn", "fp8_e4m3"},
                            {"f8E4M3FN:Channel", "fp8_e4m3:channel"},
                            {"float8_e5m2:Block", "fp8_e5m2:block"},
                            {"MXFP8", "mxfp8"},
                            {"mxfp8:Floor", "mxfp8:floor"},
                            {"f8E4M3FNUZ:tensor", "fp8_e4m3fnuz:tensor"}})
    EXPECT_EQ(Format::parse(text).value_or(Format{}).getName(), name);
  for (const char *text :
       {"", "fp8", "int8", "fp64", "bf16:tensor", "fp8_e4m3:", "fp8_e4m3:row",
        "bf16:block", "fp8_e4m3:floor", "mxfp8:", "mxfp8:block"})
    EXPECT_FALSE(Format::parse(text)) << text;
}

TEST(Encoding, GroupsFollowTheChannelAxes) {
  EXPECT_THAT(Encoding::get({6, 4}, perTensor, {0}).group, ElementsAre(6, 4));
  EXPECT_THAT(Encoding::get({6, 4}, perChannel, {1}).group, ElementsAre(6, 1));
  Encoding stack = Encoding::get({3, 6, 4}, perChannel, {0, 1});
  EXPECT_THAT(stack.getScaleShape(), ElementsAre(3, 6, 1));
  EXPECT_EQ(stack.getByteSize(), 72 + 18 * 4);
  EXPECT_EQ(Encoding::get({}, perTensor, {}).getByteSize(), 1 + 4);
  EXPECT_EQ(Encoding::get({0, 4}, perTensor, {}).getByteSize(), 0);
}

const Format perBlock = *Format::parse("fp8_e4m3:block");
const Format mx = *Format::parse("mxfp8");
using Extents = std::vector<int64_t>;

TEST(Encoding, BlocksAndMxFollowTheContraction) {
  struct Case {
    Extents shape, channels, block, mx;
  };
  for (const Case &c : std::vector<Case>{
           {{300, 200}, {0}, {128, 128}, {1, 32}},
           {{300, 200}, {1}, {128, 128}, {32, 1}},
           {{300, 20}, {0}, {128, 20}, {1, 20}},
           {{300, 1}, {0, 1}, {128, 1}, {1, 1}},
           {{200, 300, 400}, {0, 1}, {1, 128, 128}, {1, 1, 32}},
           {{200, 300, 400}, {0, 2}, {1, 128, 128}, {1, 32, 1}},
           {{200, 1, 400}, {0, 1}, {1, 1, 128}, {1, 1, 32}},
           {{300, 3, 16, 16}, {0}, {128, 1, 8, 16}, {1, 1, 2, 16}},
           {{300, 64, 3, 3}, {0}, {128, 14, 3, 3}, {1, 3, 3, 3}},
           {{300, 200, 1, 1}, {0, 2, 3}, {128, 128, 1, 1}, {1, 32, 1, 1}},
           {{300}, {}, {128}, {32}},
           {{0, 0}, {0}, {1, 1}, {1, 1}},
           {{}, {}, {}, {}}}) {
    EXPECT_EQ(Encoding::get(c.shape, perBlock, c.channels).group, c.block);
    EXPECT_EQ(Encoding::get(c.shape, mx, c.channels).group, c.mx);
  }
  EXPECT_EQ(Encoding::get({300, 40}, perBlock, {0}).getByteSize(),
            12000 + 3 * 4);
  EXPECT_EQ(Encoding::get({300, 40}, mx, {0}).getByteSize(), 12000 + 600);
}

TEST(Fusion, NeedsScalesByStepOrByPositionOfTheContraction) {
  auto fuses = [](const Extents &shape, Format format, const Extents &channels,
                  int64_t axis, int64_t first = 0, bool isStack = false) {
    return canFuse(
        Encoding::get(shape, format, channels),
        {1, isStack, axis, axis ? 0 : first, axis ? first : 0, 1, 1});
  };
  EXPECT_TRUE(fuses({300, 200}, perChannel, {0}, 1, 7));
  EXPECT_TRUE(fuses({300, 200}, perChannel, {0}, 0, 7));
  EXPECT_TRUE(fuses({300, 200}, perBlock, {0}, 0, 96));
  EXPECT_FALSE(fuses({300, 200}, perBlock, {0}, 1, 48));
  EXPECT_TRUE(fuses({300, 100}, perBlock, {0}, 1, 48));
  EXPECT_TRUE(fuses({300, 200}, mx, {0}, 1, 32));
  EXPECT_FALSE(fuses({300, 200}, mx, {0}, 0));
  EXPECT_TRUE(fuses({8, 3, 16, 16}, mx, {0}, 1));
  EXPECT_FALSE(fuses({8, 64, 3, 3}, mx, {0}, 1));
  EXPECT_FALSE(fuses({8, 2, 48}, mx, {0}, 1));
  EXPECT_TRUE(fuses({}, mx, {}, 1));
  EXPECT_TRUE(fuses({4, 64, 48}, perChannel, {0, 2}, 0, 7, true));
  EXPECT_TRUE(fuses({4, 64, 48}, perChannel, {0, 2}, 1, 0, true));
  EXPECT_TRUE(fuses({4, 64, 48}, perTensor, {0, 2}, 1, 0, true));
  EXPECT_FALSE(fuses({200, 64, 48}, perBlock, {0}, 1, 0, true));
  EXPECT_FALSE(fuses({64, 48}, {}, {}, 1, 0, true));
}

TEST(Fusion, SeesOnlyTheScalesOfTheLayerThatHoldsTheWindow) {
  Encoding stack = Encoding::get({3, 200, 40}, perBlock, {0, 2});
  WeightWindow layer{
      .rowAxes = 2, .axis = 0, .firstRow = 400, .n = 40, .k = 200};
  WeightMatrix matrix = *WeightMatrix::get(stack, layer);
  EXPECT_EQ(matrix.rows, 600);
  EXPECT_EQ(matrix.innerRows, 200);
  EXPECT_EQ(matrix.scales->layerRows, 200);
  EXPECT_EQ(matrix.scales->rows, 128);
  EXPECT_EQ(matrix.scales->perExpert, 2);
  EXPECT_TRUE(canFuse(stack, layer));
  Encoding channels = Encoding::get(stack.shape, perChannel, {0, 2});
  EXPECT_FALSE(WeightMatrix::get(channels, layer)->scales->variesAlong(0));
  layer.firstRow = 192;
  EXPECT_FALSE(canFuse(stack, layer));
  layer.firstRow = 401;
  EXPECT_FALSE(WeightMatrix::get(stack, layer));
}

TEST(Widening, AllowsOnlyWhatIsExact) {
  EXPECT_TRUE(ElementType{DType::BF16}.widensTo(DType::F32));
  EXPECT_TRUE(ElementType{DType::Bool}.widensTo(DType::I64));
  EXPECT_FALSE(ElementType{DType::BF16}.widensTo(DType::F16));
  EXPECT_FALSE(ElementType{DType::F64}.widensTo(DType::F32));
  EXPECT_FALSE(ElementType{DType::I64}.widensTo(DType::I32));
  EXPECT_FALSE(ElementType{DType::I8}.widensTo(DType::Bool));
  EXPECT_FALSE(ElementType{DType::I16}.widensTo(DType::F32));
}

TEST(Widening, ExtendsBySign) {
  uint8_t bytes[] = {0xFE, 0};
  int64_t wide[2];
  widen({DType::I8}, bytes, DType::I64, wide, 2);
  EXPECT_THAT(wide, ElementsAre(-2, 0));
  widen({DType::I8, /*isUnsigned=*/true}, bytes, DType::I64, wide, 2);
  EXPECT_THAT(wide, ElementsAre(254, 0));
  widen({DType::Bool}, bytes, DType::I64, wide, 2);
  EXPECT_THAT(wide, ElementsAre(1, 0));
  double reals[2];
  widen({DType::E4M3}, bytes, DType::F64, reals, 2);
  EXPECT_THAT(reals, ElementsAre(-448, 0));
}

std::vector<int64_t> getRows(const Encoding &encoding, int64_t ranks) {
  ShardLayout layout({&encoding, 1}, ranks);
  std::vector<int64_t> rows(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank)
    rows[rank] = layout.getSlot(0).getNumRows(rank);
  return rows;
}

TEST(ShardLayout, SplitsRowsAsFsdpDoes) {
  EXPECT_THAT(getRows(Encoding::get({5, 4}, perTensor, {}), 4),
              ElementsAre(2, 2, 1, 0));
  EXPECT_THAT(getRows(Encoding::get({1}, {}, {}), 3), ElementsAre(1, 0, 0));
  EXPECT_THAT(getRows(Encoding::get({0, 4}, {}, {}), 2), ElementsAre(0, 0));
}

TEST(ShardLayout, KeepsBlocksOnOneRank) {
  Encoding blocks{{10, 8}, perChannel, {4, 4}};
  EXPECT_THAT(getRows(blocks, 2), ElementsAre(8, 2));
  EXPECT_EQ(
      ShardLayout({&blocks, 1}, 2).getSlot(0).getStretch(scalePlane, 0).count,
      4);
}

TEST(ShardLayout, MxScalesTakeAByteEach) {
  Encoding byRow = Encoding::get({128, 256}, mx, {0});
  EXPECT_EQ(ShardLayout({&byRow, 1}, 2).getStride(), 64 * (256 + 8));
  EXPECT_THAT(getRows(Encoding::get({100, 8}, mx, {1}), 3),
              ElementsAre(64, 36, 0));
}

TEST(ShardLayout, SharesOnlyScalesThatSpanRows) {
  std::vector<Encoding> group = {Encoding::get({6, 4}, perChannel, {0}),
                                 Encoding::get({6, 4}, perChannel, {1})};
  ShardLayout layout(group, 2);
  EXPECT_EQ(layout.getSlot(0).getStretch(scalePlane, 1),
            (Stretch{3, 3, 12, 12}));
  EXPECT_EQ(layout.getSlot(1).getStretch(scalePlane, 1),
            (Stretch{0, 4, 0, 16}));
}

TEST(ShardLayout, AlignsEverySlotOnEveryRank) {
  std::vector<Encoding> group = {
      Encoding::get({3}, {DType::E4M3}, {}),
      Encoding::get({1}, {DType::F32}, {}),
      Encoding::get({3}, {DType::BF16}, {}),
      Encoding::get({67, 3}, perChannel, {0}),
  };
  for (int64_t ranks = 1; ranks <= 5; ++ranks) {
    ShardLayout layout(group, ranks);
    int64_t end = 0;
    auto expectNext = [&](int64_t offset, int64_t bytes) {
      EXPECT_EQ(offset % 64, 0);
      EXPECT_GE(offset, end);
      end = offset + bytes;
    };
    for (size_t i = 0; i < group.size(); ++i) {
      const ShardLayout::Slot &slot = layout.getSlot(i);
      expectNext(slot.offsets[codesPlane],
                 slot.rowsPerRank * group[i].getNumColumns() *
                     getByteWidth(group[i].format.element));
      expectNext(slot.offsets[scalePlane],
                 group[i].format.isScaled() ? slot.rowsPerRank * 4 : 0);
    }
    expectNext(layout.getStride(), 0);
  }
}

} // namespace
} // namespace diecast::test
