// Turns every rank's whole gradients into each rank's rows of their mean.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_GRADIENTS_H
#define DIECAST_LIB_RUNTIME_TRAINING_GRADIENTS_H

#include "Training/Mean.h"
#include "Weights/Weights.h"
#include "diecast/Distributed/World.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/ThreadPool.h"

namespace diecast {

/// The results of this process's ranks, in the host's memory. A `position` is
/// one in World::getLocalRanks. The members for a run allocate nothing.
class Gradients {
public:
  /// Throws Error.
  Gradients(const schedule::Schedule &schedule, const WeightLayout &layout,
            World &world, const ThreadPool &pool);

  /// As Session::setGradientDestinations. Both throw Error.
  void setDestinations(size_t position, std::span<void *const> destinations);
  void checkCount(std::span<void *const> destinations) const;

  std::byte *getResult(size_t position, schedule::ParameterId id) const {
    return entries[id].shards[position].result;
  }

  /// Appends each `grad.NAME`.
  void view(size_t position, std::vector<TensorView> &outputs) const;

  /// The room that a reduction needs for what other processes send.
  int64_t getScratchBytes(schedule::ReductionId id) const;

  /// Says where a rank's whole gradient lies, in the reduce dtype, from `start`
  /// to `finish`.
  void setSource(size_t position, schedule::ParameterId id, const void *whole);

  /// Both are collective, once for all of a process's ranks, and may be called
  /// inside World::together. `scratch` is aligned, and lasts until `finish`.
  void start(schedule::ReductionId id, std::byte *scratch);
  void finish(schedule::ReductionId id);

  /// In their place, for a target that has summed by itself: stores a rank's
  /// `rows`, which are in the reduce dtype, divided by `divisor`.
  void store(size_t position, schedule::ParameterId id, const void *rows,
             float divisor = 1);

private:
  /// One local rank's share in one gradient.
  struct Shard {
    const std::byte *source = nullptr;
    std::byte *result = nullptr;
    /// Of the result in `memory`, whose pages cost nothing until written.
    int64_t offset = 0;
  };

  struct Entry {
    DType reduce = DType::F32;
    DType type = DType::F32;
    std::vector<Shard> shards;
    /// By rank, where its values for this process's rows are.
    std::vector<const std::byte *> terms;
  };

  bool isAlone() const { return world.getSize() == localRanks; }
  void average(const Entry &entry, std::span<const std::byte *const> terms,
               int64_t count, MeanDivisors divisors, std::byte *result) const;

  const schedule::Schedule &schedule;
  const WeightLayout &layout;
  World &world;
  const ThreadPool &pool;
  int64_t firstRank;
  int64_t localRanks;
  std::vector<schedule::ParameterId> trainable;
  /// By parameter.
  std::vector<Entry> entries;
  /// By reduction.
  std::vector<Scatter> scatters;
  Memory memory;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_TRAINING_GRADIENTS_H
