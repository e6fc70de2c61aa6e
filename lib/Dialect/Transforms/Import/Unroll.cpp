// Replaces loops whose trips are known by copies of their bodies.

#include "Import/Unroll.h"

#include "Import/KnownIntegers.h"
#include "Import/StackSlices.h"
#include "diecast/Dialect/Analysis/Sizes.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

/// The layers of any model fit, and a long loop over time does not.
constexpr int64_t mostTrips = 256;
/// For loops inside each other, whose trips multiply.
constexpr int64_t mostNestedTrips = 1024;
/// For all the copies in a function, counting the ops in linalg bodies.
constexpr int64_t mostOps = 1 << 18;

/// The values of the induction variable.
static std::optional<SmallVector<IntegerAttr>> listTrips(scf::ForOp loop) {
  KnownIntegers known;
  IntegerAttr lower = known.get(loop.getLowerBound());
  IntegerAttr upper = known.get(loop.getUpperBound());
  IntegerAttr step = known.get(loop.getStep());
  if (!lower || !upper || !step || !step.getValue().isStrictlyPositive())
    return std::nullopt;
  std::optional<APInt> count = constantTripCount(
      lower, upper, step, !loop.getUnsignedCmp(),
      [](Value, Value, bool) { return std::optional<llvm::APSInt>(); });
  if (!count || count->ugt(mostTrips))
    return std::nullopt;
  SmallVector<IntegerAttr> trips;
  for (uint64_t trip : llvm::seq(count->getZExtValue()))
    trips.push_back(IntegerAttr::get(
        lower.getType(), lower.getValue() + step.getValue() * trip));
  return trips;
}

/// Runs the loop's counters alone.
static std::optional<int64_t> countTrips(scf::WhileOp loop) {
  KnownIntegers known;
  auto enter = [&](Block *block, ValueRange values) {
    SmallVector<IntegerAttr> numbers = llvm::map_to_vector(
        values, [&](Value value) { return known.get(value); });
    for (auto [argument, number] : llvm::zip(block->getArguments(), numbers))
      known.assume(argument, number);
  };
  enter(loop.getBeforeBody(), loop.getInits());
  for (int64_t trips : llvm::seq(mostTrips + 1)) {
    IntegerAttr goesOn = known.get(loop.getConditionOp().getCondition());
    if (!goesOn)
      return std::nullopt;
    if (goesOn.getValue().isZero())
      return trips;
    enter(loop.getAfterBody(), loop.getConditionOp().getArgs());
    enter(loop.getBeforeBody(), loop.getYieldOp().getOperands());
  }
  return std::nullopt;
}

static std::optional<int64_t> countTrips(Operation *op) {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return countTrips(loop);
  auto trips = listTrips(cast<scf::ForOp>(op));
  return trips ? std::optional(std::ssize(*trips)) : std::nullopt;
}

/// The operands that give the results of `op` their sizes.
static SmallVector<Value> getSizeOperands(Operation *op) {
  if (isa<DestinationStyleOpInterface, scf::ForOp>(op))
    return {};
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice.getSizes();
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
    return {reshape.getShape()};
  return llvm::filter_to_vector(ValueRange(op->getOperands()), [](Value value) {
    return value.getType().isIndex();
  });
}

/// Inside a kernel, data may decide a temporary's size. Between steps they may
/// not, so such a loop has to stay one kernel.
static bool hasSizesFromData(Operation *loop) {
  SetVector<Value> sizes;
  WalkResult result = loop->walk([&](Operation *op) {
    if (op == loop || llvm::none_of(op->getResultTypes(), [](Type type) {
          return isa<TensorType>(type) &&
                 !cast<TensorType>(type).hasStaticShape();
        }))
      return WalkResult::advance();
    sizes.insert_range(getSizeOperands(op));
    return WalkResult(
        success(!isa<RegionBranchOpInterface>(op) || isa<scf::ForOp>(op)));
  });
  for (size_t next = 0; next < sizes.size(); ++next) {
    Value size = sizes[next];
    Operation *op = size.getDefiningOp();
    bool isArgument =
        !op && isa<func::FuncOp>(size.getParentRegion()->getParentOp());
    if (isArgument || scf::getForInductionVarOwner(size) ||
        isa_and_present<tensor::DimOp>(op))
      continue;
    if (!op || !(getSizeOp(op) ||
                 isa<arith::ConstantOp, arith::CmpIOp, arith::IndexCastOp,
                     affine::AffineApplyOp, affine::AffineMinOp,
                     affine::AffineMaxOp, tensor::FromElementsOp>(op)))
      return true;
    sizes.insert_range(op->getOperands());
  }
  return result.wasInterrupted();
}

void diecast::inheritPlace(Operation *outer, Operation *op) {
  for (StringRef name : {annotation::scope, annotation::functions})
    if (outer->hasAttr(name) && !op->hasAttr(name))
      op->setAttr(name, outer->getAttr(name));
  // From diecast-insert-guards on, a module's name is in the location.
  if (auto scope = dyn_cast<NameLoc>(outer->getLoc());
      scope && !op->getLoc()->findInstanceOf<NameLoc>())
    op->setLoc(NameLoc::get(scope.getName(), op->getLoc()));
}

namespace {

/// Writes out the trips of one loop, just before it. Upstream's unrolling takes
/// no `scf.while`, and would leave the counters and the branches unfolded.
class Copier : OpBuilder {
public:
  explicit Copier(Operation *loop) : OpBuilder(loop), loop(loop) {}

  SmallVector<Value> run(int64_t count) {
    if (auto counted = dyn_cast<scf::ForOp>(loop)) {
      SmallVector<Value> carried = counted.getInitArgs();
      SmallVector<IntegerAttr> trips = *listTrips(counted);
      for (IntegerAttr trip : trips) {
        carried.insert(carried.begin(),
                       arith::ConstantOp::create(*this, loop->getLoc(), trip));
        carried = copy(counted.getBody(), carried);
      }
      return carried;
    }
    auto open = cast<scf::WhileOp>(loop);
    SmallVector<Value> carried = open.getInits();
    while (true) {
      carried = copy(open.getBeforeBody(), carried);
      // That is the condition.
      carried.erase(carried.begin());
      if (count-- == 0)
        return carried;
      carried = copy(open.getAfterBody(), carried);
    }
  }

private:
  /// Returns the operands of the block's terminator.
  SmallVector<Value> copy(Block *block, ValueRange arguments) {
    values.map(block->getArguments(), arguments);
    for (Operation &op : block->without_terminator())
      copy(&op);
    return llvm::map_to_vector(block->back().getOperands(), [&](Value value) {
      return settle(values.lookupOrDefault(value));
    });
  }

  void copy(Operation *op) {
    auto choice = dyn_cast<scf::IfOp>(op);
    if (IntegerAttr condition =
            choice ? known.get(values.lookupOrDefault(choice.getCondition()))
                   : nullptr) {
      if (Block *side = condition.getValue().isOne() ? choice.thenBlock()
                                                     : choice.elseBlock())
        values.map(choice.getResults(), copy(side, {}));
      return;
    }
    // A clone keeps the block arguments that are mapped already, as those of
    // the last trip's clone are.
    op->walk([&](Block *nested) {
      for (Value argument : nested->getArguments())
        values.erase(argument);
    });
    Operation *copied = clone(*op, values);
    for (Operation *outer = op->getParentOp(); outer != loop->getParentOp();
         outer = outer->getParentOp())
      inheritPlace(outer, copied);
    copied->walk([&](Operation *nested) { makeSliceStatic(nested, known); });
  }

  /// A counter becomes a constant, so that no trip depends on all before it.
  Value settle(Value value) {
    TypedAttr number = known.get(value);
    if (!number)
      return value;
    if (auto type = dyn_cast<ShapedType>(value.getType()))
      number = DenseElementsAttr::get(type, Attribute(number));
    return arith::ConstantOp::create(*this, value.getLoc(), number);
  }

  Operation *loop;
  IRMapping values;
  KnownIntegers known;
};

class Unroller {
public:
  explicit Unroller(function_ref<bool(Operation *)> isWanted)
      : isWanted(isWanted) {}

  /// Unrolls up to `limit` nested trips in `op`. Returns how many that were.
  int64_t visit(Operation *op, int64_t limit) {
    int64_t inner = 1;
    for (Region &region : op->getRegions())
      for (Operation &nested : llvm::make_early_inc_range(region.getOps()))
        // A loop in an element's computation stays part of that.
        if (isa<RegionBranchOpInterface>(nested))
          inner = std::max(inner, visit(&nested, limit));
    if (!isa<scf::ForOp, scf::WhileOp>(op) || !isWanted(op))
      return inner;
    std::optional<int64_t> trips = countTrips(op);
    int64_t size = 0;
    op->walk([&](Operation *) { ++size; });
    if (!trips || *trips * inner > limit || *trips * size > opsLeft ||
        hasSizesFromData(op))
      return inner;
    opsLeft -= *trips * size;
    ++numUnrolled;
    // The bounds of a loop inside may have depended on this one's trip.
    for (Operation *copy : replace(op, *trips))
      if (isa<RegionBranchOpInterface>(copy))
        inner =
            std::max(inner, visit(copy, limit / std::max<int64_t>(*trips, 1)));
    return std::max<int64_t>(*trips * inner, 1);
  }

  int64_t numUnrolled = 0;

private:
  /// Returns the ops that took the loop's place.
  static SmallVector<Operation *> replace(Operation *loop, int64_t trips) {
    Operation *before = loop->getPrevNode();
    SmallVector<Value> results = Copier(loop).run(trips);
    for (Value &result : results)
      result = joinInsertedLayers(result);
    SmallVector<Operation *> copies;
    for (Operation *op = before ? before->getNextNode()
                                : &loop->getBlock()->front();
         op != loop; op = op->getNextNode())
      copies.push_back(op);
    loop->replaceAllUsesWith(results);
    loop->erase();
    return copies;
  }

  function_ref<bool(Operation *)> isWanted;
  int64_t opsLeft = mostOps;
};

} // namespace

int64_t diecast::unrollLoops(func::FuncOp entry,
                             function_ref<bool(Operation *)> isWanted) {
  Unroller unroller(isWanted);
  unroller.visit(entry, mostNestedTrips);
  return unroller.numUnrolled;
}
