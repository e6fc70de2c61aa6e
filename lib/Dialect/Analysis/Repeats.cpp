// Finds the ops with which a backward pass computes forward values again.

#include "diecast/Dialect/Analysis/Repeats.h"

#include "mlir/IR/IRMapping.h"

#include <unordered_map>

using namespace mlir;
using namespace diecast;

namespace {

/// Maps each value to the first that is computed in the same way.
class Numbering {
public:
  /// Gives the first op that is equal to `op`, which may be `op` itself.
  Operation *add(Operation *op) {
    if (auto use = dyn_cast<UseOp>(op)) {
      firsts.map(use.getResult(), use.getSource());
      return op;
    }
    SmallVector<Operation *> &candidates = byHash[hash(op)];
    for (Operation *earlier : candidates)
      if (areEqual(earlier, op)) {
        firsts.map(op->getResults(), earlier->getResults());
        return earlier;
      }
    candidates.push_back(op);
    return op;
  }

private:
  /// Upstream's hash leaves out regions, whose reads tell layers apart.
  size_t hash(Operation *op) const {
    llvm::hash_code code = OperationEquivalence::computeHash(
        op, [](Value) { return llvm::hash_code(0); },
        OperationEquivalence::ignoreHashValue,
        OperationEquivalence::IgnoreLocations);
    op->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        if (operand.getParentBlock() == op->getBlock())
          code = llvm::hash_combine(code, firsts.lookupOrDefault(operand));
    });
    return code;
  }

  bool areEqual(Operation *a, Operation *b) const {
    IRMapping inner;
    return OperationEquivalence::isEquivalentTo(
        a, b,
        [&](Value x, Value y) {
          return success(inner.lookupOrNull(x) == y ||
                         firsts.lookupOrDefault(x) ==
                             firsts.lookupOrDefault(y));
        },
        [&](Value x, Value y) { inner.map(x, y); },
        OperationEquivalence::IgnoreLocations);
  }

  IRMapping firsts;
  std::unordered_map<size_t, SmallVector<Operation *>> byHash;
};

} // namespace

Repeats diecast::findRepeats(func::FuncOp entry, const Phases &phases) {
  Repeats repeats;
  if (!phases.followsForward(entry.front().getTerminator()))
    return repeats;
  Numbering numbering;
  for (Operation &op : entry.front().without_terminator())
    if (Operation *first = numbering.add(&op);
        phases.isBackward(&op) && !phases.isBackward(first))
      repeats[&op] = first;
  return repeats;
}
