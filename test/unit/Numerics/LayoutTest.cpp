// Tests names, sizes, widening and the layout of shards.

#include "Support/Testing.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Numerics/Tensor.h"

namespace diecast::test {
namespace {

constexpr Format perTensor{DType::E4M3, Scaling::Tensor};
constexpr Format perChannel{DType::E4M3, Scaling::Channel};

TEST(Names, EveryDTypeReadsBack) {
  for (int i = 0; i <= int(DType::Bool); ++i)
    EXPECT_EQ(parseDType(getName(DType(i))), DType(i));
}

TEST(Names, PastedSpellingsAreFormats) {
  for (auto [text, name] : {std::pair("bfloat16", "bf16"),
                            {"Half", "fp16"},
                            {"torch.float8_e4m3fn", "fp8_e4m3"},
                            {"f8E4M3FN:Channel", "fp8_e4m3:channel"},
                            {"f8E4M3FNUZ:tensor", "fp8_e4m3fnuz:tensor"}})
    EXPECT_EQ(Format::parse(text).value_or(Format{}).getName(), name);
  for (const char *text :
       {"", "fp8", "int8", "fp64", "bf16:tensor", "fp8_e4m3:", "fp8_e4m3:row"})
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
  EXPECT_EQ(ShardLayout({&blocks, 1}, 2).getSlot(0).scalesPerRank, 4);
}

TEST(ShardLayout, SharesOnlyScalesThatSpanRows) {
  std::vector<Encoding> group = {Encoding::get({6, 4}, perChannel, {0}),
                                 Encoding::get({6, 4}, perChannel, {1})};
  ShardLayout layout(group, 2);
  EXPECT_FALSE(layout.getSlot(0).sharesScales);
  EXPECT_EQ(layout.getSlot(0).scalesPerRank, 3);
  EXPECT_TRUE(layout.getSlot(1).sharesScales);
  EXPECT_EQ(layout.getSlot(1).scalesPerRank, 4);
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
      expectNext(slot.dataOffset, slot.rowsPerRank * group[i].getNumColumns() *
                                      getByteWidth(group[i].format.element));
      expectNext(slot.scaleOffset, slot.scalesPerRank * 4);
    }
    expectNext(layout.getStride(), 0);
  }
}

} // namespace
} // namespace diecast::test
