// Rewrites each op that multiplies matrices as the launch of a GEMM.

#include "ToGPU/Gemm/Lowering.h"

#include "ToGPU/Gemm/Routes.h"
#include "diecast/Dialect/IR/GemmWindow.h"
#include "llvm/Support/InterleavedRange.h"

using namespace mlir;

namespace diecast::emit {

struct GemmLowering::Step {
  /// What all products share is taken from the first.
  template <typename Op> Step(Op first, Value input, Type output) {
    gemm.axis = first.getAxis();
    gemm.k = cast<ShapedType>(input.getType()).getShape().back();
    gemm.compute = *getDType(input.getType());
    gemm.output = *getDType(output);
    gemm.resultType = first.getType().getElementType();
    operands.inputs.push_back(input);
  }

  /// `traits` are all that the kernel depends on, besides the op's types.
  template <typename Op> Gemm::Product &add(Op op, ArrayRef<Attribute> traits) {
    results.push_back(op.getResult());
    operands.inits.push_back(op.getInit());
    key += getKernelKey(op, traits);
    Gemm::Product &product = gemm.products.emplace_back();
    product.n = op.getType().getShape().back();
    return product;
  }

  LogicalResult addFused(FusedGemmOp op) {
    if (getElementTypeOrSelf(op.getInput()) != op.getCompute())
      return op.emitOpError("needs an input of its compute dtype on a GPU; run "
                            "diecast-schedule with round-inputs=true");
    Gemm::Window window{getWindow(op), op.getWeight().getType().getEncoding(),
                        getWeightMatrix(op)};
    if (window.matrix.rows > longestAxis)
      return emitError(op.getLoc())
             << "a GPU takes matrices of up to " << longestAxis
             << " rows, found " << window.matrix.rows << " in "
             << op.getWeight().getType();
    NamedAttrList traits(cast<DictionaryAttr>(op->getPropertiesAsAttribute()));
    traits.set(op.getOffsetsAttrName(),
               DenseI64ArrayAttr::get(op.getContext(),
                                      {window.rowAxes, window.getRowInLayer(),
                                       window.firstColumn,
                                       window.matrix.scales->layerRows}));
    Gemm::Product &product = add(op, traits.getDictionary(op.getContext()));
    product.parameter = window;
    operands.parameters.push_back(op.getWeight());
    if (Value bias = op.getBias()) {
      product.biasType = getElementTypeOrSelf(bias);
      operands.inputs.push_back(bias);
    }
    return success();
  }

  Gemm gemm;
  GemmOperands operands;
  /// The results of the products' ops.
  Values results;
  std::string key;
};

ValueRange GemmLowering::launch(Step &step) {
  GemmOperands &operands = step.operands;
  Value init = operands.inits[0];
  operands.n =
      e.getExtent(init, cast<ShapedType>(init.getType()).getRank() - 1);
  if (std::optional<Epilogue> &epilogue = step.gemm.epilogue) {
    operands.inputs.append(epilogue->operands);
    operands.inits = {epilogue->createDestination(e, step.results[0])};
    llvm::raw_string_ostream key(step.key);
    key << epilogue->dispatch.getKernelAttr()
        << llvm::interleaved_array(epilogue->positions);
  }
  return launchGemm(e, step.gemm, operands, step.key);
}

void GemmLowering::lowerAlone(Operation *op, Step &step) {
  std::optional<Epilogue> epilogue = findEpilogue(step.results, symbols);
  if (epilogue && makeAvailable(epilogue->operands, op)) {
    Value init = step.operands.inits[0];
    step.gemm.epilogue = epilogue;
    epilogue->replace(launch(step)[0]);
    // What is left only asks for the product's sizes.
    op->getResult(0).replaceAllUsesWith(init);
  } else {
    op->replaceAllUsesWith(launch(step));
  }
  op->erase();
}

LogicalResult GemmLowering::lower(MergedGemmOp op) {
  SmallVector<FusedGemmOp> products = op.getProducts();
  Step step(products[0], products[0].getInput(), products[0].getOutput());
  for (FusedGemmOp product : products)
    if (failed(step.addFused(product)))
      return failure();
  if (op.getEpilogue()) {
    step.gemm.epilogue = findEpilogue(step.results, symbols);
    if (!step.gemm.epilogue)
      return op.emitOpError("needs an epilogue whose kernel is one elementwise "
                            "linalg.generic");
  }
  op.replaceAllUsesWith(launch(step));
  op.erase();
  return success();
}

LogicalResult GemmLowering::lower(FusedGemmOp op) {
  Step step(op, op.getInput(), op.getOutput());
  if (failed(step.addFused(op)))
    return failure();
  if (op.getExperts())
    step.operands.inputs.push_back(sortRows(op));
  lowerAlone(op, step);
  return success();
}

Value GemmLowering::sortRows(FusedGemmOp op) {
  int64_t experts = op.getWeight().getType().getShape()[0];
  Value &sorted = routes[{op.getExperts(), experts}];
  if (sorted)
    return sorted;
  Attribute kernel =
      e.getKernel("route", std::to_string(experts), e.getWarpSize(),
                  [&](Kernel &body) { emitRouting(body, experts); });
  Int rows = e.getExtent(op.getExperts(), 0);
  Value init = tensor::EmptyOp::create(
      e, getAsOpFoldResult(Value(rows + (experts + 1))), e.getI32Type());
  sorted = LaunchOp::create(e, init.getType(), e.getArrayAttr(kernel),
                            Values{e.index(experts)}, op.getExperts(), init,
                            Values{rows}, Values(), Values())
               .getResult(0);
  return sorted;
}

LogicalResult GemmLowering::lower(MatmulOp op) {
  Step step(op, op.getLhs(), op.getType());
  step.add(op, op->getPropertiesAsAttribute());
  step.operands.inputs.push_back(op.getRhs());
  step.operands.batchRank = op.getRhs().getType().getRank() - 2;
  lowerAlone(op, step);
  return success();
}

} // namespace diecast::emit
