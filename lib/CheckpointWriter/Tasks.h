// Cuts a shard's tensors into stretches that threads encode apart.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_TASKS_H
#define DIECAST_LIB_CHECKPOINTWRITER_TASKS_H

#include "Layout.h"
#include "diecast/Numerics/RowEncoder.h"

#include <latch>
#include <mutex>

namespace diecast {

/// Consecutive values of a tensor that share no scale with its others.
struct Band {
  /// As if it were a tensor.
  Encoding encoding;
  /// For each plane, the position of its first entry in the tensor's.
  std::vector<int64_t> firstEntries;
};

/// The encoder of a band that is too large for one task. Its tasks that measure
/// are all handed out before those that encode, so the latter can wait.
struct SharedEncoder {
  SharedEncoder(const Encoding &band, int64_t tasks)
      : encoder({band}), measured(tasks) {}

  RowEncoder encoder;
  std::latch measured;
  std::once_flag madeScales;
};

struct Task {
  /// The position of the tensor in its shard.
  size_t tensor = 0;
  Band band;
  /// The stretch of the band, which is all of it unless it is `shared`.
  int64_t first = 0;
  int64_t count = 0;
  std::shared_ptr<SharedEncoder> shared;
  bool onlyMeasures = false;
};

/// Makes each task when it is asked for, so that memory does not grow with a
/// checkpoint. Any number of threads may ask.
class TaskQueue {
public:
  /// No task has more than `mostValues`.
  TaskQueue(std::span<const ConvertedTensor> tensors, int64_t mostValues)
      : tensors(tensors), mostValues(mostValues) {}

  std::optional<Task> pop();

private:
  bool startBand();

  std::span<const ConvertedTensor> tensors;
  int64_t mostValues;
  std::mutex mutex;
  /// The latest task, or before a band's first, one with no values.
  Task task;
};

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_TASKS_H
