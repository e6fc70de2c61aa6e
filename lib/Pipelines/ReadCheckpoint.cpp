// Compares a model's parameters with a checkpoint's headers.

#include "Pipelines/ReadCheckpoint.h"

#include "Dialect/IR/Annotations.h"
#include "Dialect/Transforms/Constants.h"
#include "diecast/Checkpoint/Checkpoint.h"
#include "diecast/Support/Error.h"

using namespace mlir;
using namespace diecast;

/// Throws Error.
static void markFormats(func::FuncOp entry, ArrayRef<Parameter> parameters,
                        const std::string &weights) {
  // A checkpoint need not have what the model never reads.
  SmallVector<Parameter> used =
      llvm::filter_to_vector(parameters, [](const Parameter &p) {
        return !p.argument.use_empty() && !getConstantValue(p);
      });
  std::vector<TensorRequest> requests;
  for (Parameter &parameter : used)
    requests.push_back({parameter.names, parameter.op.getType().getShape()});
  std::vector<FileTensor> tensors =
      findTensors(openCheckpoint(weights), requests);
  for (auto [parameter, tensor] : llvm::zip(used, tensors))
    if (DType type = tensor.getElementType().type; isFp8(type))
      entry.setArgAttr(parameter.argument.getArgNumber(), annotation::format,
                       StringAttr::get(entry.getContext(), getName(type)));
}

namespace {

struct ReadCheckpointPass
    : PassWrapper<ReadCheckpointPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReadCheckpointPass)

  explicit ReadCheckpointPass(std::string weights)
      : weights(std::move(weights)) {}

  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
    if (failed(parameters))
      return signalPassFailure();
    try {
      markFormats(entry, *parameters, weights);
    } catch (const Error &error) {
      emitError(UnknownLoc::get(&getContext()), error.what());
      signalPassFailure();
    }
  }

  std::string weights;
};

} // namespace

std::unique_ptr<Pass> diecast::createReadCheckpointPass(std::string weights) {
  return std::make_unique<ReadCheckpointPass>(std::move(weights));
}
