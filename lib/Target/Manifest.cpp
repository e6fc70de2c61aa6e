// Reads a manifest from IR to which a policy has been applied.

#include "diecast/Target/Manifest.h"

#include "diecast/Dialect/Analysis/Groups.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Support/Error.h"

using namespace mlir;
using namespace diecast;

static Encoding getEncoding(ParamOp op, Manifest::Role role) {
  if (FormatAttr format =
          role == Manifest::Role::Wire ? op.getWireAttr() : op.getStorageAttr())
    return op.getEncoding(format);
  return {op.getType().getShape().vec(), {*getDType(op.getType())}, {}};
}

FailureOr<Manifest> diecast::buildManifest(ModuleOp module,
                                           Manifest::Role role) {
  SmallVector<func::FuncOp> entries = getEntries(module);
  if (entries.empty())
    return emitError(module.getLoc(),
                     "a manifest needs the result of diecast-apply-policy");
  FailureOr<std::vector<Parameter>> parameters = getSharedParameters(entries);
  if (failed(parameters))
    return failure();
  std::vector<Manifest::Tensor> tensors;
  for (Parameter &parameter : *parameters)
    tensors.push_back(
        {.name = parameter.names.front(),
         .aliases = {parameter.names.begin() + 1, parameter.names.end()},
         .encoding = getEncoding(parameter.op, role),
         .group = getGroupName(parameter),
         .isBuffer = parameter.isBuffer,
         .failOnOverflow =
             !parameter.op.getStorage() || parameter.op.getFailOnOverflow()});
  try {
    return Manifest(role, std::move(tensors));
  } catch (const Error &error) {
    return emitError(entries.front().getLoc(), error.what());
  }
}
