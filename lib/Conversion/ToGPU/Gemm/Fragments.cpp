// Reads a warp's operands from a stage of the pipeline.

#include "ToGPU/Gemm/Fragments.h"

#include "ToGPU/Emit/Widen.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace diecast::emit {

Fragments::Fragments(const GemmBlock &block, const ThreadGroup &threads)
    : block(block), e(block.e), gemm(block.gemm), tiling(block.tiling),
      element(gemm.getWeightType()), lane(threads.getLane(e)), group(lane / 4),
      inGroup(lane % 4), part(e.i32(0)), warp(threads.getWarp(e)) {
  if (tiling.parts == 1)
    return;
  int64_t warpsPerPart = tiling.tile.warps / tiling.parts;
  part = warp / warpsPerPart;
  warp = warp % warpsPerPart;
}

Fragments::Stage Fragments::getStage(Value input, Value weights,
                                     Values scales) const {
  return {input, e.advance(weights, part * tiling.weight.getSize()),
          std::move(scales)};
}

int64_t Fragments::countSums() const {
  return tiling.countFragments() * tiling.tile.rows / 2;
}

int64_t Fragments::findSum(int64_t fragment, int64_t row, int half,
                           int odd) const {
  return (fragment * tiling.tile.rows + row) / 2 + 2 * half + odd;
}

Int Fragments::getFirstFeature(int64_t fragment) const {
  return (warp * tiling.countFragments() + fragment) * 16;
}

bool Fragments::areHalvesAdjacent() const {
  return isFp8(element) && gemm.axis == 0;
}

// Which feature a row of the MMA stands for is free, so it follows the loads.
Int Fragments::getFeature(int64_t fragment, int half) const {
  Int first = getFirstFeature(fragment);
  // A transposing ldmatrix moves pairs of bytes.
  if (areHalvesAdjacent())
    return first + group * 2 + half;
  // Half a warp reads 32 bytes from each of 4 rows. In adjacent rows, the
  // swizzle would put those in the same banks.
  if (element == DType::F32 && gemm.axis == 1 && gemm.compute != DType::F32)
    return first + group % 4 * 2 + group / 4 + 8 * half;
  return first + group + 8 * half;
}

Value Fragments::locateWeight(Value tile, Int feature, Int depth) const {
  if (gemm.axis == 1)
    return tiling.weight.locate(e, tile, feature, countBytes(element, depth));
  return tiling.weight.locate(e, tile, depth, countBytes(element, feature));
}

/// Beyond the weight, any scale serves: its codes are zero or go unused.
Values Fragments::loadScales(Int kTile) const {
  Values scales;
  if (!gemm.scalesVary() || gemm.k == 0)
    return scales;
  Weight weight = block.getWeight(part);
  for (int64_t depth = 0; depth < tiling.depth; depth += tiling.scaleDepth) {
    Int position = kTile * tiling.depth + depth;
    // Each lane loads the scale of one of the next 32 positions, and shuffles
    // later bring it the 8 that it multiplies by. That takes one register.
    if (gemm.hasScalePerPosition()) {
      scales.push_back(weight.loadScale(block.firstFeature,
                                        (position + lane).min(block.k - 1)));
      continue;
    }
    for (int64_t i : llvm::seq(2 * tiling.countFragments()))
      scales.push_back(weight.loadScale(
          (block.firstFeature + getFeature(i / 2, i % 2)).min(block.n - 1),
          position.min(block.k - 1)));
  }
  return scales;
}

Value Fragments::getScale(const Stage &stage, int64_t fragment, int half,
                          int64_t depth) const {
  if (stage.scales.empty() || gemm.hasScalePerPosition())
    return {};
  int64_t first = depth / tiling.scaleDepth * tiling.countFragments();
  return widenScale(e, stage.scales[2 * (first + fragment) + half],
                    gemm.getEncoding().format);
}

Values Fragments::getPositionScales(const Stage &stage, int64_t depth,
                                    Int first,
                                    ArrayRef<int64_t> offsets) const {
  Values scales;
  if (stage.scales.empty() || !gemm.hasScalePerPosition())
    return scales;
  Value own = widenScale(e, stage.scales[depth / e.getWarpSize()],
                         gemm.getEncoding().format);
  for (int64_t offset : offsets)
    scales.push_back(
        e.target.shuffle(e, own, (first + offset) % e.getWarpSize()));
  return scales;
}

Values Fragments::accumulate(
    function_ref<Values(Int, Values, Values)> multiply) const {
  Values carried(countSums(), e.f32(0));
  carried.append(loadScales(block.firstKTile));
  auto addKTile = [&](Int kTile, Values sums) {
    Values scales(ArrayRef(sums).drop_front(countSums()));
    sums.truncate(countSums());
    Values next = loadScales((kTile + 1).min(block.endKTile - 1));
    sums = multiply(kTile, sums, scales);
    sums.append(next);
    return sums;
  };
  carried = e.loop(block.firstKTile, block.endKTile, 1, carried, addKTile);
  carried.truncate(countSums());
  return carried;
}

Values Fragments::loadFp8(const Stage &stage, int64_t fragment, int64_t depth,
                          ArrayRef<Value> positionScales) const {
  Value tile = stage.weight;
  // A's registers alternate between the halves, and the last two have the
  // later pair of positions.
  auto widen = [&](size_t index, Value word, int first, int second) -> Value {
    bool isScaled = !stage.scales.empty();
    Int pair = widenFp8Pair(e, e.wrap(word), first, second, element,
                            isScaled ? DType::F16 : gemm.compute);
    if (!isScaled)
      return pair;
    Values scales = positionScales.empty()
                        ? Values(2, getScale(stage, fragment, index % 2, depth))
                        : Values(positionScales.slice(index / 2 * 2, 2));
    Values values = widenPair(e, pair, DType::F16);
    for (auto [value, scale] : llvm::zip(values, scales))
      value = arith::MulFOp::create(e, value, scale);
    return roundPair(e, values, gemm.compute);
  };
  if (gemm.axis == 0) {
    // A word has two features at one position, then both at the next.
    Values words = e.target.loadFragments(
        e,
        tiling.weight.locate(e, tile, lane % 16, getFirstFeature(fragment),
                             depth),
        2, /*transpose=*/true);
    return {widen(0, words[0], 0, 2), widen(1, words[0], 1, 3),
            widen(2, words[1], 0, 2), widen(3, words[1], 1, 3)};
  }
  // A lane needs bytes 2t, 2t + 1, 2t + 8 and 2t + 9 of a row. ldmatrix would
  // give it four in a run, and wgmma cannot permute the input to match.
  Int selector = inGroup % 2 * 0x2222 + 0x5410;
  Values words;
  for (int half : {0, 1}) {
    auto load = [&](int64_t skip) {
      return e.wrap(e.load(
          e.getI32Type(), tiling.weight.locate(e, tile, getFeature(0, 0),
                                               inGroup / 2 * 4 + (depth + skip),
                                               16 * fragment + 8 * half)));
    };
    Int low = load(0);
    words.push_back(e.target.permuteBytes(e, low, load(8), selector));
  }
  return {widen(0, words[0], 0, 1), widen(1, words[1], 0, 1),
          widen(2, words[0], 2, 3), widen(3, words[1], 2, 3)};
}

Values Fragments::loadHalves(Value tile, int64_t fragment,
                             int64_t depth) const {
  // Each 8 lanes give the rows of one of A's four matrices.
  Int feature = getFirstFeature(fragment) + lane / 8 % 2 * 8;
  Int position = lane / 16 * 8 + depth;
  Value address = gemm.axis == 1
                      ? locateWeight(tile, feature + lane % 8, position)
                      : locateWeight(tile, feature, position + lane % 8);
  Values words =
      e.target.loadFragments(e, address, 4, /*transpose=*/gemm.axis == 0);
  if (element != gemm.compute)
    for (Value &word : words)
      word = roundPair(e, widenPair(e, e.wrap(word), element), gemm.compute);
  return words;
}

Values Fragments::loadFloats(Value tile, int64_t fragment,
                             int64_t depth) const {
  Values words;
  for (int64_t skip : {0, 8})
    for (int half : {0, 1}) {
      auto locate = [&](int64_t odd) {
        return locateWeight(tile, getFeature(fragment, half),
                            inGroup * 2 + (depth + skip + odd));
      };
      Values pair = e.load(e.getF32Type(), 1 + gemm.axis, locate(0));
      if (gemm.axis == 0)
        pair.push_back(e.load(e.getF32Type(), locate(1)));
      words.push_back(roundPair(e, pair, gemm.compute));
    }
  return words;
}

SmallVector<Values> Fragments::loadWeights(const Stage &stage,
                                           int64_t depth) const {
  Values scales =
      getPositionScales(stage, depth, inGroup * 2 + depth, {0, 1, 8, 9});
  SmallVector<Values> weights;
  for (int64_t fragment : llvm::seq(tiling.countFragments()))
    if (isFp8(element))
      weights.push_back(loadFp8(stage, fragment, depth, scales));
    else if (element == DType::F32)
      weights.push_back(loadFloats(stage.weight, fragment, depth));
    else if (element == DType::BF16 || element == DType::F16)
      weights.push_back(loadHalves(stage.weight, fragment, depth));
    else
      refuseDType(element, "load fragments of");
  return weights;
}

Values Fragments::loadInput(Value tile, int64_t row, int64_t depth) const {
  return e.target.loadFragments(
      e,
      tiling.input.locate(e, tile, lane / 16 * 8 + lane % 8,
                          (lane / 8 % 2 * 8 + depth) * 2, row),
      4, /*transpose=*/false);
}

Values Fragments::loadWeightFloats(Value tile, int64_t fragment, int half,
                                   Int depth) const {
  // First the four codes, as they would lie in a row of the weight.
  Int feature = getFeature(fragment, half);
  int64_t bits = getBitWidth(element);
  Values words(llvm::divideCeil(4 * bits, 32), e.i32(0));
  if (gemm.axis == 1)
    words = e.load(e.getI32Type(), words.size(),
                   locateWeight(tile, feature, depth));
  else
    for (int64_t i : llvm::seq(4)) {
      Int code = e.wrap(e.load(e.getIntegerType(bits),
                               locateWeight(tile, feature, depth + i)));
      Value &word = words[i * bits / 32];
      word = e.wrap(word) | code.toI32() << (i * bits % 32);
    }

  Values floats;
  for (Value word : words) {
    if (element == DType::F32)
      floats.push_back(e.bitcast(word, e.getF32Type()));
    else if (isFp8(element))
      for (int first : {0, 2})
        floats.append(widenPair(e,
                                widenFp8Pair(e, e.wrap(word), first, first + 1,
                                             element, DType::F16),
                                DType::F16));
    else
      floats.append(widenPair(e, e.wrap(word), element));
  }
  return floats;
}

Values Fragments::loadInputFloats(Value tile, int64_t row, int odd,
                                  Int depth) const {
  return e.load(
      e.getF32Type(), 4,
      tiling.input.locate(e, tile, getFirstRow() + odd, depth * 4, row));
}

} // namespace diecast::emit
