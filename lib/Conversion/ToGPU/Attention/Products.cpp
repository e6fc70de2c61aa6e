// A warp's share of attention's two products, for one tile of keys.

#include "ToGPU/Attention/Products.h"

#include "ToGPU/Emit/Widen.h"

using namespace mlir;

namespace diecast::emit::attention {

namespace {

class Products {
public:
  explicit Products(const QueryBlock &block)
      : block(block), e(block.e), tiling(block.tiling), lane(block.lane),
        compute(block.attention.compute) {}

protected:
  const QueryBlock &block;
  Kernel &e;
  const Tiling &tiling;
  Int lane;
  DType compute;
};

/// The sums of one `mma.sync` have the layout of half of the next one's first
/// operand, so the weights go from one product to the other in registers.
class TensorCoreProducts : Products {
public:
  using Products::Products;

  void addScores(Value keys, RowValues &scores) const {
    for (int64_t depth = 0; depth < tiling.keys.columns; depth += 16) {
      SmallVector<Values> queries;
      for (int64_t row = 0; row < tiling.tile.warpRows; row += 16)
        queries.push_back(loadQueries(row, depth));
      for (int64_t key = 0; key < tiling.tile.warpKeys; key += 16)
        accumulate(queries, loadKeys(keys, key, depth), scores, key);
    }
  }

  void addValues(const RowValues &weights, Value values,
                 RowValues &sums) const {
    for (int64_t key = 0; key < tiling.tile.warpKeys; key += 16) {
      SmallVector<Values> rounded;
      for (size_t row = 0; row < weights.size(); row += 2)
        rounded.push_back(roundWeights(weights[row], weights[row + 1], key));
      for (int64_t column = 0; column < tiling.values.columns; column += 16)
        accumulate(rounded, loadValues(values, key, column), sums, column);
    }
  }

private:
  /// Adds to 16 columns from `column`. Each of `left` serves two of the lane's
  /// rows, and each half of `right` 8 columns.
  void accumulate(ArrayRef<Values> left, ArrayRef<Value> right, RowValues &sums,
                  int64_t column) const {
    for (auto [index, words] : llvm::enumerate(left))
      for (int64_t half : {0, 1}) {
        Value *upper = &sums[2 * index][column / 4 + 2 * half];
        Value *lower = &sums[2 * index + 1][column / 4 + 2 * half];
        Value own[] = {upper[0], upper[1], lower[0], lower[1]};
        e.target.multiply(e, *block.attention.instruction, words,
                          right.slice(2 * half, 2), own);
        std::copy_n(own, 2, upper);
        std::copy_n(own + 2, 2, lower);
      }
  }

  Values loadQueries(int64_t row, int64_t depth) const {
    const PaddedTile &layout = tiling.queries;
    Value corner = layout.locate(e, block.shared, block.warpRow + lane % 16,
                                 lane / 16 * 8);
    return e.target.loadFragments(e, layout.move(e, corner, row, depth), 4,
                                  /*transpose=*/false);
  }

  Values roundWeights(ArrayRef<Value> upper, ArrayRef<Value> lower,
                      int64_t key) const {
    Values words;
    for (int64_t first : {key / 4, key / 4 + 2})
      for (ArrayRef<Value> row : {upper, lower})
        words.push_back(roundPair(e, row.slice(first, 2), compute));
    return words;
  }

  Values loadKeys(Value tile, int64_t key, int64_t depth) const {
    const PaddedTile &layout = tiling.keys;
    if (layout.type == compute) {
      Value corner = layout.locate(
          e, tile, block.warpKey + lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8);
      return e.target.loadFragments(e, layout.move(e, corner, key, depth), 4,
                                    /*transpose=*/false);
    }
    Value corner =
        layout.locate(e, tile, block.warpKey + lane / 4, block.inQuad * 2);
    Values words;
    for (int64_t row : {key, key + 8})
      for (int64_t column : {depth, depth + 8})
        words.push_back(roundPair(
            e, e.load(e.getF32Type(), 2, layout.move(e, corner, row, column)),
            compute));
    return words;
  }

  Values loadValues(Value tile, int64_t key, int64_t first) const {
    const PaddedTile &layout = tiling.values;
    if (layout.type == compute) {
      Value corner =
          layout.locate(e, tile, block.warpKey + lane % 16, lane / 16 * 8);
      return e.target.loadFragments(e, layout.move(e, corner, key, first), 4,
                                    /*transpose=*/true);
    }
    Value corner = layout.locate(e, tile, block.getFirstLaneKey(), lane / 4);
    Values words;
    for (int64_t column : {first, first + 8})
      for (int64_t row : {key, key + 8}) {
        auto load = [&](int64_t odd) {
          return e.load(e.getF32Type(),
                        layout.move(e, corner, row + odd, column));
        };
        words.push_back(roundPair(e, Values{load(0), load(1)}, compute));
      }
    return words;
  }
};

/// The same layouts, with a multiply-add for each term.
class Fp32Products : Products {
public:
  using Products::Products;

  void addScores(Value keys, RowValues &scores) const {
    auto addFourTerms = [&](Int depth) {
      RowValues queries;
      for (int64_t row : llvm::seq(block.countLaneRows()))
        queries.push_back(loadFour(
            DType::F32, tiling.queries.locate(e, block.shared,
                                              block.getLaneRow(row), depth)));
      Value corner =
          tiling.keys.locate(e, keys, block.getFirstLaneKey(), depth);
      for (int64_t index : llvm::seq(block.countLaneKeys())) {
        Values key =
            loadFour(tiling.keys.type,
                     tiling.keys.move(e, corner, block.getKeyOffset(index), 0));
        for (auto [query, ofRow] : llvm::zip(queries, scores))
          for (auto [q, k] : llvm::zip(query, key))
            ofRow[index] = LLVM::FMAOp::create(e, q, k, ofRow[index]);
      }
    };
    loop(llvm::alignTo(block.attention.depth, 4), 4, scores, addFourTerms);
  }

  /// Each of a row's four lanes in turn lends its weights to the others.
  void addValues(const RowValues &weights, Value values,
                 RowValues &sums) const {
    const PaddedTile &layout = tiling.values;
    auto addKeysOf = [&](Int lender) {
      Value corner = layout.locate(e, values, block.warpKey + lender * 2,
                                   block.inQuad * 4);
      for (int64_t index : llvm::seq(block.countLaneKeys())) {
        Values lent;
        for (const Values &ofRow : weights)
          lent.push_back(
              e.target.shuffle(e, ofRow[index], lane - block.inQuad + lender));
        for (int64_t column = 0; column < layout.columns; column += 16) {
          Values value = loadFour(
              layout.type,
              layout.move(e, corner, block.getKeyOffset(index), column));
          for (auto [weight, ofRow] : llvm::zip(lent, sums))
            for (auto [v, sum] : llvm::zip(
                     value, MutableArrayRef(ofRow).drop_front(column / 4)))
              sum = LLVM::FMAOp::create(e, weight, v, sum);
        }
      }
    };
    loop(4, 1, sums, addKeysOf);
  }

private:
  Values loadFour(DType type, Value address) const {
    if (type == DType::F32)
      return e.load(e.getF32Type(), 4, address);
    Values floats;
    for (Value word : e.load(e.getI32Type(), 2, address))
      floats.append(widenPair(e, e.wrap(word), type));
    return floats;
  }

  /// A loop from 0 that carries `sums`, which `body` updates.
  void loop(int64_t end, int64_t stride, RowValues &sums,
            function_ref<void(Int)> body) const {
    auto carry = [&](Int index, const Values &carried) {
      sums = splitRows(carried, sums.size());
      body(index);
      return joinRows(sums);
    };
    Values result = e.loop(e.i32(0), e.i32(end), stride, joinRows(sums), carry);
    sums = splitRows(result, sums.size());
  }
};

} // namespace

RowValues multiplyByKeys(const QueryBlock &block, Value keys) {
  RowValues scores(block.countLaneRows(),
                   Values(block.countLaneKeys(), block.e.f32(0)));
  if (block.attention.usesTensorCores())
    TensorCoreProducts(block).addScores(keys, scores);
  else
    Fp32Products(block).addScores(keys, scores);
  return scores;
}

void addWeightedValues(const QueryBlock &block, const RowValues &weights,
                       Value values, Partials &rows) {
  RowValues sums;
  for (const Partial &row : rows)
    sums.push_back(row.sums);
  if (block.attention.usesTensorCores())
    TensorCoreProducts(block).addValues(weights, values, sums);
  else
    Fp32Products(block).addValues(weights, values, sums);
  for (auto [row, ofRow] : llvm::zip(rows, sums))
    row.sums = ofRow;
}

} // namespace diecast::emit::attention
