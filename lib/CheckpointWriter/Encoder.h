// Streams tensors from a checkpoint into their shards, on many threads.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_ENCODER_H
#define DIECAST_LIB_CHECKPOINTWRITER_ENCODER_H

#include "Layout.h"
#include "SizedFile.h"
#include "diecast/CheckpointWriter/Convert.h"

namespace diecast {

/// Writes all but the header of each shard to its file. Returns each tensor's
/// losses, shard by shard. The bytes do not depend on `threads`. Throws Error.
std::vector<std::vector<Losses>>
encodeShards(std::span<const Shard> shards, std::span<const SizedFile> files,
             int64_t threads, const ProgressFunction &onProgress);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_ENCODER_H
