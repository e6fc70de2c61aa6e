// Turns units into regions, and back.

#include "diecast/Dialect/Transforms/Cast/Units.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

/// The dtype that the contractions among `ops` share, if they do.
static TypeAttr getSharedCompute(ArrayRef<Operation *> ops) {
  SetVector<Type> types;
  for (Operation *op : ops) {
    if (auto cast = dyn_cast<CastOp>(op);
        cast && cast.getKind() == Kind::Weight)
      types.insert(getElementTypeOrSelf(cast));
    if (auto compute = op->getAttrOfType<TypeAttr>(annotation::compute))
      types.insert(compute.getValue());
  }
  return types.size() == 1 ? TypeAttr::get(types.front()) : nullptr;
}

static void wrap(ArrayRef<Operation *> ops, StringAttr path, bool attention) {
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
  auto unit = UnitOp::create(builder, loc, TypeRange(results), path,
                             attention ? builder.getUnitAttr() : nullptr,
                             getSharedCompute(ops));
  for (auto [inner, outside] : llvm::zip(results, unit.getResults()))
    inner.replaceUsesWithIf(outside, escapes);
  Block *body = builder.createBlock(&unit.getRegion());
  for (Operation *op : ops)
    op->moveBefore(body, body->end());
  YieldOp::create(builder, loc, results);
}

void diecast::formUnits(func::FuncOp entry) {
  DenseSet<Attribute> attentions;
  if (auto units =
          entry->getParentOp()->getAttrOfType<ArrayAttr>(annotation::units))
    for (auto unit : units.getAsRange<DictionaryAttr>())
      if (unit.getAs<BoolAttr>("attention").getValue())
        attentions.insert(unit.get("path"));

  SmallVector<Operation *> ops(
      llvm::make_pointer_range(entry.front().without_terminator()));
  StringAttr path;
  size_t first = 0;
  size_t last = 0;
  auto close = [&] {
    if (path)
      wrap(ArrayRef(ops).slice(first, last - first + 1), path,
           attentions.contains(path));
  };
  for (auto [index, op] : llvm::enumerate(ops)) {
    auto unit = op->getAttrOfType<StringAttr>(annotation::unit);
    if (unit && unit != path) {
      close();
      path = unit;
      first = index;
    }
    if (unit)
      last = index;
  }
  close();
  entry.walk([](Operation *op) { op->removeAttr(annotation::unit); });
}

void diecast::dissolveUnits(func::FuncOp entry) {
  IRRewriter rewriter(entry);
  entry.walk([&](UnitOp unit) {
    unit.walk([&](CastOp cast) { cast.setUnitAttr(unit.getPathAttr()); });
    Operation *yield = unit.getBody()->getTerminator();
    rewriter.inlineBlockBefore(unit.getBody(), unit);
    rewriter.replaceOp(unit, yield->getOperands());
    rewriter.eraseOp(yield);
  });
}
