// Where a model's weights lie in memory.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_H

#include "Runtime/Memory.h"
#include "Runtime/World.h"
#include "diecast/Numerics/ShardLayout.h"

namespace diecast {

/// A rank's shards hold one packed buffer for each group. What is not sharded
/// is held once in each process.
class Weights {
public:
  struct Placement {
    /// Empty if the parameter is whole; `slot` is then that of a single rank.
    std::optional<schedule::GroupId> group;
    ShardLayout::Slot slot;
  };

  /// A group's packed buffer within a rank's shards.
  struct Extent {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  /// Allocates, but does not load. Collective.
  Weights(const schedule::Schedule &schedule, World &world, GatherMode wanted);

  GatherMode getMode() const { return mode; }
  int64_t getBytesPerRank() const { return shardBytes + wholeBytes; }
  const Extent &getExtent(schedule::GroupId id) const { return extents[id]; }
  const Placement &getPlacement(schedule::ParameterId id) const {
    return placements[id];
  }

  /// The packed buffer, in its owner's memory, that holds `rank`'s rows.
  std::byte *getBuffer(schedule::ParameterId id, int64_t rank) const;

  std::byte *getResident(size_t position) const {
    return whole.get() + residentOffsets[position];
  }

private:
  const World &world;
  GatherMode mode;
  std::vector<Placement> placements;
  std::vector<Extent> extents;
  std::vector<int64_t> residentOffsets;
  int64_t shardBytes = 0;
  int64_t wholeBytes = 0;
  Memory whole;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_H
