// Moves what is known of upstream ops into diecast.mark ops, and out again.

#include "diecast/Dialect/Analysis/Marks.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Upgrade.h"

using namespace mlir;
using namespace diecast;

/// Whether `op` is a transpose or a broadcast, which rounds nothing.
static bool isPlainCopy(Operation *op) {
  return isa<linalg::LinalgOp>(op) && getViewSource(op) && !isConversion(op);
}

/// Upstream would fold arithmetic on constants in the graph's dtype, where a
/// policy may want fp32. An empty mark hides each float constant and fill.
static void hideConstants(func::FuncOp entry) {
  bool hasNarrowValues = false;
  SmallVector<Operation *> constants;
  entry.walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      hasNarrowValues |=
          isa<BFloat16Type, Float16Type>(getElementTypeOrSelf(type));
    if (isa<arith::ConstantOp, linalg::FillOp>(op) &&
        op->getNumResults() == 1 &&
        isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
      constants.push_back(op);
  });
  if (hasNarrowValues)
    for (Operation *op : constants)
      MarkOp::placeAfter(op, {});
}

void diecast::placeMarks(func::FuncOp entry, const OpDecisions &decisions) {
  MLIRContext *context = entry.getContext();
  std::vector<std::pair<Operation *, MarkOp::Properties>> marks;
  entry.walk([&](Operation *op) {
    // A parameter's copy may fuse into its consumer, which reads the same
    // values.
    if (!MarkOp::isNeededFor(op) ||
        (isPlainCopy(op) &&
         getViewRoot(op->getResult(0)).getDefiningOp<UseOp>()))
      return;
    OpDecision decision = decisions.lookup(op);
    MarkOp::Properties mark;
    mark.scope =
        cast_if_present<StringAttr>(getInherited(op, annotation::scope));
    mark.functions =
        cast_if_present<ArrayAttr>(getInherited(op, annotation::functions));
    mark.role =
        decision.role ? RoleAttr::get(context, *decision.role) : nullptr;
    mark.unit = decision.unit;
    mark.compute = decision.compute ? TypeAttr::get(decision.compute) : nullptr;
    mark.fp32_math = decision.fp32Math ? UnitAttr::get(context) : nullptr;
    marks.emplace_back(op, mark);
  });
  for (auto &[op, mark] : marks) {
    op->removeAttr(annotation::scope);
    op->removeAttr(annotation::functions);
    MarkOp::placeAfter(op, mark);
  }
  hideConstants(entry);
}

/// The op that a mark describes, or null if upstream has folded it away. Where
/// CSE has merged two ops, each mark gets one of its own again.
static Operation *claim(OpOperand &marked, DenseSet<Value> &claimed) {
  auto result = dyn_cast<OpResult>(marked.get());
  if (!result || !MarkOp::isNeededFor(result.getOwner()))
    return nullptr;
  Operation *op = result.getOwner();
  if (!claimed.insert(result).second) {
    op = OpBuilder(marked.getOwner()).clone(*op);
    marked.set(op->getResult(result.getResultNumber()));
  }
  // Canonicalisation casts the result of an op whose shape it has refined.
  Operation *refined =
      isa<tensor::CastOp>(op) ? claim(op->getOpOperand(0), claimed) : nullptr;
  return refined ? refined : op;
}

/// Whether `op` is the generic form of a fill.
static bool isGenericFill(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && linalg::isaFillOpInterface(generic);
}

/// An op that another pass has made, such as a part of a decomposed softmax,
/// has no scope and no decision.
static LogicalResult checkAllMarked(func::FuncOp entry,
                                    const OpDecisions &decisions) {
  WalkResult result = entry.walk([&](linalg::LinalgOp op) -> WalkResult {
    if (decisions.contains(op) || !MarkOp::isNeededFor(op) || op->use_empty() ||
        isPlainCopy(op) || isGenericFill(op))
      return success();
    return emitError(op.getLoc())
           << "expected a diecast.mark after this '" << op->getName()
           << "', for its scope and dtypes; " << runItBeforeImport;
  });
  return failure(result.wasInterrupted());
}

FailureOr<OpDecisions> diecast::takeMarks(func::FuncOp entry) {
  upgradeUnversioned(entry);
  SmallVector<MarkOp> marks;
  entry.walk([&](MarkOp mark) { marks.push_back(mark); });
  DenseSet<Value> claimed;
  OpDecisions decisions;
  for (MarkOp mark : marks) {
    Operation *op = claim(mark.getSourceMutable(), claimed);
    if (mark.getRole() && !isContraction(op))
      return emitError(mark.getLoc())
             << "expected a contraction before this mark of unit "
             << mark.getUnitAttr() << "; " << runItBeforeImport;
    if (!op)
      continue;
    decisions[op] = {mark.getRole(), mark.getUnitAttr(),
                     mark.getCompute().value_or(Type()), mark.getFp32Math()};
    if (mark.getScope())
      op->setAttr(annotation::scope, mark.getScopeAttr());
    if (mark.getFunctions())
      op->setAttr(annotation::functions, mark.getFunctionsAttr());
  }
  bool saysAnything = llvm::any_of(marks, [](MarkOp mark) {
    return mark.getProperties() != MarkOp::Properties();
  });
  if (saysAnything && failed(checkAllMarked(entry, decisions)))
    return failure();
  for (MarkOp mark : marks) {
    mark.replaceAllUsesWith(mark.getSource());
    mark.erase();
  }
  // Equal loops of two modules share a kernel only if their bodies name
  // neither.
  entry.walk([&](Operation *op) {
    for (StringRef name : {annotation::scope, annotation::functions})
      if (decisions.contains(op) &&
          op->getAttr(name) == getInherited(op->getParentOp(), name))
        op->removeAttr(name);
  });
  return decisions;
}
