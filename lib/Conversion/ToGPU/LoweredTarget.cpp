// Tells which GPU a module of kernels was lowered for.

#include "diecast/Conversion/LoweredTarget.h"

#include "ToGPU/Emit/TargetInfo.h"

using namespace mlir;
using namespace diecast;

const gpuabi::Target *diecast::findLoweredTarget(gpu::GPUModuleOp kernels) {
  ArrayAttr written = kernels.getTargetsAttr();
  if (!written || written.size() != 1)
    return nullptr;
  // A module for another vendor has not loaded the dialect that describes ours.
  MLIRContext *context = kernels.getContext();
  DialectRegistry registry;
  emit::TargetInfo::getDependentDialects(registry);
  if (!llvm::is_contained(registry.getDialectNames(),
                          written[0].getDialect().getNamespace()))
    return nullptr;
  for (const gpuabi::Target &chip : gpuabi::targets)
    if (emit::TargetInfo::create(chip)->describe(context) == written[0])
      return &chip;
  return nullptr;
}
