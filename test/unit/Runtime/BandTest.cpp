// Tests attention's shift and window on the CPU, against sums in fp64.

#include "Runtime/Builder.h"

#include <cmath>

namespace diecast::test {
namespace {

constexpr int64_t heads = 3, depth = 5;

struct Band {
  int64_t shift = 0;
  std::optional<int64_t> window;

  bool sees(__int128 query, __int128 key) const {
    return key <= query + shift && (!window || key > query + shift - *window);
  }
};

/// All heads share one of keys, which are also the values.
struct Problem {
  int64_t queries, keys;
  /// F32 for a mask that is added.
  std::optional<DType> mask;
  bool safe;

  std::vector<float> query = makeRandom(queries * heads * depth);
  std::vector<float> key = makeRandom(keys * depth);
  /// A boolean mask hides the keys where this is not positive.
  std::vector<float> biases = makeRandom(queries * keys);

  std::vector<float> run(const Band &band) const {
    Builder model;
    SizeId depthId = model.addConstant(depth);
    Attention step{.batch = model.addConstant(1),
                   .heads = model.addConstant(heads),
                   .keyHeads = model.addConstant(1),
                   .queries = model.addConstant(queries),
                   .keys = model.addConstant(keys),
                   .depth = depthId,
                   .valueDepth = depthId,
                   .query = {model.addInput("query", DType::F32), "qhd"},
                   .key = {model.addInput("key", DType::F32), "kd"},
                   .value = {model.addInput("value", DType::F32), "ke"},
                   .mask = std::nullopt,
                   .result = {model.addBuffer(model.getLength(0)), "qhe"},
                   .scale = std::bit_cast<uint32_t>(8.0F),
                   .causal = true,
                   .safe = safe,
                   .shift = model.addConstant(band.shift)};
    if (band.window)
      step.window = model.addConstant(*band.window);
    std::vector<TensorView> views{
        {"query", {}, {std::ssize(query)}, query.data()},
        {"key", {}, {std::ssize(key)}, key.data()},
        {"value", {}, {std::ssize(key)}, key.data()}};
    std::vector<uint8_t> seen(biases.size());
    std::ranges::transform(biases, seen.begin(), [](float x) { return x > 0; });
    if (mask) {
      step.mask = {model.addInput("mask", *mask), "qk"};
      views.push_back({"mask", {*mask}, {queries * keys}, biases.data()});
      if (mask == DType::Bool)
        views.back().data = seen.data();
    }
    model.schedule.steps = {step};
    model.schedule.outputs = {{"y", {model.getLength(0)}, step.result.buffer}};
    Session session(model, {.threads = 2});
    session.setInputs(std::vector(1, views));
    session.run();
    return getValues(session.getOutputs(0)[0]);
  }

  std::vector<float> expect(const Band &band) const {
    std::vector<float> result;
    for (int64_t row = 0; row < queries * heads; ++row) {
      double total = 0, sums[depth] = {};
      for (int64_t j = 0; j < keys; ++j) {
        double bias = biases[row / heads * keys + j];
        if (!band.sees(row / heads, j) || (mask == DType::Bool && bias <= 0))
          continue;
        double score = mask == DType::F32 ? bias : 0;
        for (int64_t d = 0; d < depth; ++d)
          score += 8.0 * query[row * depth + d] * key[j * depth + d];
        total += std::exp(score);
        for (int64_t d = 0; d < depth; ++d)
          sums[d] += std::exp(score) * key[j * depth + d];
      }
      for (double sum : sums)
        result.push_back(safe && total == 0 ? 0 : float(sum / total));
    }
    return result;
  }
};

TEST(Band, HidesTheKeysOutsideAnyBounds) {
  std::vector<Band> bands;
  for (int64_t shift :
       Shape{INT64_MIN, -70, -69, -33, -1, 0, 20, 89, INT64_MAX}) {
    bands.push_back({shift, std::nullopt});
    for (int64_t window : Shape{INT64_MIN, -3, 0, 1, 17, INT64_MAX})
      bands.push_back({shift, window});
  }
  for (const Problem &problem :
       {Problem{70, 90, std::nullopt, true},
        Problem{70, 25, DType::Bool, false}, Problem{1, 90, DType::Bool, true},
        Problem{34, 50, DType::F32, false}})
    for (const Band &band : bands)
      ASSERT_THAT(problem.run(band),
                  testing::Pointwise(testing::NanSensitiveFloatNear(1e-6),
                                     problem.expect(band)))
          << problem.queries << " by " << problem.keys << ", shift "
          << band.shift << ", window " << testing::PrintToString(band.window);
}

} // namespace
} // namespace diecast::test
