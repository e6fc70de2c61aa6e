// Pairs backward ops with the forward ones whose dtypes they take.

#include "diecast/Dialect/Analysis/Backward.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;
using namespace diecast;

static Attribute getScope(Operation *op) {
  return getInherited(op, annotation::scope);
}

static Operation *getReader(UseOp use) { return getConsumer(use).getOwner(); }

/// What a contraction's two operands are views of.
static std::array<Value, 2> getFactors(Operation *op) {
  return {getViewRoot(op->getOperand(0)), getViewRoot(op->getOperand(1))};
}

static bool shareFactor(Operation *a, Operation *b) {
  return llvm::any_of(getFactors(a), [&](Value factor) {
    return llvm::is_contained(getFactors(b), factor);
  });
}

/// Of the forward uses that are of its kind, the one in its scope, or else the
/// first.
static UseOp findForwardMatch(UseOp use, ArrayRef<UseOp> forward) {
  UseOp first;
  for (UseOp candidate : forward) {
    if (candidate.getKind() != use.getKind())
      continue;
    if (getScope(getReader(candidate)) == getScope(getReader(use)))
      return candidate;
    first = first ? first : candidate;
  }
  return first;
}

/// The use whose input `contraction` reads again, or else the one in its scope.
/// There is none for a product that only sums an embedding's rows.
static UseOp findWeight(Operation *contraction, ArrayRef<UseOp> forward) {
  UseOp found;
  int best = 0;
  for (UseOp use : forward) {
    Operation *reader = getReader(use);
    int score = 2 * (use.getKind() == Kind::Weight &&
                     shareFactor(contraction, reader)) +
                (use.getKind() == Kind::Weight &&
                 getScope(contraction) == getScope(reader));
    if (score > best)
      std::tie(found, best) = std::pair(use, score);
  }
  return found;
}

namespace {

class Pairer {
public:
  Pairer(func::FuncOp entry, const Phases &phases)
      : entry(entry), phases(phases) {}

  Backward run(ArrayRef<Attention> attentions) {
    // A use with none to follow stands for itself, as in a function that
    // returns no loss.
    for (UseOp use : entry.getOps<UseOp>()) {
      SmallVector<UseOp> &earlier = forward[getName(use)];
      if (UseOp forward =
              phases.isBackward(use) ? findForwardMatch(use, earlier) : nullptr)
        result.uses[use] = forward;
      else
        earlier.push_back(use);
    }
    pairAttentions(attentions);
    for (auto [name, gradient] : getGradients(entry))
      pairGradient(gradient->get(), forward[name]);
    return std::move(result);
  }

private:
  StringAttr getName(UseOp use) const {
    return getParameterName(
        entry, cast<BlockArgument>(use.getSource()).getArgNumber());
  }

  bool isUnpaired(Operation *op) const {
    return isContraction(op) && phases.isBackward(op) && !getWeightUse(op) &&
           !paired.contains(op);
  }

  /// Each of the four reads one of q, k, v and the probabilities. Where q, k
  /// and v are slices of one projection, that is what they are views of.
  void pairAttentions(ArrayRef<Attention> attentions) {
    DenseMap<Value, size_t> owners;
    for (auto [index, attention] : llvm::enumerate(attentions))
      for (Operation *op : attention.contractions)
        for (Value factor : getFactors(op))
          owners.try_emplace(factor, index);
    result.attentions.resize(attentions.size());
    entry.walk([&](Operation *op) {
      if (!isUnpaired(op))
        return;
      for (Value factor : getFactors(op))
        if (auto owner = owners.find(factor);
            owner != owners.end() && paired.insert(op).second)
          result.attentions[owner->second].push_back(op);
    });
  }

  void pairGradient(Value gradient, ArrayRef<UseOp> uses) {
    if (llvm::none_of(uses,
                      [](UseOp use) { return use.getKind() == Kind::Weight; }))
      return;
    for (Operation *op : findSources(gradient))
      if (isUnpaired(op))
        if (UseOp weight = findWeight(op, uses))
          result.weightGradients.try_emplace(op, weight);
  }

  func::FuncOp entry;
  const Phases &phases;
  /// The forward uses of each parameter.
  DenseMap<StringAttr, SmallVector<UseOp>> forward;
  DenseSet<Operation *> paired;
  Backward result;
};

} // namespace

Backward diecast::pairBackward(func::FuncOp entry, const Phases &phases,
                               ArrayRef<Attention> attentions) {
  return Pairer(entry, phases).run(attentions);
}
