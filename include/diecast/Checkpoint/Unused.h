// Refuses the saved tensors that a model does not take, but that it could not
// do without: those of a quantisation scheme, or of another model.

#ifndef DIECAST_CHECKPOINT_UNUSED_H
#define DIECAST_CHECKPOINT_UNUSED_H

#include "diecast/Checkpoint/Config.h"
#include "diecast/Checkpoint/Safetensors.h"

namespace diecast {

/// One name of a model's tensor, as the checkpoint spells it.
struct ModelTensor {
  std::string name;
  std::vector<int64_t> shape = {};
  /// False for one that the model has, and never reads.
  bool isRead = true;
  bool isFp8 = false;
};

/// Unless `model` is `whole`, with its unread tensors, only what lies beside an
/// fp8 tensor can be judged. An unused tensor with no data is judged by its
/// name alone. Throws Error.
void checkUnused(std::span<const ModelTensor> model, bool whole,
                 std::span<const FileTensor> unused, const Config &config);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_UNUSED_H
