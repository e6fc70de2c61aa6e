// What a diecast.merged_gemm may hold.

#include "diecast/Dialect/IR/Dialect.h"

#include "diecast/Dialect/IR/GemmWindow.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace diecast;

SmallVector<FusedGemmOp> MergedGemmOp::getProducts() {
  return llvm::to_vector(getOps<FusedGemmOp>());
}

DispatchOp MergedGemmOp::getEpilogue() {
  return dyn_cast_if_present<DispatchOp>(getBody()->back().getPrevNode());
}

bool MergedGemmOp::canMerge(FusedGemmOp first, FusedGemmOp second) {
  auto getTraits = [](FusedGemmOp op) {
    const Encoding &weight = op.getWeight().getType().getEncoding();
    WeightMatrix matrix = getWeightMatrix(op);
    // This decides whether scales multiply the weights or the finished sums.
    int64_t positionsPerScale = matrix.scales->getExtent(op.getAxis());
    return std::tuple(op.getInput(), op.getAxis(), op.getCompute(),
                      op.getOutput(), op.getType().getElementType(),
                      weight.format, matrix.columns, positionsPerScale);
  };
  return !first.getExperts() && !second.getExperts() &&
         getTraits(first) == getTraits(second);
}

static bool flattens(Operation *op) {
  return isa_and_present<tensor::CollapseShapeOp, tensor::CastOp>(op);
}

static LogicalResult verifyEpilogue(MergedGemmOp op, ValueRange products) {
  DispatchOp epilogue = op.getEpilogue();
  auto isFlat = [](Type type) {
    return isa<TensorType>(type) && hasPlainFloats(type) &&
           cast<TensorType>(type).getShape().equals(ShapedType::kDynamic);
  };
  if (epilogue.getNumResults() != 1 ||
      !llvm::all_of(epilogue->getOperandTypes(), isFlat))
    return op.emitOpError("needs an epilogue with one result, on float "
                          "tensors of one dynamic axis");
  if (products.size() > 2)
    return op.emitOpError("needs one or two products for an epilogue, found ")
           << products.size();
  SmallVector<Value> sources;
  for (Value input : epilogue.getInputs()) {
    while (flattens(input.getDefiningOp()))
      input = input.getDefiningOp()->getOperand(0);
    if (sources.size() < products.size() ||
        input.getParentBlock() == op.getBody())
      sources.push_back(input);
  }
  if (!llvm::equal(sources, products) || !llvm::all_equal(products.getTypes()))
    return op.emitOpError("needs an epilogue that takes the products first, "
                          "and those of one type");
  return success();
}

LogicalResult MergedGemmOp::verifyRegions() {
  auto isInside = [&](Value value) {
    return value.getParentBlock() == getBody();
  };
  SmallVector<Value> products;
  DispatchOp epilogue = getEpilogue();
  for (Operation &op : getBody()->without_terminator()) {
    auto product = dyn_cast<FusedGemmOp>(op);
    if (!product && &op != epilogue && !flattens(&op))
      return emitOpError("cannot hold this '") << op.getName() << "'";
    if (!product)
      continue;
    if (product.getExperts())
      return emitOpError("cannot hold a product with experts");
    if (!canMerge(getProducts().front(), product))
      return emitOpError("needs products that agree in their input, axis, "
                         "dtypes, and their weights' format, columns and "
                         "scales along that axis");
    if (llvm::any_of(product->getOperands(), isInside))
      return emitOpError("needs products whose operands come from outside it");
    products.push_back(product.getResult());
  }
  if (products.empty())
    return emitOpError("needs a diecast.fused_gemm");
  if (epilogue && failed(verifyEpilogue(*this, products)))
    return failure();
  ValueRange results =
      epilogue ? ValueRange(epilogue.getResults()) : ValueRange(products);
  if (!llvm::equal(getBody()->back().getOperands(), results) ||
      results.getTypes() != getResultTypes())
    return emitOpError("must give its epilogue's result, or else its products");
  return success();
}
