// Chooses how to save scales and describe them, so that other tools load them.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_CONVENTION_H
#define DIECAST_LIB_CHECKPOINTWRITER_CONVENTION_H

#include "Layout.h"
#include "diecast/CheckpointWriter/Convert.h"

namespace diecast {

struct Convention {
  ScaleStyle scales = {"_scale", {}};
  /// The `quantization_config` as JSON, or empty.
  std::string quantization;
  /// What other tools will not load, and why.
  std::vector<std::string> warnings;
};

Convention chooseConvention(std::span<const ConvertedTensor> tensors,
                            std::span<const CopiedTensor> copies,
                            const ModuleClasses &classes);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_CONVENTION_H
