// Streams tensors from a checkpoint into their shards, on many threads.

#ifndef DIECAST_LIB_CONVERT_ENCODER_H
#define DIECAST_LIB_CONVERT_ENCODER_H

#include "Convert/Convert.h"
#include "Convert/Layout.h"
#include "Convert/SizedFile.h"

namespace diecast {

/// Writes all but the header of each shard to its file. Returns each tensor's
/// losses, shard by shard. The bytes do not depend on `threads`. Throws Error.
std::vector<std::vector<Losses>>
encodeShards(std::span<const Shard> shards, std::span<const SizedFile> files,
             int64_t threads, const ProgressFunction &onProgress);

} // namespace diecast

#endif // DIECAST_LIB_CONVERT_ENCODER_H
