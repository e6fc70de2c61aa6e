// Finds the causal band, or the window, among a mask's conditions.

#include "Schedule/MaskParts.h"

#include "Schedule/InlineReads.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

namespace {

class Splitter {
public:
  Splitter(StringRef loops, const SizeAnalysis &sizes)
      : loops(loops), sizes(sizes) {}

  MaskParts run(Value element) {
    if (element.getType().isInteger(1))
      split(element, true);
    else
      splitAdded(element);
    return parts.bounds.empty() ? MaskParts{.others = {{element, true}}}
                                : parts;
  }

private:
  void splitAdded(Value element) {
    // Neither of those values changes when it is rounded.
    while (auto round = element.getDefiningOp<RoundOp>())
      element = round.getSource();
    auto choice = element.getDefiningOp<arith::SelectOp>();
    for (bool wanted : {true, false})
      if (choice &&
          matchPattern(choice->getOperand(wanted ? 1 : 2), m_AnyZeroFloat()) &&
          matchPattern(choice->getOperand(wanted ? 2 : 1), m_NegInfFloat()))
        split(choice.getCondition(), wanted);
  }

  void split(Value condition, bool wanted) {
    Operation *op = condition.getDefiningOp();
    if (wanted ? isa_and_present<arith::AndIOp>(op)
               : isa_and_present<arith::OrIOp>(op)) {
      split(op->getOperand(0), wanted);
      split(op->getOperand(1), wanted);
    } else if (isa_and_present<arith::XOrIOp>(op) &&
               matchPattern(op->getOperand(1), m_One())) {
      split(op->getOperand(0), !wanted);
    } else if (!takeBounds(dyn_cast_if_present<arith::CmpIOp>(op), wanted)) {
      parts.others.emplace_back(condition, wanted);
    }
  }

  bool takeBounds(arith::CmpIOp compare, bool wanted) {
    if (!compare)
      return false;
    using enum arith::CmpIPredicate;
    arith::CmpIPredicate predicate =
        wanted ? compare.getPredicate()
               : arith::invertPredicate(compare.getPredicate());
    if (!llvm::is_contained({slt, sle, sgt, sge}, predicate))
      return false;
    Value less = compare.getLhs(), more = compare.getRhs();
    if (predicate == sgt || predicate == sge)
      std::swap(less, more);
    // A magnitude or a maximum is below a limit if both of its terms are.
    SmallVector<std::pair<Value, int64_t>> terms{{less, 1}};
    if (auto magnitude = less.getDefiningOp<math::AbsIOp>())
      terms = {{magnitude.getOperand(), 1}, {magnitude.getOperand(), -1}};
    else if (auto maximum = less.getDefiningOp<arith::MaxSIOp>())
      terms = {{maximum.getLhs(), 1}, {maximum.getRhs(), 1}};
    SmallVector<LinearSum> bounds;
    for (auto [term, sign] : terms) {
      LinearSum bound{.constant =
                          predicate == slt || predicate == sgt ? -1 : 0};
      if (!add(bound, more, 1) || !add(bound, term, -sign) ||
          std::abs(bound.key) != 1 || bound.query != -bound.key)
        return false;
      bounds.push_back(bound);
    }
    parts.bounds.append(bounds);
    return true;
  }

  /// Narrower integers and large constants are left alone, since they can wrap.
  bool add(LinearSum &sum, Value term, int64_t factor) const {
    term = skipIndexCasts(term);
    if (!term.getType().isIndex() && !term.getType().isInteger(64))
      return false;
    Operation *op = term.getDefiningOp();
    if (std::optional<int64_t> constant = getConstantIntValue(term)) {
      if (!llvm::isInt<40>(*constant))
        return false;
      sum.constant += factor * *constant;
    } else if (sizes.isSize(term)) {
      sum.sizes.emplace_back(term, factor);
    } else if (auto index = dyn_cast_if_present<linalg::IndexOp>(op)) {
      char axis = loops[index.getDim()];
      if (axis != 'k' && axis != 'q')
        return false;
      (axis == 'k' ? sum.key : sum.query) += factor;
    } else {
      return isa_and_present<arith::AddIOp, arith::SubIOp>(op) &&
             add(sum, op->getOperand(0), factor) &&
             add(sum, op->getOperand(1),
                 isa<arith::SubIOp>(op) ? -factor : factor);
    }
    return true;
  }

  StringRef loops;
  const SizeAnalysis &sizes;
  MaskParts parts;
};

} // namespace

MaskParts diecast::splitMask(Value element, StringRef loops,
                             const SizeAnalysis &sizes) {
  return Splitter(loops, sizes).run(element);
}
