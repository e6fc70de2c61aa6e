// Where a model's weights lie in memory.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_WEIGHTS_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_WEIGHTS_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Memory.h"

namespace diecast {

/// A rank's shards hold one packed buffer for each group. What is not sharded
/// is whole: one packed buffer of parameters, and then the residents.
class WeightLayout {
public:
  struct Placement {
    /// Empty if the parameter is whole; `slot` is then that of a single rank.
    std::optional<schedule::GroupId> group;
    ShardLayout::Slot slot;
  };

  /// A stretch of a rank's shards, or of what is whole.
  struct Extent {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  /// Consecutive elements of a parameter.
  struct Rows {
    int64_t first = 0;
    int64_t count = 0;
  };

  /// A parameter and its copies are split alike.
  WeightLayout(const schedule::Schedule &schedule, int64_t ranks);

  int64_t getShardBytes() const { return shardBytes; }
  int64_t getBytesPerRank() const { return shardBytes + wholeBytes; }
  const Extent &getExtent(schedule::GroupId id) const { return extents[id]; }
  const Extent &getResidentExtent(size_t position) const {
    return residents[position];
  }
  const Placement &getPlacement(schedule::ParameterId id) const {
    return placements[id];
  }

  /// What `rank` holds of a parameter, which is all of one that is whole.
  Rows getRows(schedule::ParameterId id, int64_t rank) const;
  std::vector<int64_t> getShardShape(schedule::ParameterId id,
                                     int64_t rank) const;

  /// What `rank` holds of a plane, which is all of it if the parameter is
  /// whole. In the rank's slot, padding follows those bytes.
  Stretch getStretch(schedule::ParameterId id, size_t plane,
                     int64_t rank) const;

protected:
  const schedule::Schedule &schedule;
  std::vector<Placement> placements;
  std::vector<Extent> extents;
  std::vector<Extent> residents;
  int64_t shardBytes = 0;
  int64_t wholeBytes = 0;
};

/// Weights in the host's memory. What is whole is held once in each process.
class Weights : public WeightLayout {
public:
  /// `shards` has an address for each rank whose rows are to be reached.
  /// Allocates the rest, but does not load. Throws Error.
  Weights(const WeightLayout &layout, std::vector<std::byte *> shards)
      : WeightLayout(layout), shards(std::move(shards)),
        whole(wholeBytes, "weights") {}

  /// The packed buffer, in its owner's memory, that holds `rank`'s rows.
  std::byte *getBuffer(schedule::ParameterId id, int64_t rank) const;

  /// Where `rank`'s part of a plane starts in that buffer.
  std::byte *getPlane(schedule::ParameterId id, size_t plane,
                      int64_t rank) const {
    return getBuffer(id, rank) + placements[id].slot.offsets[plane];
  }

  std::byte *getResident(size_t position) const {
    return whole.get() + residents[position].offset;
  }

private:
  std::vector<std::byte *> shards;
  Memory whole;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_WEIGHTS_H
