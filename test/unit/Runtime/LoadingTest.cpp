// Tests what loading puts in the shards, and what it reports.

#include "Runtime/Builder.h"
#include "Weights/Loader.h"
#include "diecast/Support/Arithmetic.h"

#include <cmath>

namespace diecast::test {
namespace {

using Bytes = std::vector<uint8_t>;

struct Shard {
  Bytes codes;
  Bytes scales;
};

template <typename Value> Bytes getBytes(const std::vector<Value> &values) {
  const auto *first = reinterpret_cast<const uint8_t *>(values.data());
  return {first, first + std::span(values).size_bytes()};
}

class Loading : public FolderTest {
protected:
  /// Loads the file `w`, and returns each parameter as steps see it.
  std::vector<std::vector<float>> decodeFile(int64_t ranks = 2) {
    if (model.schedule.steps.empty())
      model.outputParameters();
    Session session(model, {ranks, GatherMode::Collective});
    warnings = session.loadWeights(at("w")).warnings;
    session.setInputs(std::vector<std::vector<TensorView>>(ranks));
    session.run();
    figures = session.getFigures();
    std::vector<std::vector<float>> values;
    for (const TensorView &output : session.getOutputs(ranks - 1))
      values.push_back(getValues(output));
    return values;
  }

  std::vector<std::vector<float>> decodeAll(int64_t ranks = 2) {
    model.saveWeights(at("w"));
    return decodeFile(ranks);
  }

  /// Loads the file `w` into memory that a test can look at.
  Weights loadShards(int64_t ranks) {
    world = createLocalWorld(ranks);
    WeightLayout layout(model.schedule, ranks);
    world->allocateShards(layout.getShardBytes(), GatherMode::Direct);
    Weights weights(layout, world->getShards());
    loadWeights(model.schedule, findWeights(model, at("w")), weights, *world,
                ThreadPool(1));
    return weights;
  }

  /// The codes and scales of the first parameter, which is scaled, on each
  /// rank.
  std::vector<Shard> getShards(int64_t ranks) {
    Weights weights = loadShards(ranks);
    auto copy = [&](size_t plane, int64_t rank) {
      const auto *data =
          reinterpret_cast<uint8_t *>(weights.getPlane(0, plane, rank));
      return Bytes(data, data + weights.getStretch(0, plane, rank).bytes);
    };
    std::vector<Shard> shards(ranks);
    for (int64_t rank = 0; rank < ranks; ++rank)
      shards[rank] = {copy(codesPlane, rank), copy(scalePlane, rank)};
    return shards;
  }

  void save(const TensorView &tensor) {
    writeSafetensors({&tensor, 1}, at("w"));
  }

  Builder model;
  std::unique_ptr<World> world;
  std::vector<std::string> warnings;
  SessionFigures figures;
};

TEST_F(Loading, MixedDTypesShareOneGatherAndKeepTheirBits) {
  float fine = 1 + 0x1p-10;
  model.addParameter("a", {4, 4}, "bf16", 0, std::vector(16, fine));
  model.addParameter("b", {2}, "fp32", 0, {fine, fine});
  EXPECT_THAT(decodeAll(),
              ElementsAre(std::vector(16, 1.0f), std::vector(2, fine)));
  EXPECT_EQ(figures.allGathers, 1);
  EXPECT_EQ(figures.gatheredBytes, 2 * 128);
}

TEST_F(Loading, EveryRankHoldsAScaleThatSpansRanks) {
  std::vector<float> values(20, 4);
  values.back() = 896;
  model.addParameter("w", {5, 4}, "fp8_e4m3:tensor", 0, values);
  EXPECT_THAT(decodeAll(4), ElementsAre(values));
  for (const Shard &shard : getShards(4))
    EXPECT_EQ(shard.scales, getBytes<float>({2}));
}

TEST_F(Loading, EverySlotIsAlignedOnEveryRank) {
  model.addParameter("a", {3}, "fp8_e4m3", 0, {1, 2, 3});
  model.addParameter("b", {1}, "fp32", 0, {4});
  model.addParameter("c", {3}, "bf16", 0, {5, 6, 7});
  for (int64_t ranks = 1; ranks <= 4; ++ranks) {
    EXPECT_THAT(decodeAll(ranks),
                ElementsAre(ElementsAre(1, 2, 3), ElementsAre(4),
                            ElementsAre(5, 6, 7)));
    Weights weights = loadShards(ranks);
    for (int64_t rank = 0; rank < ranks; ++rank)
      for (ParameterId id = 0; id < 3; ++id)
        EXPECT_EQ(reinterpret_cast<uintptr_t>(
                      weights.getPlane(id, codesPlane, rank)) %
                      64,
                  0u);
  }
}

TEST_F(Loading, MxScalesAreShardedWithTheirRowsAndUnpadded) {
  std::vector<float> values;
  for (int row = 0; row < 6; ++row)
    values.insert(values.end(), 64, 1 << row);
  model.addParameter("w", {6, 64}, "mxfp8", 0, values);
  EXPECT_THAT(decodeAll(2), ElementsAre(values));
  std::vector<Shard> shards = getShards(2);
  EXPECT_THAT(shards[0].scales, ElementsAre(119, 119, 120, 120, 121, 121));
  EXPECT_THAT(shards[1].scales, ElementsAre(122, 122, 123, 123, 124, 124));
}

// No code is near the top of its range, so encoding again would change them
// all.
TEST_F(Loading, TakesAScaledCheckpointByteForByte) {
  Shape shape = {300, 160};
  Bytes codes(*countElements(shape));
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] = i % 61;
  for (const auto &[format, grid] : {std::pair("fp8_e4m3:tensor", Shape{}),
                                     {"fp8_e4m3:channel", {300, 1}},
                                     {"fp8_e4m3:block", {3, 2}},
                                     {"mxfp8", {300, 5}}}) {
    model = {};
    model.addParameter("fc.weight", shape, format);
    model.outputParameters();
    bool isMx = format == std::string_view("mxfp8");
    Bytes scales(*countElements(grid));
    for (size_t i = 0; i < scales.size(); ++i)
      scales[i] = 100 + i % 47;
    if (!isMx)
      scales = getBytes(std::vector<float>(scales.begin(), scales.end()));
    writeSafetensors(
        std::vector<TensorView>{
            {"fc.weight", {DType::E4M3}, shape, codes.data()},
            {"fc.weight_scale",
             isMx ? ElementType{DType::I8, true} : ElementType{DType::F32},
             grid, scales.data()}},
        at("w"));
    for (int64_t ranks : {1, 2, 7}) {
      Shard whole;
      for (const Shard &shard : getShards(ranks)) {
        std::ranges::copy(shard.codes, std::back_inserter(whole.codes));
        if (grid.empty())
          whole.scales.clear();
        std::ranges::copy(shard.scales, std::back_inserter(whole.scales));
      }
      EXPECT_TRUE(whole.codes == codes) << format << " on " << ranks;
      EXPECT_TRUE(whole.scales == scales) << format << " on " << ranks;
    }
  }
}

TEST_F(Loading, ValuesDoNotDependOnTheNumberOfRanks) {
  model.addParameter("rows", {301, 257}, "fp8_e5m2:channel", 0);
  model.addParameter("columns", {301, 259}, "fp8_e4m3fnuz:channel", 1);
  model.addParameter("kernel", {3, 2, 5}, "fp8_e4m3:channel", 1);
  model.addParameter("one row", {1, 5}, "fp8_e4m3:channel", 0);
  model.addParameter("no rows", {0, 5}, "fp8_e4m3:tensor");
  model.addParameter("no columns", {5, 0}, "fp8_e4m3:channel");
  model.addParameter("squares", {301, 263}, "fp8_e4m3:block", 0);
  model.addParameter("mx rows", {301, 70}, "mxfp8", 0);
  model.addParameter("mx columns", {301, 71}, "mxfp8:floor", 1);
  model.addParameter("empty mx", {0, 70}, "mxfp8", 0);
  Parameter &blocks = model.schedule.parameters[model.addParameter(
      "blocks", {10, 9}, "fp8_e4m3:channel")];
  blocks.storage.group = {3, 2};
  blocks.gather.group = {4, 4};
  std::vector<std::vector<float>> expected = decodeAll(1);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_THAT(expected[i],
                testing::Pointwise(
                    testing::FloatNear(0.1),
                    model.weights[model.schedule.parameters[i].names[0]]));
  for (int64_t ranks : {2, 3, 7})
    EXPECT_EQ(decodeAll(ranks), expected) << ranks;
}

TEST_F(Loading, ReportsClippingOnceOrFails) {
  model.addParameter("w", {5}, "fp8_e4m3", 0, {448, 464, 465, -1000, NAN});
  EXPECT_THAT(decodeAll()[0],
              ElementsAre(448, 448, 448, -448, testing::IsNan()));
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("'w' as fp8_e4m3 clipped 2 values of 5")));
  model.schedule.parameters[0].failOnOverflow = true;
  EXPECT_ERROR(decodeAll(), "clipped 2 values of 5, which `overflow: error`");
}

TEST_F(Loading, WarnsWhenManyValuesBecomeZero) {
  std::vector<float> small = makeRandom(200000);
  for (float &value : small)
    value /= 100;
  model.addParameter("small", {200000}, "fp8_e4m3", 0, small);
  model.addParameter("scaled", {200000}, "fp8_e4m3:tensor", 0, small);
  model.addParameter("usual", {1000}, "fp8_e4m3");
  decodeAll();
  EXPECT_THAT(warnings,
              ElementsAre(AllOf(
                  testing::ContainsRegex("'small' as fp8_e4m3 turned 3[78]%"),
                  HasSubstr("such as fp8_e4m3:channel"))));
}

TEST_F(Loading, AnyFloatFeedsAnyFormat) {
  double f64[] = {1.125, -2};
  uint16_t bf16[] = {0x3F90, 0xC000}, f16[] = {0x3C80, 0xC000};
  uint8_t e4m3[] = {0x39, 0xC0};
  for (const char *format : {"fp32", "bf16", "fp16", "fp8_e4m3"}) {
    model = {};
    model.addParameter("w", {2}, format);
    for (auto [type, data] : {std::pair<DType, void *>(DType::F64, f64),
                              {DType::BF16, bf16},
                              {DType::F16, f16},
                              {DType::E4M3, e4m3}}) {
      save({"w", {type}, {2}, data});
      EXPECT_THAT(decodeFile()[0], ElementsAre(1.125, -2)) << format;
    }
  }
  save({"w", {DType::I8}, {2}, e4m3});
  EXPECT_ERROR(decodeFile(), "is int8, but the model expects floating-point");
}

TEST_F(Loading, ResidentsAreWidenedButNeverNarrowed) {
  SizeId two = model.addConstant(2);
  BufferId buffer = model.addBuffer(two, DType::I32);
  model.schedule.residents = {{{"table"}, {2}, buffer}};
  model.schedule.outputs = {{"table", {two}, buffer}};
  int16_t table[8] = {-3, 4};
  save({"table", {DType::I16}, {2}, table});
  Session session(model, {});
  session.loadWeights(at("w"));
  session.setInputs(std::vector<std::vector<TensorView>>(1));
  session.run();
  EXPECT_THAT(getValues<int32_t>(session.getOutputs(0)[0]), ElementsAre(-3, 4));

  save({"table", {DType::I64}, {2}, table});
  EXPECT_ERROR(Session(model, {}).loadWeights(at("w")),
               "is int64, but the model expects int32");
  EXPECT_ERROR(Session(model, {}).loadWeights(""), "pass --weights");
}

} // namespace
} // namespace diecast::test
