// Compares a model's parameters with a checkpoint's headers.

#include "ReadCheckpoint.h"

#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

using namespace mlir;
using namespace diecast;

/// Throws Error.
static void markFormats(func::FuncOp entry,
                        MutableArrayRef<Parameter> parameters,
                        const std::string &weights, bool needsBuffers) {
  // A checkpoint need not have what the model never reads.
  auto used = llvm::make_filter_range(
      parameters, [](const Parameter &p) { return !p.argument.use_empty(); });
  std::vector<WeightRequest> requests;
  for (Parameter &parameter : used)
    requests.push_back({parameter.names, parameter.op.getType().getShape(),
                        *getDType(parameter.op.getType()),
                        /*isOptional=*/getConstantValue(parameter) ||
                            (parameter.isBuffer && !needsBuffers)});
  std::vector<std::string> unread;
  for (const Parameter &parameter : parameters)
    if (parameter.argument.use_empty())
      llvm::append_range(unread, parameter.names);
  RestOfModel rest{std::move(unread)};
  SavedWeights saved = findSavedWeights(weights, requests, {}, &rest);

  std::vector<std::string> unmatched;
  for (auto [parameter, tensor] : llvm::zip(used, saved.tensors)) {
    if (!tensor || !isFp8(tensor->getElementType().type))
      continue;
    if (std::optional<Format> format =
            tensor->findFormat(parameter.op.getChannels()))
      entry.setArgAttr(parameter.argument.getArgNumber(), annotation::format,
                       StringAttr::get(entry.getContext(), format->getName()));
    else
      unmatched.push_back(parameter.names.front());
  }
  if (!unmatched.empty())
    addWarning(entry->getParentOfType<ModuleOp>(), "foreign-scales",
               concat("no format groups values as the checkpoint's scales do "
                      "for ",
                      printNames(unmatched),
                      "; they are decoded, and stored in the graph's dtype "
                      "unless a rule says otherwise"));
}

namespace {

struct ReadCheckpointPass
    : PassWrapper<ReadCheckpointPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReadCheckpointPass)

  ReadCheckpointPass(std::string weights, bool needsBuffers)
      : weights(std::move(weights)), needsBuffers(needsBuffers) {}

  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
    if (failed(parameters))
      return signalPassFailure();
    try {
      markFormats(entry, *parameters, weights, needsBuffers);
    } catch (const Error &error) {
      emitError(UnknownLoc::get(&getContext()), error.what());
      signalPassFailure();
    }
  }

  std::string weights;
  bool needsBuffers;
};

} // namespace

std::unique_ptr<Pass> diecast::createReadCheckpointPass(std::string weights,
                                                        bool needsBuffers) {
  return std::make_unique<ReadCheckpointPass>(std::move(weights), needsBuffers);
}
