// Saves the weights that came as constants.

#include "diecast/Target/PackConstants.h"

#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/MemoryFile.h"

#include <list>

using namespace mlir;
using namespace diecast;

FailureOr<std::string> diecast::packConstants(ModuleOp module) {
  FailureOr<std::vector<Parameter>> parameters =
      getSharedParameters(getEntries(module));
  if (failed(parameters))
    return failure();
  std::list<std::string> bytes;
  std::vector<TensorView> tensors;
  for (const Parameter &parameter : *parameters)
    if (ElementsAttr value = getConstantValue(parameter))
      tensors.push_back({parameter.names.front(),
                         {*getDType(value.getType())},
                         value.getShapedType().getShape(),
                         bytes.emplace_back(getBytes(value)).data()});
  if (tensors.empty())
    return std::string();
  try {
    MemoryFile file("the constants", "");
    writeSafetensors(tensors, file.getPath());
    return readFile(file.getPath());
  } catch (const Error &error) {
    return emitError(module.getLoc(), error.what());
  }
}
