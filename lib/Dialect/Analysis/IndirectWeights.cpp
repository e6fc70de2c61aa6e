// Finds the matrices that reach a contraction, but not through views alone.

#include "diecast/Dialect/Analysis/IndirectWeights.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace diecast;

/// The float tensors that `op` reads. Integers only choose among values.
static SetVector<Value> getSources(Operation *op) {
  SetVector<Value> sources(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), sources);
  sources.remove_if([](Value value) {
    auto type = dyn_cast<TensorType>(value.getType());
    return !type || !isa<FloatType>(type.getElementType());
  });
  return sources;
}

static bool isMatrix(UseOp use) {
  return llvm::count_if(cast<ShapedType>(use.getType()).getShape(),
                        [](int64_t extent) { return extent > 1; }) >= 2;
}

DenseSet<Operation *> diecast::findIndirectWeights(func::FuncOp entry) {
  // The ops whose results come from parameters and constants alone.
  DenseSet<Operation *> fixed;
  auto isFixed = [&](Value value) {
    return fixed.contains(value.getDefiningOp());
  };
  SetVector<Value> reached;
  for (Operation &op : entry.front()) {
    auto use = dyn_cast<UseOp>(op);
    if (use ? use.getKind() != Kind::Embedding
            : llvm::all_of(getSources(&op), isFixed))
      fixed.insert(&op);
    else if (isContraction(&op) && !getWeightUse(&op))
      for (Value operand : op.getOperands().take_front(2))
        if (isFixed(operand))
          reached.insert(operand);
  }

  DenseSet<Operation *> found;
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (auto use = dyn_cast<UseOp>(op); !use)
      reached.insert_range(getSources(op));
    else if (use.getKind() == Kind::Other && isMatrix(use))
      found.insert(op);
  }
  return found;
}
