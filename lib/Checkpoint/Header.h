// The header of a safetensors file, and the limits on it and on an index.

#ifndef DIECAST_LIB_CHECKPOINT_HEADER_H
#define DIECAST_LIB_CHECKPOINT_HEADER_H

#include "diecast/Numerics/Tensor.h"

namespace diecast {

/// The limit of the format's own implementation. It serves for an index too.
constexpr int64_t maxHeaderBytes = 100'000'000;
/// In one file or index.
constexpr int64_t maxTensors = 1'000'000;

/// What comes before the data, if `tensors` follow in this order. Their data is
/// not read. transformers wants the mark of a file `forPyTorch`. Throws Error.
std::string printHeader(std::span<const TensorView> tensors, bool forPyTorch);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINT_HEADER_H
