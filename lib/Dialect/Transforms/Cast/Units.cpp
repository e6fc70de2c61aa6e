// Turns units into regions, and back.

#include "diecast/Dialect/Transforms/Cast/Units.h"

#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

/// These exist only during diecast-layerwise-cast. Their prefix makes
/// `copyAnnotations` pass them on when that replaces an op.
constexpr StringLiteral pathNote = "diecast.pending_unit";
constexpr StringLiteral computeNote = "diecast.pending_compute";

void diecast::putInUnit(Operation *op, UnitChoice unit) {
  op->setAttr(pathNote, unit.path);
  if (unit.compute)
    op->setAttr(computeNote, TypeAttr::get(unit.compute));
}

static UnitChoice takeUnit(Operation *op) {
  auto compute = cast_if_present<TypeAttr>(op->removeAttr(computeNote));
  return {cast_if_present<StringAttr>(op->removeAttr(pathNote)),
          compute ? compute.getValue() : Type()};
}

/// The contractions that `op` is or holds, and that are not in `compute`.
static SmallVector<Operation *> findOtherContractions(Operation *op,
                                                      Type compute) {
  SmallVector<Operation *> others;
  op->walk([&](Operation *nested) {
    if (Type type = UnitOp::getContractionType(nested); type && type != compute)
      others.push_back(nested);
  });
  return others;
}

static void wrap(ArrayRef<Operation *> ops, UnitChoice choice, bool attention) {
  DenseSet<Operation *> inside(ops.begin(), ops.end());
  Block *outer = ops.front()->getBlock();
  auto escapes = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    while (user->getBlock() != outer && !inside.contains(user))
      user = user->getParentOp();
    return !inside.contains(user);
  };
  SmallVector<Value> results;
  for (Operation *op : ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), escapes))
        results.push_back(result);

  OpBuilder builder(ops.front());
  Location loc = ops.front()->getLoc();
  auto unit =
      UnitOp::create(builder, loc, TypeRange(results), choice.path,
                     attention ? builder.getUnitAttr() : nullptr,
                     choice.compute ? TypeAttr::get(choice.compute) : nullptr);
  for (auto [inner, outside] : llvm::zip(results, unit.getResults()))
    inner.replaceUsesWithIf(outside, escapes);
  Block *body = builder.createBlock(&unit.getRegion());
  for (Operation *op : ops)
    op->moveBefore(body, body->end());
  YieldOp::create(builder, loc, results);
}

void diecast::formUnits(func::FuncOp entry,
                        const DenseSet<StringAttr> &attentions) {
  SmallVector<Operation *> ops(llvm::make_pointer_range(entry.front()));
  // A parameter that the function returns has a unit, which ends before that.
  takeUnit(ops.pop_back_val());
  UnitChoice run;
  size_t first = 0;
  size_t last = 0;
  auto close = [&] {
    if (run.path)
      wrap(ArrayRef(ops).slice(first, last - first + 1), run,
           attentions.contains(run.path));
    run = {};
  };
  for (auto [index, op] : llvm::enumerate(ops)) {
    UnitChoice unit = takeUnit(op);
    bool fits = unit.path == run.path &&
                (!unit.compute || !run.compute || unit.compute == run.compute);
    if (unit.path && !fits)
      close();
    SmallVector<Operation *> others =
        findOtherContractions(op, unit.compute ? unit.compute : run.compute);
    // A contraction that no rule governs keeps the graph's dtype, outside.
    if (!others.empty() && (!unit.path || others.back() == op)) {
      close();
      continue;
    }
    if (!unit.path)
      continue;
    // A loop cannot be split, so there the units nest.
    for (Operation *other : others)
      wrap(other, {unit.path, UnitOp::getContractionType(other)},
           attentions.contains(unit.path));
    first = run.path ? first : index;
    last = index;
    run = {unit.path, unit.compute ? unit.compute : run.compute};
  }
  close();
}

void diecast::dissolveUnits(func::FuncOp entry) {
  entry.walk([](UnitOp unit) { unit.dissolve(); });
}
