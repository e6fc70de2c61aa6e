// This process's rows of the trainable parameters, in their storage format.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_MASTERS_H
#define DIECAST_LIB_RUNTIME_TRAINING_MASTERS_H

#include "Weights/Weights.h"
#include "diecast/Distributed/World.h"
#include "diecast/Runtime/Session.h"

namespace diecast {

/// The parameters that have gradients, in the schedule's order.
std::vector<schedule::ParameterId>
findTrainable(const schedule::Schedule &schedule);

/// They lie in the host's memory, until they are moved to a GPU.
class Masters {
public:
  using Copy =
      std::function<void(std::byte *to, const std::byte *from, int64_t bytes)>;
  /// The way to a GPU. Each returns when the bytes have arrived.
  struct Link {
    Copy download, upload;
  };

  /// If `weights` is given, it outlives this, and a parameter that is gathered
  /// as it is stored has its slot there for a master. Throws Error.
  Masters(const schedule::Schedule &schedule, const WeightLayout &layout,
          const World &world, const Weights *weights = nullptr);

  /// The parameters and copies whose slots are encoded from a master. A slot
  /// that is its own master is not among them.
  const std::vector<schedule::ParameterId> &getForms() const { return forms; }

  /// A local rank's rows; any rank's, of a parameter that is whole. Null unless
  /// `id` is trainable.
  std::byte *get(schedule::ParameterId id, int64_t rank) const;
  /// Which of a trainable parameter's stored values those are.
  Stretch getStretch(schedule::ParameterId id, int64_t rank) const;

  /// For a process with one rank: `places` take over, in the order of
  /// findTrainable. If it `hasValues`, they get those. Throws Error.
  void moveTo(std::span<void *const> places, Link newLink, bool hasValues);
  bool isOnHost() const { return !link; }
  /// Whether any of these bytes belongs to one of the first local rank's.
  bool overlaps(const std::byte *data, int64_t size) const;

  /// Copies a local rank's `rows` in from the host's memory.
  void write(schedule::ParameterId id, int64_t rank,
             const std::byte *rows) const;

  std::vector<MasterShard> view(int64_t rank) const;

  /// Copies every rank's rows, end to end, to the host. Collective.
  void gather(schedule::ParameterId id, std::byte *whole, World &world) const;

  /// What the first local rank's masters take, apart from those in slots.
  int64_t getBytes() const { return bytes; }

private:
  const schedule::Schedule &schedule;
  const WeightLayout &layout;
  int64_t firstRank;
  std::vector<schedule::ParameterId> forms;
  /// By parameter, and then by local rank.
  std::vector<std::vector<std::byte *>> addresses;
  Memory memory;
  std::optional<Link> link;
  int64_t bytes = 0;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_TRAINING_MASTERS_H
