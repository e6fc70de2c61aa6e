// Tells the constants that encode positions from those that were trained.

#include "Import/Positions.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Consumers.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

/// A position has at most a frame, a row, a column and one more coordinate.
constexpr int64_t mostCoordinates = 4;
/// BERT masks scores with this number, and other models with lower ones.
constexpr float maskedScore = -1e4;

/// The ops that compute with the elements of `value`, however they are moved,
/// looked up or converted first. With `throughScaling`, also multiplied.
static SmallVector<Operation *> findArithmetic(Value value,
                                               bool throughScaling) {
  SmallVector<Operation *> found;
  SetVector<Value> carriers;
  carriers.insert(value);
  for (size_t next = 0; next < carriers.size(); ++next)
    for (OpOperand &use : carriers[next].getUses()) {
      Operation *op = use.getOwner();
      auto loops = dyn_cast<linalg::LinalgOp>(op);
      if (isa<tensor::DimOp>(op) || isOverwritten(use))
        continue;
      if (isa<linalg::YieldOp>(op) && op->getParentOp()->getNumResults() > 0)
        carriers.insert(op->getParentOp()->getResult(use.getOperandNumber()));
      else if (feedsView(use) ||
               isa<tensor::ConcatOp, tensor::ExtractOp, tensor::ExtractSliceOp,
                   tensor::InsertSliceOp, tensor::ReshapeOp, arith::ExtFOp,
                   arith::TruncFOp, arith::NegFOp, arith::SelectOp>(op) ||
               (throughScaling && isa<arith::MulFOp, arith::DivFOp>(op)))
        carriers.insert(op->getResult(0));
      else if (loops && loops.isAllParallelLoops() &&
               use.getOperandNumber() < loops.getBlock()->getNumArguments())
        carriers.insert(loops.getMatchingBlockArgument(&use));
      else
        found.push_back(op);
    }
  return found;
}

static bool givesAngles(Value value) {
  SmallVector<Operation *> ops = findArithmetic(value, /*throughScaling=*/true);
  return !ops.empty() &&
         llvm::all_of(ops,
                      llvm::IsaPred<math::CosOp, math::SinOp, math::SincosOp>);
}

namespace {

/// What a tensor is computed from.
struct Origin {
  explicit Origin(Value value) {
    add(value);
    for (Operation *source : findSources(value)) {
      product |= isContraction(source);
      source->walk([&](Operation *op) {
        counts |= isa<linalg::IndexOp>(op);
        for (OpOperand &operand : op->getOpOperands())
          if (!isOverwritten(operand) && !isa<tensor::DimOp>(op))
            add(operand.get());
      });
    }
  }

  void add(Value value) {
    if (!isa<TensorType>(value.getType()))
      return;
    bool isFloat = isa<FloatType>(getElementTypeOrSelf(value));
    if (ElementsAttr data; matchPattern(value, m_Constant(&data)))
      (isFloat ? floats : counts) |= !data.isSplat();
    else if (isa<BlockArgument>(value))
      (isFloat ? floats : integerInput) = true;
  }

  bool product = false;
  /// An input, a parameter or a constant of floats.
  bool floats = false;
  bool integerInput = false;
  /// The indices of a loop, or a constant of integers.
  bool counts = false;
};

} // namespace

static bool contractsWithPositions(OpOperand *factor) {
  auto op = cast<linalg::LinalgOp>(factor->getOwner());
  SmallVector<unsigned> sums;
  op.getReductionDims(sums);
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  int64_t depth = 1;
  for (unsigned loop : sums) {
    if (ShapedType::isDynamic(extents[loop]))
      return false;
    depth *= extents[loop];
  }
  Origin other(op->getOperand(1 - factor->getOperandNumber()));
  if (other.product)
    return false;
  if (depth <= mostCoordinates && givesAngles(op->getResult(0)))
    return true;
  // A longer sum over integer inputs is over pixels, or over one-hot tokens.
  return !other.floats && (other.integerInput ? depth == 1 : other.counts);
}

bool diecast::multipliesPositions(Value tensor) {
  SmallVector<OpOperand *> factors =
      llvm::filter_to_vector(findConsumers(tensor), isFactor);
  return factors.empty() ? givesAngles(tensor)
                         : llvm::all_of(factors, contractsWithPositions);
}

/// Whether `op` multiplies queries or keys elementwise. An embedding's rows are
/// multiplied only by constants, masks and their own norms.
static bool scalesActivation(Operation *op) {
  if (!isa<arith::MulFOp>(op))
    return false;
  if (isa<linalg::LinalgOp>(op->getParentOp()))
    op = op->getParentOp();
  return llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
    Value value = operand.get();
    bool isWholeInput =
        isa<BlockArgument>(value) && !viewsParameter(value) &&
        llvm::is_contained(op->getResultTypes(), value.getType());
    return !isOverwritten(operand) && (isWholeInput || Origin(value).product);
  });
}

bool diecast::staysExact(StringRef name, Value tensor, ElementsAttr data) {
  for (StringRef word : {"weight", "kernel", "scale"})
    if (name.ends_with(word))
      return false;
  if (multipliesPositions(tensor))
    return true;
  if (!isFloatMatrix(tensor) || llvm::any_of(findConsumers(tensor), isFactor))
    return false;
  SmallVector<Operation *> ops =
      findArithmetic(tensor, /*throughScaling=*/false);
  return (!ops.empty() && llvm::all_of(ops, scalesActivation)) ||
         llvm::any_of(getFloats(data),
                      [](float value) { return value <= maskedScore; });
}
