// Describes a fused GEMM to the CPU's kernels, and calls them.

#include "ToHost/Products.h"

#include "ToHost/Request.h"
#include "diecast/Artifact/HostABI.h"
#include "diecast/Dialect/IR/GemmWindow.h"

using namespace mlir;

namespace diecast::host {

static int64_t getNumber(Type type) {
  return int64_t(*getDType(getElementTypeOrSelf(type)));
}

static hostabi::Product describe(FusedGemmOp op, const Weight &weight) {
  WeightWindow window = getWindow(op);
  WeightMatrix matrix = *WeightMatrix::get(weight.encoding, window);
  int64_t rowsPerRank = weight.slot.rowsPerRank;
  return {.numShards = weight.numShards,
          .n = window.n,
          .k = window.k,
          .axis = window.axis,
          .firstRow = window.firstRow,
          .firstColumn = window.firstColumn,
          .compute = getNumber(op.getCompute()),
          .output = getNumber(op.getOutput()),
          .inputType = getNumber(op.getInput().getType()),
          .biasType = op.getBias() ? getNumber(op.getBias().getType()) : 0,
          .resultType = getNumber(op.getType()),
          .element = int64_t(weight.encoding.format.element),
          .rowsPerShard = (window.isStack ? 1 : rowsPerRank) * matrix.innerRows,
          .columns = matrix.columns,
          .scaleBytes = matrix.scales->bytes,
          .scaleRows = matrix.scales->rows,
          .scaleColumns = matrix.scales->columns,
          .scalesPerExpert = matrix.scales->perExpert,
          .layerRows = matrix.scales->layerRows,
          .numExperts = window.isStack ? weight.slot.rows : 0,
          .expertsPerShard = window.isStack ? rowsPerRank : 0};
}

void callCpuKernels(Symbols &symbols, Product &product) {
  using Fields = hostabi::Product;
  FusedGemmOp op = product.getOp();
  ImplicitLocOpBuilder b(op.getLoc(), product.function.front().getTerminator());
  SmallVector<Value> addresses = llvm::map_to_vector(
      product.weightBuffers, [&](Value buffer) { return toI64(b, buffer); });
  Request request(b, describe(op, *product.weight), product.weight.get(),
                  addresses);
  request.set(offsetof(Fields, m),
              countElements(b, product.buffers.lookup(Value(op.getInput())),
                            op.getType().getRank() - 1));
  const std::pair<size_t, Value> operands[] = {
      {offsetof(Fields, input), op.getInput()},
      {offsetof(Fields, bias), op.getBias()},
      {offsetof(Fields, experts), op.getExperts()},
      {offsetof(Fields, result), op.getInit()}};
  for (auto [field, operand] : operands)
    if (operand)
      request.set(field, toI64(b, product.buffers.lookup(operand)));
  Value answer = symbols.call(b, "diecastHostMultiply", request.getAddress());
  if (product.hasExperts)
    checkExperts(b, answer);
}

} // namespace diecast::host
