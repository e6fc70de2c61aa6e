// The inputs that a caller gives only between a step's two passes.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_OUTPUTGRADIENTS_H
#define DIECAST_LIB_RUNTIME_TRAINING_OUTPUTGRADIENTS_H

#include "Backend.h"

namespace diecast {

/// One local rank's. They are zeros unless given. A CPU reads them from memory
/// of this object's. A GPU clears its own, or copies them from where they lie.
class OutputGradients {
public:
  /// `rooms` are as Passes::describeOutputGradients gives them. Throws Error.
  OutputGradients(const schedule::Schedule &schedule, Backend &backend,
                  size_t position, std::vector<TensorView> rooms);

  /// What to bind as those inputs, before the other members are called.
  std::span<const TensorView> getRooms() const { return rooms; }

  /// Throws Error.
  void take(std::span<const TensorView> given);
  /// Makes them zeros again, for another run on the same inputs.
  void drop();

private:
  /// Null `data` stands for zeros.
  void fill(size_t room, const void *data) const;

  const schedule::Schedule &schedule;
  Backend &backend;
  size_t position;
  bool isOnGpu;
  std::vector<TensorView> rooms;
  /// For each room, on a CPU.
  std::vector<Memory> memory;
  bool areZeros = true;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_TRAINING_OUTPUTGRADIENTS_H
