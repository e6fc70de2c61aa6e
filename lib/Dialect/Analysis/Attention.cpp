// Finds attention by its structure.

#include "diecast/Dialect/Analysis/Attention.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Shardings.h"
#include "diecast/Dialect/Analysis/Uses.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace diecast;

static bool exponentiates(Operation *op) {
  return isa<linalg::SoftmaxOp>(op) ||
         op->walk([](Operation *nested) {
             return isa<math::ExpOp, math::Exp2Op>(nested)
                        ? WalkResult::interrupt()
                        : WalkResult::advance();
           }).wasInterrupted();
}

/// The contractions of activations that reach `probabilities` through an
/// exponential.
static SmallVector<Operation *> findScores(Value probabilities) {
  SmallVector<Value> exponentials;
  for (Operation *op : findSources(probabilities))
    if (op->getNumResults() > 0 && exponentiates(op))
      exponentials.push_back(op->getResult(0));
  auto products =
      llvm::filter_to_vector(findSources(exponentials), [](Operation *op) {
        return isContraction(op) && !getWeightUse(op);
      });
  // Beside QK^T, a product that no projection feeds is a bias of positions.
  auto projected = llvm::filter_to_vector(products, [](Operation *op) {
    return llvm::any_of(findSources(op->getOperands()), getWeightUse);
  });
  return projected.empty() ? products : projected;
}

/// Whether `op` multiplies or divides elementwise, as a gate or a late
/// normalisation does. An addition would be the residual, which ends attention.
static bool scales(Operation *op) {
  auto elementwise = dyn_cast<linalg::LinalgOp>(op);
  return elementwise && elementwise.isAllParallelLoops() &&
         op->getNumResults() == 1 &&
         isa_and_present<arith::MulFOp, arith::DivFOp>(elementwise.getBlock()
                                                           ->getTerminator()
                                                           ->getOperand(0)
                                                           .getDefiningOp());
}

/// Adds the weights that take `value`, only rearranged or scaled.
static void findOutputProjections(Value value, SetVector<UseOp> &projections) {
  for (OpOperand &use : value.getUses()) {
    Operation *op = use.getOwner();
    if (UseOp weight = getWeightUse(op))
      projections.insert(weight);
    else if (feedsView(use) || scales(op) || isSharding(op) ||
             isa<tensor::ConcatOp, tensor::InsertSliceOp>(op))
      findOutputProjections(op->getResult(0), projections);
    // torch-mlir writes some dynamic reshapes as copies, element by element.
    else if (auto copy = dyn_cast<linalg::GenericOp>(op->getParentOp());
             copy && copy.getNumResults() == 1 && isa<tensor::ExtractOp>(op) &&
             copy.getBody()->back().getOperand(0) == op->getResult(0))
      findOutputProjections(copy.getResult(0), projections);
    else if (isa<scf::YieldOp>(op) && isa<scf::ForOp>(op->getParentOp()))
      findOutputProjections(
          op->getParentOp()->getResult(use.getOperandNumber()), projections);
  }
}

SmallVector<Attention> diecast::findAttentions(func::FuncOp entry,
                                               const Phases &phases) {
  SmallVector<Attention> attentions;
  entry.walk([&](Operation *op) {
    if (!isContraction(op) || getWeightUse(op) || phases.isBackward(op))
      return;
    for (unsigned operand : {0, 1}) {
      SmallVector<Operation *> found = findScores(op->getOperand(operand));
      if (found.empty())
        continue;
      Attention attention{found, found, {}};
      SmallVector<Value> inputs{op->getOperand(1 - operand)};
      for (Operation *scores : attention.contractions)
        llvm::append_range(inputs, scores->getOperands().take_front(2));
      SetVector<UseOp> projections;
      for (Operation *source : findSources(inputs))
        if (UseOp weight = getWeightUse(source))
          projections.insert(weight);
      findOutputProjections(op->getResult(0), projections);
      projections.remove_if([&](UseOp use) { return phases.isBackward(use); });
      attention.contractions.push_back(op);
      attention.projections.assign(projections.begin(), projections.end());

      // Heads that are written out one by one are still one attention.
      if (!attentions.empty() && !projections.empty() &&
          attentions.back().projections == attention.projections) {
        attentions.back().contractions.append(attention.contractions);
        attentions.back().scores.append(attention.scores);
      } else {
        attentions.push_back(std::move(attention));
      }
      return;
    }
  });
  return attentions;
}
