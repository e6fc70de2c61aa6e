// `diecast manifest`: the formats and offsets in which weights are sent.

#include "Commands.h"

#include "Destinations.h"
#include "Source.h"
#include "diecast/Target/Manifest.h"

using namespace mlir;

LogicalResult diecast::manifestCommand(const Arguments &arguments) {
  prepareText(arguments);
  Source source(arguments.model);
  ModuleOp module = source.getModule();
  if (failed(decideToDescribe(module, arguments)))
    return failure();
  FailureOr<Manifest> manifest = buildManifest(module, arguments.role);
  if (failed(manifest))
    return failure();
  checkStrict(arguments.job.strict, source.getNumWarnings());
  writeOutput(arguments, manifest->print());
  return success();
}
