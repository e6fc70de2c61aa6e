// Compares a model's parameters with a checkpoint's headers.

#include "ReadCheckpoint.h"

#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Dialect/Transforms/Import/Fp8Parameters.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

using namespace mlir;
using namespace diecast;

/// Throws Error.
static void markFormats(ArrayRef<func::FuncOp> entries,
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

  auto module = entries.front()->getParentOfType<ModuleOp>();
  DenseMap<StringAttr, StringAttr> formats;
  std::vector<std::string> unmatched;
  for (auto [parameter, tensor] : llvm::zip(used, saved.tensors)) {
    if (!tensor || !tensor->isQuantised())
      continue;
    if (getTypedFormat(
            cast<func::FuncOp>(parameter.argument.getOwner()->getParentOp()),
            parameter.argument.getArgNumber())) {
      if (tensor->isScaled())
        throw Error(concat(
            tensor->describe(),
            " has scales beside it, but the model takes it as plain fp8 and "
            "takes no such scales; name the argument that scales it '",
            tensor->getParts().front().scales->name, "'"));
      continue;
    }
    if (std::optional<Format> format =
            tensor->findFormat(parameter.op.getChannels()))
      formats[parameter.op.getTensorName()] =
          StringAttr::get(module.getContext(), format->getName());
    else
      unmatched.push_back(parameter.names.front());
  }
  for (func::FuncOp entry : entries)
    for (unsigned index : llvm::seq(entry.getNumArguments()))
      if (StringAttr format = formats.lookup(getParameterName(entry, index)))
        entry.setArgAttr(index, annotation::format, format);
  if (!unmatched.empty())
    addWarning(module, "foreign-scales",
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
    auto entries = requireStage(getOperation(), "reading a checkpoint",
                                {"diecast-import"});
    if (failed(entries))
      return signalPassFailure();
    FailureOr<std::vector<Parameter>> parameters =
        getSharedParameters(*entries);
    if (failed(parameters))
      return signalPassFailure();
    try {
      markFormats(*entries, *parameters, weights, needsBuffers);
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
