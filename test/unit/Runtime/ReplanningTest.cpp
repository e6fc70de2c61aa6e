// Tests what the CPU carries over from one call to the next.

#include "Runtime/Builder.h"

namespace diecast::test {
namespace {

constexpr int64_t width = 32;

/// Each layer writes x W + bias to the end of its cache, and then attends to
/// that. All its operands are [positions, width].
class Replanning : public FolderTest {
protected:
  void build(int64_t layers) {
    model = {};
    Schedule &schedule = model.schedule;
    SizeId one = model.addConstant(1), depth = model.addConstant(width);
    auto getRows = [&](BufferId id) {
      return model.addSize({Size::Op::Div, 0, 0, {model.getLength(id), depth}});
    };
    auto subtract = [&](SizeId a, SizeId b) {
      return model.addSize({Size::Op::Sub, 0, 0, {a, b}});
    };
    ParameterId weight = model.addParameter("w", {width, width}, "fp32");
    ParameterId bias = model.addParameter("b", {width}, "fp32");
    BufferId x = model.addInput("x", DType::F32);
    SizeId queries = getRows(x), count = model.getLength(x);
    for (int64_t layer = 0; layer < layers; ++layer) {
      std::string name = std::to_string(layer);
      BufferId state = model.addInput(name, DType::F32);
      SizeId length = model.getLength(state), keys = getRows(state);
      BufferId part = model.addBuffer(count), cache = model.addBuffer(length);
      BufferId result = model.addBuffer(count), decoded = model.addDecode(bias);
      schedule.steps.insert(schedule.steps.end(),
                            {FusedGemm{.parameter = weight,
                                       .m = queries,
                                       .n = width,
                                       .k = width,
                                       .input = x,
                                       .bias = decoded,
                                       .result = part},
                             Update{one, length, subtract(length, count), count,
                                    state, part, cache},
                             Attention{.batch = one,
                                       .heads = one,
                                       .keyHeads = one,
                                       .queries = queries,
                                       .keys = keys,
                                       .depth = depth,
                                       .valueDepth = depth,
                                       .query = {x, "qd"},
                                       .key = {cache, "kd"},
                                       .value = {cache, "ke"},
                                       .mask = std::nullopt,
                                       .result = {result, "qe"},
                                       .scale = std::bit_cast<uint32_t>(1.0F),
                                       .causal = true,
                                       .shift = subtract(keys, queries)}});
      schedule.outputs.push_back({name, {length}, cache});
      x = result;
    }
    schedule.outputs.push_back({"y", {count}, x});
    model.saveWeights(at("w"));
  }

  /// Room for a cache of each layer, which need not be aligned to a line.
  using Caches = std::vector<std::vector<float>>;
  Caches makeCaches() const {
    return {model.schedule.inputs.size() - 1, makeRandom(3000 * width)};
  }

  /// Unless it works `inPlace`, it copies the new caches over the old ones.
  std::vector<float> call(Session &session, Caches &caches, int64_t rows,
                          int64_t length, bool inPlace = true) {
    std::vector<float> x = makeRandom(rows * width);
    std::vector<std::vector<TensorView>> views{
        {{"x", {}, {std::ssize(x)}, x.data()}}};
    std::vector<void *> destinations;
    for (std::vector<float> &cache : caches) {
      views[0].push_back({std::to_string(destinations.size()),
                          {},
                          {length * width},
                          cache.data()});
      destinations.push_back(inPlace ? cache.data() : nullptr);
    }
    destinations.push_back(nullptr);
    session.setInputs(views);
    session.setOutputs(0, destinations);
    size_t before = allocatedBytes;
    session.run();
    EXPECT_EQ(allocatedBytes, before);
    std::vector<TensorView> outputs = session.getOutputs(0);
    for (size_t i = 0; i < caches.size() && !inPlace; ++i)
      std::ranges::copy(getValues(outputs[i]), caches[i].begin());
    return getValues(outputs.back());
  }

  /// Compares with a session that has no past, and copies its caches.
  void expectFresh(Session &session, Caches &caches, int64_t rows,
                   int64_t length) {
    Session fresh(model, {.threads = 1});
    fresh.loadWeights(at("w"));
    Caches expected = caches;
    EXPECT_EQ(call(session, caches, rows, length),
              call(fresh, expected, rows, length, /*inPlace=*/false))
        << rows << " rows of " << length;
    EXPECT_TRUE(caches == expected) << rows << " rows of " << length;
  }

  Builder model;
};

TEST_F(Replanning, EarlierShapesLeaveNoTrace) {
  build(2);
  Session session(model, {.threads = 2});
  session.loadWeights(at("w"));
  Caches caches = makeCaches();
  for (auto [rows, length] : {std::pair(3, 3),
                              {1, 4},
                              {1, 5},
                              {1, 5},
                              {2, 5},
                              {0, 5},
                              {1, 3000},
                              {200, 205},
                              {1, 206},
                              {3, 3}})
    expectFresh(session, caches, rows, length);
}

TEST_F(Replanning, DecodingKeepsItsMemory) {
  build(2);
  Session session(model, {.threads = 1});
  session.loadWeights(at("w"));
  Caches caches = makeCaches();
  call(session, caches, 1, 1);
  const void *first = session.getOutputs(0).back().data;
  for (int64_t length = 2; length < 500; ++length) {
    call(session, caches, 1, length);
    ASSERT_EQ(session.getOutputs(0).back().data, first) << length;
  }
}

TEST_F(Replanning, RefusedShapesLeaveNoTrace) {
  build(2);
  Session session(model, {.threads = 1});
  session.loadWeights(at("w"));
  Caches caches = makeCaches();
  expectFresh(session, caches, 1, 4);
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_ERROR(call(session, caches, 9, 4), "negative");
  expectFresh(session, caches, 1, 4);
  expectFresh(session, caches, 9, 13);
}

TEST_F(Replanning, NewWeightsReplaceTheDecodedOnes) {
  build(1);
  Session session(model, {.threads = 1});
  Caches caches = makeCaches();
  for (float bias : {1.0F, 2.0F}) {
    model.weights["b"].assign(width, bias);
    model.saveWeights(at("w"));
    session.loadWeights(at("w"));
    expectFresh(session, caches, 1, 4);
    expectFresh(session, caches, 1, 5);
  }
}

} // namespace
} // namespace diecast::test
