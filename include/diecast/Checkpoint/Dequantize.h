// Reads a checkpoint for another loader, which matches names to a model itself.

#ifndef DIECAST_CHECKPOINT_DEQUANTIZE_H
#define DIECAST_CHECKPOINT_DEQUANTIZE_H

#include "diecast/Checkpoint/SavedTensor.h"
#include "diecast/Checkpoint/Unused.h"

namespace diecast {

/// Every tensor under its own name, each in fp8 with its scales. Empty if none
/// is in fp8. Throws Error, also for a config that Diecast does not know.
std::vector<SavedTensor> listWithScales(const Checkpoint &checkpoint);

/// Checks the tensors that the loader did not take. It gives their `names` as
/// the model would have them. Throws Error.
void checkLeftOver(const Checkpoint &checkpoint,
                   std::span<const ModelTensor> model,
                   std::span<const std::string> names);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_DEQUANTIZE_H
