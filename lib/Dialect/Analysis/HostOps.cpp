// The upstream ops that passes leave as they are, for a host compiler.

#include "diecast/Dialect/Analysis/HostOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace diecast;

bool diecast::isPlainTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding();
}

std::optional<arith::RoundingMode> diecast::getOtherRounding(Operation *op) {
  auto narrowing = dyn_cast<arith::TruncFOp>(op);
  if (!narrowing ||
      narrowing.getRoundingmode() == arith::RoundingMode::to_nearest_even)
    return std::nullopt;
  return narrowing.getRoundingmode();
}

bool diecast::isLeftToHost(Operation *op) {
  auto isForeign = [](Type type) {
    return !isPlainTensor(type) && isa<ShapedType>(type);
  };
  if (llvm::any_of(op->getOperandTypes(), isForeign) ||
      llvm::any_of(op->getResultTypes(), isForeign) || getOtherRounding(op))
    return true;
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured &&
         llvm::any_of(*structured.getBlock(), [](Operation &scalar) {
           return getOtherRounding(&scalar).has_value();
         });
}
