// The loop nests of a kernel, and how threads can share them.

#include "diecast/Dialect/Analysis/Nests.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace diecast;

/// The values through which later ops see what `op` wrote.
static SmallVector<Value> getWritten(linalg::LinalgOp op) {
  return op->getNumResults() ? SmallVector<Value>(op->getResults())
                             : SmallVector<Value>(op.getDpsInits());
}

static bool canBeRoot(linalg::LinalgOp op) {
  // A body with buffers of its own holds more loops.
  return !op->walk([](memref::AllocOp) {
              return WalkResult::interrupt();
            }).wasInterrupted() &&
         llvm::all_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
           return op.getMatchingIndexingMap(&init).isProjectedPermutation();
         });
}

/// Empty if anything else in the kernel has an effect, other than a read.
static SmallVector<Nest> listNests(func::FuncOp kernel) {
  SmallVector<Nest> nests;
  for (Operation &step : llvm::reverse(kernel.front())) {
    auto op = dyn_cast<linalg::LinalgOp>(step);
    if (!op) {
      if (!isMemoryEffectFree(&step) &&
          !hasSingleEffect<MemoryEffects::Read>(&step))
        return {};
    } else if (!nests.empty() && isa<linalg::FillOp, linalg::CopyOp>(step) &&
               llvm::is_contained(nests[0].root.getDpsInits(),
                                  getWritten(op)[0])) {
      nests[0].starts.insert(nests[0].starts.begin(), op);
    } else if (canBeRoot(op)) {
      nests.insert(nests.begin(), Nest{op});
    } else {
      return {};
    }
  }
  return nests;
}

/// How many leading axes of an operand are the leading loops of its op.
static unsigned countLeadingLoops(OpOperand &operand) {
  AffineMap map = cast<linalg::LinalgOp>(operand.getOwner())
                      .getMatchingIndexingMap(&operand);
  unsigned count = 0;
  while (count < map.getNumResults() &&
         map.getResult(count) == getAffineDimExpr(count, map.getContext()))
    ++count;
  return count;
}

static std::optional<unsigned> countRowLoops(ArrayRef<Nest> nests) {
  unsigned rowLoops = UINT_MAX;
  // Only what two nests share shows that they have the same number of rows.
  llvm::IntEqClasses linked(nests.size());
  for (auto [position, nest] : llvm::enumerate(nests)) {
    linalg::LinalgOp writer = nest.root;
    for (auto [init, written] :
         llvm::zip(writer.getDpsInitsMutable(), getWritten(writer))) {
      // Other views of a buffer would hide what reads it.
      if (isa<MemRefType>(written.getType()) && !isa<BlockArgument>(written))
        return std::nullopt;
      rowLoops = std::min(rowLoops, countLeadingLoops(init));
      for (OpOperand &use : written.getUses()) {
        Operation *user = use.getOwner();
        if (&use == &init ||
            isa<tensor::DimOp, memref::DimOp, func::ReturnOp>(user) ||
            llvm::is_contained(nest.starts, user))
          continue;
        const Nest *reader = llvm::find_if(
            nests, [&](const Nest &each) { return each.root == user; });
        if (reader == nests.end() || reader <= &nest ||
            cast<linalg::LinalgOp>(user).isDpsInit(&use))
          return std::nullopt;
        linked.join(position, reader - nests.begin());
        rowLoops = std::min(rowLoops, countLeadingLoops(use));
      }
    }
  }
  linked.compress();
  if (linked.getNumClasses() == nests.size())
    return 0;
  if (linked.getNumClasses() > 1 || rowLoops == 0)
    return std::nullopt;
  return rowLoops;
}

std::optional<Nests> diecast::findNests(func::FuncOp kernel) {
  Nests nests{listNests(kernel)};
  if (nests.all.empty())
    return std::nullopt;
  std::optional<unsigned> rowLoops =
      nests.all.size() == 1 ? 0 : countRowLoops(nests.all);
  if (!rowLoops)
    return std::nullopt;
  nests.rowLoops = *rowLoops;
  return nests;
}
