// What one of NCCL's collectives makes of the ranks' bytes.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_COLLECTIVE_H
#define DIECAST_LIB_SIMULATOR_DRIVER_COLLECTIVE_H

#include "diecast/CUDA/NcclAPI.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace diecast::simulator {

/// All ranks must agree on this.
struct Collective {
  enum class Kind : uint8_t {
    AllGather,
    Broadcast,
    Reduce,
    ReduceScatter,
    AllReduce
  };

  Kind kind = Kind::AllGather;
  uint64_t count = 0;
  nccl::DataType type = nccl::DataType::Uint8;
  nccl::Op op = nccl::Op::Sum;
  int root = 0;

  bool operator==(const Collective &) const = default;

  bool sums() const {
    return kind != Kind::AllGather && kind != Kind::Broadcast;
  }
  /// "an all-gather", and with `inFull` its arguments too.
  std::string describe(bool inFull = false) const;
  /// Throws Refusal unless the simulator can do it among so many ranks.
  void check(int ranks) const;

  /// Of `count` elements.
  uint64_t getBytes() const;
  uint64_t getSentBytes(int rank, int ranks) const;
  uint64_t getReceivedBytes(int rank, int ranks) const;

  /// Adds one rank's `terms` to `total`, or sets it if they are the first. Each
  /// operation rounds to the type, and an average divides before it sums.
  void add(std::span<const std::byte> terms, bool isFirst, int ranks,
           std::span<std::byte> total) const;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_COLLECTIVE_H
