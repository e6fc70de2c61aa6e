// What generated GPU kernels and the runtime agree on.
//
// A kernel's grid and blocks have one dimension. Its arguments, of 8 bytes
// each, are in this order:
//
//   the address of each input, then of each result; all aligned to 16 bytes
//   each size
//   for each parameter that the launch reads:
//     const Shard *shards   one for each rank; a single one if it is whole
//     rowsPerShard          at least 1; row r is in shards[r / rowsPerShard]
//     localRow              the first row of this rank's own shard
//     epoch                 what Shard::ready must reach
//   if the kernel has a box:
//     const CUtensorMap *maps   the input's, then for each rank in turn that of
//                               its shard of each parameter; a map that is not
//                               needed, or of an empty shard, is left zero
//   Status *status
//   step                    the launch's position in the schedule

#ifndef DIECAST_ARTIFACT_GPUABI_H
#define DIECAST_ARTIFACT_GPUABI_H

#include "diecast/Artifact/GpuTarget.h"

namespace diecast::gpuabi {

/// The cost model of `--gather auto`. A GPU does not cache its peers' memory,
/// so every read of it crosses the link, and a copy crosses once. A parameter
/// is staged if launches read more than this many times its elements while its
/// group is held.
inline constexpr double mostDirectReads = 1.05;

/// Of a shard's data. TMA asks for it where it swizzles.
inline constexpr int64_t shardAlignment = 128;

/// Where one rank's rows of a parameter can be read: in their owner's memory,
/// or in a copy. The fields are device addresses.
struct Shard {
  /// Nothing past the shard's last row is read.
  uint64_t data = 0;
  /// Those that ShardLayout gives this rank.
  uint64_t scales = 0;
  /// 0, or a uint32_t flag. Data and scales are read only after it has reached
  /// the epoch, as a signed difference.
  uint64_t ready = 0;
  uint64_t reserved = 0;
};

/// One rank's memory for its kernels' own use. They run one at a time.
struct Status {
  static constexpr uint64_t noFailure = ~uint64_t(0);
  static constexpr int64_t numTickets = 512;

  /// The least `step << 32 | position in Kernel::failures` that any thread has
  /// met, kept by atomic minimum.
  uint64_t failure = noFailure;
  /// How long a kernel waits for a flag before it fails.
  uint64_t timeoutNanoseconds = 0;
  /// Count the blocks that have finished their part of a split sum. A kernel
  /// leaves them zero.
  uint32_t tickets[numTickets] = {};
};

} // namespace diecast::gpuabi

#endif // DIECAST_ARTIFACT_GPUABI_H
