// Reads a masked softmax backwards, from its probabilities to its scores.

#include "diecast/Dialect/Analysis/Softmax.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

static std::optional<float> getConstant(Value value) {
  FloatAttr constant;
  if (!value.getType().isF32() || !matchPattern(value, m_Constant(&constant)))
    return std::nullopt;
  return constant.getValue().convertToFloat();
}

constexpr float hidden = -std::numeric_limits<float>::infinity();

/// The operand of a generic that an argument of its body stands for.
static OpOperand *getOperand(Value element) {
  auto argument = dyn_cast<BlockArgument>(element);
  auto op =
      argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp())
               : nullptr;
  return op ? op.getMatchingOpOperand(argument) : nullptr;
}

static AffineMap getMap(OpOperand &operand) {
  return cast<linalg::LinalgOp>(operand.getOwner())
      .getMatchingIndexingMap(&operand);
}

/// What a generic with one result, and no effects, yields.
static Value getYielded(Value tensor) {
  auto op = tensor.getDefiningOp<linalg::GenericOp>();
  return op && op.getNumResults() == 1 && isMemoryEffectFree(op)
             ? op.getBody()->getTerminator()->getOperand(0)
             : nullptr;
}

static bool isEachRow(AffineMap map) {
  return map ==
         AffineMap::getMultiDimIdentityMap(map.getNumDims(), map.getContext())
             .getMajorSubMap(map.getNumDims() - 1);
}

namespace {

/// A Value here is a tensor of the scores' shape, or one element of such.
class Matcher {
public:
  std::optional<MaskedSoftmax> run(Value probabilities) {
    Type f32 = Float32Type::get(probabilities.getContext());
    Type late = f32, early = f32;
    Value masked = matchNormalisation(skipRoundings(probabilities, late));
    if (!masked)
      return std::nullopt;
    Value sums = skipRoundings(matchScaling(matchMasks(masked)), early);
    result.product = sums.getDefiningOp<linalg::LinalgOp>();
    result.rounding = early;
    bool matches =
        result.product && isContraction(result.product) &&
        getElementTypeOrSelf(sums).isF32() && early &&
        (early == late ||
         (early.isF32() && late == getElementTypeOrSelf(probabilities)));
    steps.insert(result.product);
    return matches && isPrivate(probabilities) ? std::optional(result)
                                               : std::nullopt;
  }

private:
  /// Moves into and out of elementwise generics, as far as an op that computes.
  Value resolve(Value value) {
    while (true) {
      if (OpOperand *operand = getOperand(value)) {
        auto op = cast<linalg::GenericOp>(operand->getOwner());
        if (!op.isDpsInput(operand) || !getMap(*operand).isIdentity())
          return value;
        value = operand->get();
        continue;
      }
      Value element = getYielded(value);
      auto op = value.getDefiningOp<linalg::GenericOp>();
      if (!element || !op.isAllParallelLoops() ||
          !op.getIndexingMapsArray().back().isIdentity())
        return value;
      steps.insert(op);
      value = element;
    }
  }

  template <typename Op> Op take(Value value) {
    auto op = resolve(value).template getDefiningOp<Op>();
    return op && isa<FloatType>(op->getResult(0).getType()) ? op : nullptr;
  }

  /// Sets `rounding` to the narrow dtype on the way, or to null if there are
  /// two.
  Value skipRoundings(Value value, Type &rounding) {
    while (true) {
      value = resolve(value);
      Operation *op = value.getDefiningOp();
      if (!isa_and_present<RoundOp, arith::ExtFOp, arith::TruncFOp>(op))
        return value;
      if (Type type = getElementTypeOrSelf(value); !type.isF32())
        rounding = rounding && hasPlainFloats(type) &&
                           (rounding.isF32() || rounding == type)
                       ? type
                       : nullptr;
      steps.insert(op);
      value = op->getOperand(0);
    }
  }

  /// If `element` is the reduction of each row of `source` by `Op`, its start.
  template <typename Op>
  std::optional<float> matchReduction(Value element, Value source) {
    OpOperand *operand = getOperand(element);
    Value step = operand && isEachRow(getMap(*operand))
                     ? getYielded(operand->get())
                     : nullptr;
    auto combine = step ? step.getDefiningOp<Op>() : nullptr;
    if (!combine)
      return std::nullopt;
    auto op = operand->get().getDefiningOp<linalg::GenericOp>();
    auto fill = op.getDpsInits()[0].getDefiningOp<linalg::FillOp>();
    if (!fill || op.getNumDpsInputs() != 1 ||
        !isEachRow(op.getIndexingMapsArray()[1]) ||
        !llvm::is_contained(combine->getOperands(),
                            op.getBody()->getArgument(0)) ||
        !llvm::is_contained(combine->getOperands(),
                            op.getBody()->getArgument(1)) ||
        resolve(op.getBody()->getArgument(0)) != resolve(source))
      return std::nullopt;
    steps.insert(op);
    return getConstant(fill.value());
  }

  /// Returns the softmax's input.
  Value matchNormalisation(Value value) {
    if (auto op = value.getDefiningOp<linalg::SoftmaxOp>()) {
      steps.insert(op);
      return getElementTypeOrSelf(value).isF32() &&
                     int64_t(op.getDimension()) + 1 == op.getInputOperandRank()
                 ? op.getInput()
                 : nullptr;
    }
    auto quotient = take<arith::DivFOp>(value);
    auto power = quotient ? take<math::ExpOp>(quotient.getLhs()) : nullptr;
    auto shifted = power ? take<arith::SubFOp>(power.getOperand()) : nullptr;
    if (!shifted)
      return nullptr;
    Value total = quotient.getRhs();
    auto floor = total.getDefiningOp<arith::MaximumFOp>();
    result.safe = floor && getConstant(floor.getRhs()) == 1;
    float least = result.safe ? std::numeric_limits<float>::lowest() : hidden;
    return matchReduction<arith::AddFOp>(result.safe ? floor.getLhs() : total,
                                         power) == 0 &&
                   matchReduction<arith::MaximumFOp>(shifted.getRhs(),
                                                     shifted.getLhs()) == least
               ? shifted.getLhs()
               : nullptr;
  }

  bool takeMask(Value element) {
    while (isa_and_present<arith::ExtFOp, RoundOp>(element.getDefiningOp()) &&
           element.getType().isF32())
      element = element.getDefiningOp()->getOperand(0);
    OpOperand *operand = getOperand(element);
    if (!operand || result.mask || !isa<TensorType>(operand->get().getType()) ||
        !(element.getType().isInteger(1) || hasPlainFloats(element.getType())))
      return false;
    result.mask = operand;
    return true;
  }

  bool takeCausal(Value condition) {
    auto compare = condition.getDefiningOp<arith::CmpIOp>();
    auto isAxis = [&](Value value, unsigned fromEnd) {
      auto index = value.getDefiningOp<linalg::IndexOp>();
      return index &&
             index.getDim() + fromEnd ==
                 index->getParentOfType<linalg::LinalgOp>().getNumLoops();
    };
    bool matches = compare &&
                   compare.getPredicate() == arith::CmpIPredicate::sle &&
                   isAxis(compare.getLhs(), 1) && isAxis(compare.getRhs(), 2);
    result.causal |= matches;
    return matches;
  }

  Value matchMasks(Value value) {
    while (true) {
      if (auto choice = take<arith::SelectOp>(value);
          choice && getConstant(choice.getFalseValue()) == hidden &&
          (takeCausal(choice.getCondition()) ||
           takeMask(choice.getCondition())))
        value = choice.getTrueValue();
      else if (auto sum = take<arith::AddFOp>(value);
               sum && takeMask(sum.getRhs()))
        value = sum.getLhs();
      else
        return value;
    }
  }

  Value matchScaling(Value value) {
    auto product = take<arith::MulFOp>(value);
    std::optional<float> scale =
        product ? getConstant(product.getRhs()) : std::nullopt;
    result.scale = scale.value_or(1);
    return scale ? product.getLhs() : value;
  }

  bool isPrivate(Value probabilities) const {
    auto isStep = [&](Operation *user) {
      return steps.contains(user) || isa<tensor::DimOp>(user);
    };
    return llvm::all_of(steps, [&](Operation *step) {
      return isa<linalg::LinalgOp>(step->getParentOp()) ||
             (step == probabilities.getDefiningOp()
                  ? llvm::count_if(step->getUsers(), std::not_fn(isStep)) == 1
                  : llvm::all_of(step->getUsers(), isStep));
    });
  }

  MaskedSoftmax result;
  DenseSet<Operation *> steps;
};

} // namespace

std::optional<MaskedSoftmax> diecast::matchSoftmax(Value probabilities) {
  return Matcher().run(probabilities);
}
