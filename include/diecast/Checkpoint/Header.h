// The header of a safetensors file, and the limits on it and on an index.

#ifndef DIECAST_CHECKPOINT_HEADER_H
#define DIECAST_CHECKPOINT_HEADER_H

#include "diecast/Checkpoint/Safetensors.h"

namespace diecast {

/// The limit of the format's own implementation. It serves for an index too.
constexpr int64_t maxHeaderBytes = 100'000'000;
/// In one file or index.
constexpr int64_t maxTensors = 1'000'000;

/// What comes before the data, if `tensors` follow in this order. Their data is
/// not read. transformers wants the mark of a file `forPyTorch`. Throws Error.
std::string
printHeader(std::span<const TensorView> tensors, bool forPyTorch,
            const std::map<std::string, std::string> &metadata = {});

/// The entry that a header would have for a tensor in memory.
FileTensor viewAsFileTensor(const TensorView &tensor);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_HEADER_H
