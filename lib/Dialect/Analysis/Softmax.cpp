// Reads a masked softmax backwards, from its probabilities to its scores.

#include "diecast/Dialect/Analysis/Softmax.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

constexpr float hidden = -std::numeric_limits<float>::infinity();
/// Beside any real score, one below this has a probability of exactly 0.
constexpr float negligible = -1e29F;

/// The linalg op that has `element` in its body.
static linalg::LinalgOp getOwner(Value element) {
  return dyn_cast<linalg::LinalgOp>(element.getParentBlock()->getParentOp());
}

/// The input of a linalg op that an argument of its body stands for.
static OpOperand *getInput(Value element) {
  auto argument = dyn_cast<BlockArgument>(element);
  linalg::LinalgOp op = argument ? getOwner(element) : nullptr;
  return op && argument.getArgNumber() < op.getNumDpsInputs()
             ? op.getDpsInputOperand(argument.getArgNumber())
             : nullptr;
}

/// The one value that a scalar, or each element of a tensor, has.
static Value findUniform(Value value) {
  OpOperand *input = getInput(value);
  return skipFill(input ? input->get() : value);
}

static std::optional<float> getConstant(Value value) {
  APFloat constant(0.0);
  if (!matchPattern(findUniform(value), m_ConstantFloat(&constant)))
    return std::nullopt;
  double wide = constant.convertToDouble();
  auto narrow = static_cast<float>(wide);
  return narrow == wide ? std::optional(narrow) : std::nullopt;
}

namespace {

/// A tensor and its layout, or a scalar in a linalg op and that of the loops.
struct Term {
  Value value;
  PartLayout layout;

  explicit operator bool() const { return value != nullptr; }
  bool operator==(const Term &) const = default;
  Term getOperand(unsigned index) const {
    return {value.getDefiningOp()->getOperand(index), layout};
  }
};

class Matcher {
public:
  std::optional<MaskedSoftmax> run(OpOperand &operand) {
    Value probabilities = operand.get();
    if (!nameAxes(operand))
      return std::nullopt;
    Type f32 = Float32Type::get(probabilities.getContext());
    Type late = f32, early = f32;
    Term masked =
        matchSafety(skipRoundings({probabilities, result.probabilities}, late));
    if (!masked || !getElementTypeOrSelf(masked.value).isF32())
      return std::nullopt;
    Term sums = skipRoundings(matchScaling(matchMasks(masked)), early);
    result.product = sums.value.getDefiningOp<linalg::LinalgOp>();
    result.scores = sums.layout;
    result.rounding = early;
    bool matches =
        result.product && isContraction(result.product) &&
        getElementTypeOrSelf(sums.value).isF32() && early &&
        (early == late ||
         (early.isF32() && late == getElementTypeOrSelf(probabilities)));
    steps.insert(result.product);
    return matches && isPrivate(probabilities) ? std::optional(result)
                                               : std::nullopt;
  }

private:
  /// The parts are the softmax's own axes, since front ends merge its batch and
  /// heads for the product.
  bool nameAxes(OpOperand &operand) {
    Value root = getViewRoot(operand.get());
    std::optional<PartLayout> layout = PartLayout();
    for (int64_t size : cast<ShapedType>(root.getType()).getShape())
      layout->push_back(result.parts.add(size));
    for (Operation *view : getViewChain(operand.get()))
      if (layout)
        layout = result.parts.passForward(view, *layout);
    if (!layout)
      return false;
    result.probabilities = *layout;
    auto product = cast<linalg::LinalgOp>(operand.getOwner());
    for (auto [index, parts] : llvm::zip(
             product.getMatchingIndexingMap(&operand).getResults(), *layout))
      if (!llvm::is_contained(
              product.getIndexingMapsArray().back().getResults(), index))
        result.keys += parts;
    return true;
  }

  /// What a linalg op without effects yields for its result `tensor`. `name`
  /// gives the parts of the loops that it reduces.
  static Term enter(const Term &tensor,
                    function_ref<std::string(int64_t)> name = nullptr) {
    auto op = tensor.value.getDefiningOp<linalg::LinalgOp>();
    if (!op || !isMemoryEffectFree(op))
      return {};
    unsigned number = cast<OpResult>(tensor.value).getResultNumber();
    auto loops = AxisParts::findLoops(*op.getDpsInitOperand(number),
                                      tensor.layout, name);
    return loops ? Term{op.getBlock()->back().getOperand(number), *loops}
                 : Term();
  }

  /// Moves through reshapes, and into and out of elementwise ops, as far as an
  /// op that computes.
  Term resolve(Term term) {
    while (true) {
      Operation *op = term.value.getDefiningOp();
      auto loops = dyn_cast_if_present<linalg::LinalgOp>(op);
      Term next;
      if (OpOperand *input = getInput(term.value)) {
        if (auto layout = AxisParts::select(term.layout, *input))
          next = {input->get(), *layout};
      } else if (op && isReshape(op)) {
        if (auto layout = result.parts.passBack(op, term.layout))
          next = {op->getOperand(0), *layout};
      } else if (loops && loops.isAllParallelLoops()) {
        next = enter(term);
      }
      // A scalar from outside an op has no loops.
      if (!next ||
          (!isa<TensorType>(next.value.getType()) && !getOwner(next.value)))
        return term;
      if (op)
        steps.insert(op);
      term = next;
    }
  }

  template <typename Op> Term take(const Term &term) {
    Term found = resolve(term);
    return found.value.getDefiningOp<Op>() && getOwner(found.value) ? found
                                                                    : Term();
  }

  /// Sets `rounding` to the narrow dtype on the way, or to null if there are
  /// two.
  Term skipRoundings(Term term, Type &rounding) {
    while (true) {
      term = resolve(term);
      Operation *op = term.value.getDefiningOp();
      if (!isa_and_present<RoundOp, arith::ExtFOp, arith::TruncFOp>(op))
        return term;
      if (Type type = getElementTypeOrSelf(term.value); !type.isF32())
        rounding = rounding && hasPlainFloats(type) &&
                           (rounding.isF32() || rounding == type)
                       ? type
                       : nullptr;
      steps.insert(op);
      term = term.getOperand(0);
    }
  }

  /// If `term` is a reduction by `Op` along the keys, what it reduces.
  template <typename Op> Term takeReduction(Term term, Value &start) {
    term = resolve(term);
    StringRef keys = result.keys;
    bool hasOtherLoops = false;
    Term step = enter(term, [&](int64_t) {
      hasOtherLoops |= keys.empty();
      return std::exchange(keys, keys.substr(1)).take_front().str();
    });
    if (!step || hasOtherLoops || !keys.empty() ||
        !step.value.getDefiningOp<Op>())
      return {};
    auto op = term.value.getDefiningOp<linalg::LinalgOp>();
    OpOperand *init =
        op.getDpsInitOperand(cast<OpResult>(term.value).getResultNumber());
    start = init->get();
    steps.insert(op);
    for (unsigned index : {0, 1})
      if (step.getOperand(index).value == op.getMatchingBlockArgument(init))
        return step.getOperand(1 - index);
    return {};
  }

  /// If `term` is the reduction of each row of `source` by `Op`, its start.
  template <typename Op>
  std::optional<float> matchReduction(const Term &term, const Term &source) {
    Value start;
    Term reduced = takeReduction<Op>(term, start);
    return reduced && resolve(reduced) == resolve(source) ? getConstant(start)
                                                          : std::nullopt;
  }

  /// torch-mlir selects zeros for the rows in which all scores are hidden.
  /// Returns the softmax's input.
  Term matchSafety(const Term &term) {
    Term choice = take<arith::SelectOp>(term);
    if (!choice)
      return matchNormalisation(term);
    Term input = matchNormalisation(resolve(choice.getOperand(2)));
    Value start;
    Term each = takeReduction<arith::AndIOp>(choice.getOperand(0), start);
    Term test = each ? take<arith::CmpFOp>(each) : Term();
    if (!input || !test || getConstant(choice.getOperand(1).value) != 0 ||
        !matchPattern(skipFill(start), m_One()) ||
        test.value.getDefiningOp<arith::CmpFOp>().getPredicate() !=
            arith::CmpFPredicate::OEQ ||
        getConstant(test.getOperand(1).value) != hidden)
      return {};
    result.safe = true;
    Term tested{skipWidening(test.getOperand(0).value), test.layout};
    return resolve(tested) == resolve(input) ? input : Term();
  }

  Term matchNormalisation(const Term &term) {
    if (auto op = term.value.getDefiningOp<linalg::SoftmaxOp>()) {
      steps.insert(op);
      return term.layout[op.getDimension()] == result.keys ? term.getOperand(0)
                                                           : Term();
    }
    Term quotient = take<arith::DivFOp>(term);
    Term power = quotient ? take<math::ExpOp>(quotient.getOperand(0)) : Term();
    Term shifted = power ? take<arith::SubFOp>(power.getOperand(0)) : Term();
    if (!shifted)
      return {};
    Term total = quotient.getOperand(1);
    Term floor = take<arith::MaximumFOp>(total);
    result.safe = floor && getConstant(floor.getOperand(1).value) == 1;
    float least = result.safe ? std::numeric_limits<float>::lowest() : hidden;
    return matchReduction<arith::AddFOp>(
               result.safe ? floor.getOperand(0) : total, power) == 0 &&
                   matchReduction<arith::MaximumFOp>(
                       shifted.getOperand(1), shifted.getOperand(0)) == least
               ? shifted.getOperand(0)
               : Term();
  }

  bool takeMask(const Term &term, bool isFinite = false) {
    Value element = term.value;
    while (isa_and_present<arith::ExtFOp, RoundOp>(element.getDefiningOp()) &&
           element.getType().isF32())
      element = element.getDefiningOp()->getOperand(0);
    if (!getOwner(element) || result.mask ||
        !(element.getType().isInteger(1) || hasPlainFloats(element.getType())))
      return false;
    result.mask = {element, getOwner(element), term.layout, isFinite};
    return true;
  }

  bool takeCausal(const Term &condition) {
    auto compare = condition.value.getDefiningOp<arith::CmpIOp>();
    if (!compare || compare.getPredicate() != arith::CmpIPredicate::sle)
      return false;
    auto key = compare.getLhs().getDefiningOp<linalg::IndexOp>();
    auto query = compare.getRhs().getDefiningOp<linalg::IndexOp>();
    if (!key || !query || condition.layout[key.getDim()] != result.keys ||
        (result.causal && result.causal != condition.layout[query.getDim()]))
      return false;
    result.causal = condition.layout[query.getDim()];
    return true;
  }

  /// A finite score overrides the masks before it, so there must be none.
  bool takeChoice(const Term &choice) {
    std::optional<float> other = getConstant(choice.getOperand(2).value);
    Term condition = choice.getOperand(0);
    if (other == hidden)
      return takeCausal(condition) || takeMask(condition);
    return other && *other < negligible &&
           takeMask(condition, /*isFinite=*/true);
  }

  Term matchMasks(Term term) {
    while (!result.mask || !result.mask->isFinite) {
      if (Term choice = take<arith::SelectOp>(term);
          choice && takeChoice(choice))
        term = choice.getOperand(1);
      else if (Term sum = take<arith::AddFOp>(term);
               sum && takeMask(sum.getOperand(1)))
        term = sum.getOperand(0);
      else
        break;
    }
    return term;
  }

  Term matchScaling(const Term &term) {
    Term product = take<arith::MulFOp>(term);
    std::optional<float> scale =
        product ? getConstant(product.getOperand(1).value) : std::nullopt;
    result.scale = scale.value_or(1);
    return scale ? product.getOperand(0) : term;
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

std::optional<MaskedSoftmax> diecast::matchSoftmax(OpOperand &probabilities) {
  return Matcher().run(probabilities);
}
