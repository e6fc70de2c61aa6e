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

/// What a contraction's two operands are views of, in the forward pass if they
/// are computed again.
static std::array<Value, 2> getFactors(Operation *op, const Repeats &repeats) {
  auto find = [&](unsigned index) -> Value {
    Value root = getViewRoot(op->getOperand(index));
    Operation *original = repeats.lookup(root.getDefiningOp());
    return original
               ? original->getResult(cast<OpResult>(root).getResultNumber())
               : root;
  };
  return {find(0), find(1)};
}

static bool shareFactor(Operation *a, Operation *b, const Repeats &repeats) {
  return llvm::any_of(getFactors(a, repeats), [&](Value factor) {
    return llvm::is_contained(getFactors(b, repeats), factor);
  });
}

/// The forward use in the same place, if `use` is of an op that repeats one.
static UseOp findRepeatedUse(UseOp use, const Repeats &repeats) {
  OpOperand &read = getConsumer(use);
  Operation *original = repeats.lookup(read.getOwner());
  return original ? getViewRoot(original->getOperand(read.getOperandNumber()))
                        .getDefiningOp<UseOp>()
                  : nullptr;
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
static UseOp findWeight(Operation *contraction, ArrayRef<UseOp> forward,
                        const Repeats &repeats) {
  UseOp found;
  int best = 0;
  for (UseOp use : forward) {
    Operation *reader = getReader(use);
    int score = 2 * (use.getKind() == Kind::Weight &&
                     shareFactor(contraction, reader, repeats)) +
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
      : entry(entry), phases(phases), repeats(findRepeats(entry, phases)) {}

  Backward run(ArrayRef<Attention> attentions) {
    // A use with none to follow stands for itself, as in a function that
    // returns no loss.
    for (UseOp use : entry.getOps<UseOp>()) {
      SmallVector<UseOp> &earlier = forward[getName(use)];
      UseOp match = findRepeatedUse(use, repeats);
      if (match)
        result.repeats[use] = match;
      else if (phases.isBackward(use))
        match = findForwardMatch(use, earlier);
      if (match)
        result.uses[use] = match;
      else
        earlier.push_back(use);
    }
    for (auto [op, original] : repeats)
      if (isContraction(op))
        result.repeats[op] = original;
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
           !paired.contains(op) && !repeats.contains(op);
  }

  /// Each of the four reads one of q, k, v and the probabilities. Where q, k
  /// and v are slices of one projection, that is what they are views of.
  void pairAttentions(ArrayRef<Attention> attentions) {
    DenseMap<Value, size_t> owners;
    for (auto [index, attention] : llvm::enumerate(attentions))
      for (Operation *op : attention.contractions)
        for (Value factor : getFactors(op, repeats))
          owners.try_emplace(factor, index);
    result.attentions.resize(attentions.size());
    entry.walk([&](Operation *op) {
      if (!isUnpaired(op))
        return;
      for (Value factor : getFactors(op, repeats))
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
        if (UseOp weight = findWeight(op, uses, repeats))
          result.weightGradients.try_emplace(op, weight);
  }

  func::FuncOp entry;
  const Phases &phases;
  Repeats repeats;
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
