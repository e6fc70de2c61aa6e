// A queue of work on a device.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_STREAM_H
#define DIECAST_LIB_SIMULATOR_DRIVER_STREAM_H

#include "Driver/Memory.h"

#include <deque>

namespace diecast::simulator {

struct Stream;

/// The moment at which a stream has finished its first `position` operations.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool isReached() const;
};

/// The base class does nothing once its turn has come: it is a stream's wait.
class Operation {
public:
  enum class Progress : uint8_t {
    Running,
    /// For memory to change, or for time to pass.
    Waiting,
    /// For another process.
    Blocked,
    /// A transfer that can land whenever the scheduler chooses.
    Landable,
    Done,
  };

  virtual ~Operation() = default;

  virtual std::string describe() const { return "a wait for an event"; }
  /// Called once nothing but its stream's earlier transfers holds it back.
  /// Returns whether the same then goes for the next operation.
  virtual bool release() { return true; }
  /// Called while it is the first of its stream.
  virtual Progress advance() { return Progress::Done; }
  virtual void land() {}
  /// Called in place of the rest, after a fault.
  virtual void drop() {}

  /// Besides its stream's earlier operations.
  std::vector<Mark> after;
  /// What it touches, unless it is a kernel.
  Range source, destination;
};

struct Stream {
  int device = 0;
  /// Whether it and the NULL stream wait for each other.
  bool isBlocking = true;
  std::deque<std::unique_ptr<Operation>> queue;
  uint64_t finished = 0;

  /// The scheduler's own: how many of the queue are released, whether the last
  /// of those holds back the rest, and how the first last fared.
  size_t released = 0;
  bool isHeld = false;
  Operation::Progress progress = Operation::Progress::Running;
};

inline bool Mark::isReached() const {
  return !stream || stream->finished >= position;
}

inline Mark markEnd(const std::shared_ptr<Stream> &stream) {
  return {stream, stream->finished + stream->queue.size()};
}

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_STREAM_H
