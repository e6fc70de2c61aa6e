// Makes every cast and rounding that a policy implies an op.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Cast/WideValues.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Marks.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/Transforms/Cast/Units.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_LAYERWISECASTPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// The dtype that holds both, since of bf16 and fp16 neither holds the other.
static Type join(Type a, Type b) {
  return a == b ? a : Float32Type::get(a.getContext());
}

namespace {

/// A contraction whose dtypes the policy governs.
struct Governed {
  Type compute;
  Type output;
  StringAttr unit;
  Tail tail;
  bool givesScores = false;
};

class Caster {
public:
  Caster(func::FuncOp entry, OpDecisions decisions)
      : entry(entry), decisions(std::move(decisions)) {}

  void run(MutableArrayRef<Parameter> parameters) {
    entry.walk([&](linalg::LinalgOp op) { findGoverned(op); });
    for (Parameter &parameter : parameters)
      if (FormatAttr storage = parameter.op.getStorageAttr())
        parameter.argument.setType(StoredType::get(
            entry.getContext(), parameter.op.getEncoding(storage), false));
    for (UseOp use : llvm::make_early_inc_range(entry.getOps<UseOp>()))
      castUse(use);
    visit(entry.front());
    roundGradients(parameters);
    updateSignature(entry);
    simplifyDimsAndEraseDead(entry);
    formUnits(entry, attentionUnits);
  }

private:
  void findGoverned(linalg::LinalgOp op) {
    Governed found;
    OpDecision decision = decisions.lookup(op);
    if (decision.role && decision.role != Role::WeightGradient)
      attentionUnits.insert(decision.unit);
    if (UseOp use = getWeightUse(op)) {
      // In a product of two weights, neither is rounded as the other is.
      UseOp other = getUse(op->getOperand(0), Kind::Weight);
      other = other ? other : use;
      found = {join(use.getCompute(), other.getCompute()),
               join(use.getOutput(), other.getOutput()), use.getUnitAttr(),
               findTail(op, [](Value v) { return !!getUse(v, Kind::Bias); })};
      weightUnits[getTopLevelOp(op)] = {found.unit, found.compute};
    } else if (decision.compute) {
      // Unscaled scores overflow fp16, and a softmax magnifies their rounding.
      found = {decision.compute,
               decision.role == Role::Attention
                   ? decision.compute
                   : Float32Type::get(op.getContext()),
               decision.unit, findTail(op, [](Value) { return false; }),
               decision.role == Role::Scores};
    } else {
      return;
    }
    tailOps.insert_range(found.tail.ops);
    governed[op] = std::move(found);
  }

  /// A wide weight cannot leave its unit, so an op that contracts a weight lies
  /// in that weight's unit, with all that it casts. This gives the unit of what
  /// `op` reads or writes for `unit`.
  UnitChoice findUnit(Operation *op, UnitChoice unit) const {
    return weightUnits.lookup_or(getTopLevelOp(op), unit);
  }

  void assignUnit(Operation *op, UnitChoice unit) const {
    if (unit.path)
      putInUnit(getTopLevelOp(op), findUnit(op, unit));
  }

  bool isInMath(Operation *op) const { return decisions.lookup(op).fp32Math; }

  /// Whether `math` drops the narrowing that a parameter's `view` does. A
  /// terminator has no mark, so its views are in `math` only if it is too.
  bool dropsNarrowing(Operation *view, Operation *consumer) const {
    return isInMath(view) &&
           (consumer->hasTrait<OpTrait::IsTerminator>() || isInMath(consumer));
  }

  /// Replaces a use by a cast, whose dtype its views then carry.
  void castUse(UseOp use) {
    Value source = use->getOperand(0);
    if (!isa<StoredType>(source.getType())) {
      use.replaceAllUsesWith(source);
      return use.erase();
    }
    OpOperand &consumer = getConsumer(use);
    Type expected = getElementTypeOrSelf(consumer.get());
    OpBuilder builder(use);
    Value value = CastOp::create(
        builder, use.getLoc(), use.getType().clone(use.getCompute()), source,
        use.getKindAttr(), use.getIdAttr(),
        /*unit=*/nullptr, /*unfused=*/nullptr, use.getChannelsAttr());
    UnitChoice unit = findUnit(consumer.getOwner(), {use.getUnitAttr(), {}});
    assignUnit(value.getDefiningOp(), unit);
    assignUnit(consumer.getOwner(), unit);

    Type before = getElementTypeOrSelf(use);

    for (Operation *view : getViewChain(consumer.get())) {
      Type after = getElementTypeOrSelf(view->getResult(0));
      value = retypeView(view, value);
      builder.setInsertionPointAfter(view);
      // The model's own narrowing stays, unless `math` drops it. Its widening
      // changes no value.
      bool narrows = after != before && !after.isF32();
      if (narrows && !dropsNarrowing(view, consumer.getOwner()))
        value = convert(builder, value, after);
      before = after;
    }
    consumer.set(wide.toGraph(builder, value, expected, Reach::Consumer));
    exact[&consumer] = value;
    use.erase();
  }

  Value read(OpBuilder &builder, OpOperand &operand, Type element) {
    Value value = exact.lookup(&operand);
    return convert(builder,
                   value ? value : wide.getContractionOperand(operand.get()),
                   element);
  }

  /// Makes the addition of a bias run in fp32.
  Value addBias(OpOperand &bias, Value sum) {
    OpBuilder builder(bias.getOwner());
    Type f32 = builder.getF32Type();
    auto add = cast<linalg::LinalgOp>(bias.getOwner());
    bias.set(read(builder, bias, f32));
    add->setOperand(1 - bias.getOperandNumber(), sum);
    Block &body = *add.getBlock();
    body.clear();
    body.getArgument(0).setType(f32);
    body.getArgument(1).setType(f32);
    setDestination(add, 0, createEmptyLike(builder, sum, f32));
    builder.setInsertionPointToStart(&body);
    Value total = arith::AddFOp::create(
        builder, add.getLoc(), body.getArgument(0), body.getArgument(1));
    linalg::YieldOp::create(builder, add.getLoc(), total);
    return add->getResult(0);
  }

  void castContraction(linalg::LinalgOp op, const Governed &rules) {
    OpBuilder builder(op);
    Type graph = getElementTypeOrSelf(rules.tail.result);
    SmallVector<OpOperand *> users(
        llvm::make_pointer_range(rules.tail.result.getUses()));

    bool isNarrow = !getElementTypeOrSelf(op->getOperand(0)).isF32();
    Value lhs = read(builder, op->getOpOperand(0), rules.compute);
    setContractionOperands(op, lhs,
                           read(builder, op->getOpOperand(1), rules.compute));

    Value sum = op->getResult(0);
    builder.setInsertionPointAfter(op);

    for (Operation *step : rules.tail.ops) {
      bool addsBias = rules.tail.bias && rules.tail.bias->getOwner() == step;
      sum = addsBias ? addBias(*rules.tail.bias, sum) : retypeView(step, sum);
      builder.setInsertionPointAfter(step);
    }
    Value rounded = convert(builder, sum, rules.output);
    Reach reach = rules.givesScores && !rules.compute.isF32() ? Reach::Inside
                                                              : Reach::Onward;
    Value result = wide.toGraph(builder, rounded, graph, reach);
    // The graph has its scores in fp32, but would round its probabilities.
    if (rules.givesScores && isNarrow && graph.isF32())
      wide.promote(result, reach);
    for (OpOperand *user : users)
      user->set(result);
    for (Value value : {Value(op->getResult(0)), rounded, result})
      assignUnit(value.getDefiningOp(), {rules.unit, rules.compute});
  }

  void visit(Block &block) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      bool inMath = isInMath(op);
      // The op may be replaced, and a new one may get its address.
      decisions.erase(op);
      if (auto found = governed.find(op); found != governed.end())
        castContraction(cast<linalg::LinalgOp>(op), found->second);
      else if (tailOps.contains(op))
        continue;
      else if (op->getNumRegions() == 0 ||
               isa<linalg::LinalgOp, tensor::PadOp>(op))
        wide.visit(op, inMath);
      else
        for (Region &region : op->getRegions())
          for (Block &nested : region)
            visit(nested);
    }
  }

  void roundGradients(MutableArrayRef<Parameter> parameters) {
    Gradients gradients = getGradients(entry);
    OpBuilder builder(entry.getContext());
    for (Parameter &parameter : parameters)
      if (OpOperand *gradient =
              gradients.lookup(parameter.op.getTensorName())) {
        DType reduce = parameter.op.getReduceAttr().getValue().element;
        builder.setInsertionPointAfterValue(gradient->get());
        gradient->set(convert(builder, gradient->get(),
                              getFloatType(entry.getContext(), reduce)));
      }
  }

  func::FuncOp entry;
  OpDecisions decisions;
  DenseSet<StringAttr> attentionUnits;
  DenseMap<Operation *, Governed> governed;
  DenseSet<Operation *> tailOps;
  /// For each op of the function's own block that contracts a weight.
  DenseMap<Operation *, UnitChoice> weightUnits;
  /// What each consumer of a parameter reads, before it gets the graph's dtype.
  DenseMap<OpOperand *, Value> exact;
  WideValues wide;
};

struct LayerwiseCastPass
    : diecast::impl::LayerwiseCastPassBase<LayerwiseCastPass> {
  void runOnOperation() override {
    auto entries =
        enterStage(getOperation(), getArgument(), {"diecast-apply-policy"});
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      return signalPassFailure();
    reportStatistics(
        *this, getOperation().getLoc(),
        {{"casts", countOps<CastOp>(*entries), "Casts of stored parameters"},
         {"roundings", countOps<RoundOp>(*entries), "Changes of dtype"}});
  }

  LogicalResult run(func::FuncOp entry) {
    auto parameters = getParameters(entry);
    FailureOr<OpDecisions> decisions = takeMarks(entry);
    if (failed(parameters) || failed(decisions) || failed(checkUses(entry)))
      return failure();
    Caster(entry, std::move(*decisions)).run(*parameters);
    return success();
  }
};

} // namespace
