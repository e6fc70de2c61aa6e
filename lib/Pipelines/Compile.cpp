// Compiles a model to an artifact.

#include "diecast/Pipelines/Compile.h"

#include "Dialect/Transforms/Constants.h"
#include "Pipelines/DeviceCode.h"
#include "Pipelines/ExportSchedule.h"
#include "Pipelines/NativeCode.h"
#include "Support/MemoryFile.h"
#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Error.h"

#include <list>

using namespace mlir;
using namespace diecast;

FailureOr<std::string> diecast::packConstants(ModuleOp module) {
  func::FuncOp entry = findEntry(module);
  FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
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
    return emitError(entry.getLoc(), error.what());
  }
}

FailureOr<Artifact> diecast::compile(ModuleOp module,
                                     const PipelineOptions &options) {
  if (std::string problem = checkTarget(options.target); !problem.empty())
    return emitError(UnknownLoc::get(module.getContext()), problem);
  PassManager passes(module.getContext());
  buildPipeline(passes, options);
  if (failed(passes.run(module)))
    return failure();

  Operation *kernels = &module.getBody()->back();
  FailureOr<schedule::Schedule> schedule =
      exportSchedule(findEntry(module), kernels);
  FailureOr<std::string> constants = packConstants(module);
  if (failed(schedule) || failed(constants))
    return failure();
  Artifact artifact{.schedule = std::move(*schedule),
                    .constants = std::move(*constants)};
  artifact.schedule.target = options.target;
  auto onDevice = dyn_cast<gpu::GPUModuleOp>(kernels);
  if (failed(onDevice ? buildDeviceCode(onDevice, options.assemble, artifact)
                      : buildNativeCode(cast<ModuleOp>(kernels), artifact)))
    return failure();
  return artifact;
}
