// The softmax of a row whose keys come a few at a time.

#include "ToGPU/Attention/Softmax.h"

#include "ToGPU/Emit/Collectives.h"
#include "diecast/Dialect/IR/Dialect.h"

#include <numbers>

using namespace mlir;

namespace diecast::emit::attention {

using Limits = std::numeric_limits<float>;

Values flatten(ArrayRef<Partial> rows) {
  Values values;
  for (const Partial &row : rows) {
    values.append({row.peak, row.total});
    values.append(row.sums);
  }
  return values;
}

Partials unflatten(ArrayRef<Value> values, size_t rows) {
  Partials result;
  for (ArrayRef<Value> row : splitRows(values, rows))
    result.push_back({row[0], row[1], Values(row.drop_front(2))});
  return result;
}

/// A scale can wait if it keeps the order of scores, and nothing is added to
/// them. The bounds keep it, and the scores' differences, far from overflow.
OnlineSoftmax::OnlineSoftmax(const QueryBlock &block)
    : block(block), e(block.e), attention(block.attention),
      scalesLater(attention.scale >= 0x1p-32F && attention.scale <= 0x1p32F &&
                  (!attention.mask || attention.mask->type == DType::Bool)) {}

/// The peak is finite, so that a hidden key's power is 0 and never NaN.
Partial OnlineSoftmax::start(int64_t sums) const {
  Value zero = e.f32(0);
  return {e.f32(Limits::lowest()), zero, Values(sums, zero)};
}

Value OnlineSoftmax::roundAsScore(Value value) const {
  return e.round(e.round(value, getFloatType(e.getContext(), attention.scores)),
                 e.getF32Type());
}

void OnlineSoftmax::prepare(RowValues &scores) const {
  for (Values &ofRow : scores)
    for (Value &score : ofRow) {
      score = roundAsScore(score);
      if (!scalesLater)
        score = LLVM::FMulOp::create(e, score, e.f32(attention.scale));
    }
}

/// Subtracting first costs one instruction more than a multiply-add would. In
/// return the peak's power is exactly 1, and scores near the lowest float, as
/// many models' masks make them, do not overflow.
Value OnlineSoftmax::getPower(Value score, Value peak) const {
  double factor = std::numbers::log2e * (scalesLater ? attention.scale : 1);
  Value exponent = LLVM::FMulOp::create(
      e, Value(LLVM::FSubOp::create(e, score, peak)), e.f32(factor));
  return e.target.approximateExp2(e, exponent);
}

void OnlineSoftmax::advance(Partial &row, Values &scores) const {
  // This passes over NaN, which reaches the result through its own power.
  auto greater = [&](Value a, Value b) -> Value {
    return LLVM::MaxNumOp::create(e, a, b);
  };
  Value peak = row.peak;
  for (Value score : scores)
    peak = greater(peak, score);
  peak = reduceLanes(e, peak, 4, greater);

  // After the first few tiles, a peak seldom rises. The branch also makes the
  // assembler scale the sums in place, where it would else spill registers.
  Value rises =
      LLVM::FCmpOp::create(e, LLVM::FCmpPredicate::ogt, peak, row.peak);
  Value decay = getPower(std::exchange(row.peak, peak), peak);
  if (!row.sums.empty())
    row.sums = e.updateWhen(e.wrap(rises), row.sums, [&](Values sums) {
      for (Value &sum : sums)
        sum = LLVM::FMulOp::create(e, sum, decay);
      return sums;
    });
  Value added;
  for (Value &score : scores) {
    score = getPower(score, peak);
    added = added ? LLVM::FAddOp::create(e, added, score) : score;
  }
  row.total = LLVM::FMAOp::create(e, row.total, decay, added);
}

void OnlineSoftmax::addTotals(Partial &row) const {
  row.total = reduceLanes(e, row.total, 4, [&](Value a, Value b) -> Value {
    return LLVM::FAddOp::create(e, a, b);
  });
}

void OnlineSoftmax::normalise(const Partial &row, Values &scores) const {
  Value inverse = LLVM::FDivOp::create(e, e.f32(1), row.total);
  for (Value &score : scores)
    score = roundAsScore(
        LLVM::FMulOp::create(e, getPower(score, row.peak), inverse));
}

Partial OnlineSoftmax::merge(const Partial &first,
                             const Partial &second) const {
  Value peak = LLVM::MaxNumOp::create(e, first.peak, second.peak);
  Value firstDecay = getPower(first.peak, peak);
  Value secondDecay = getPower(second.peak, peak);
  auto add = [&](Value a, Value b) -> Value {
    Value decayed = LLVM::FMulOp::create(e, a, firstDecay);
    return LLVM::FMAOp::create(e, b, secondDecay, decayed);
  };
  Partial merged{peak, add(first.total, second.total), {}};
  for (auto [a, b] : llvm::zip(first.sums, second.sums))
    merged.sums.push_back(add(a, b));
  return merged;
}

Values OnlineSoftmax::finish(const Partial &row) const {
  // A row that sees a key has a total of at least 1, the power of its peak.
  Value seesNone =
      LLVM::FCmpOp::create(e, LLVM::FCmpPredicate::oeq, row.total, e.f32(0));
  // Without any keys, the second product is an empty sum.
  Value blind = e.f32(0);
  if (!attention.safe)
    blind = LLVM::SelectOp::create(e, block.keys.equals(0), blind,
                                   e.f32(Limits::quiet_NaN()));
  Value factor = e.f32(1);
  if (attention.dividesLater())
    factor = LLVM::FDivOp::create(e, factor, row.total);
  return llvm::map_to_vector(row.sums, [&](Value sum) -> Value {
    Value result = LLVM::FMulOp::create(e, sum, factor);
    return LLVM::SelectOp::create(e, seesNone, blind, result);
  });
}

} // namespace diecast::emit::attention
