// Runs the streams' work in the least kind order that CUDA allows.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_SCHEDULER_H
#define DIECAST_LIB_SIMULATOR_DRIVER_SCHEDULER_H

#include "Driver/Stream.h"

#include <chrono>
#include <random>

namespace diecast::simulator {

/// How long a process waits for another before it reports a deadlock.
inline constexpr std::chrono::seconds patience{300};

/// Sleeps without the machine's lock, so that another thread can abort the
/// wait.
void pauseCall();

class Scheduler {
public:
  /// If it `serializes`, no transfer lands while a kernel waits. CUDA may do
  /// that to work between which it sees no order.
  Scheduler(uint64_t seed, bool serializes)
      : seed(seed), serializes(serializes), random(seed) {}

  void enqueue(const std::shared_ptr<Stream> &stream,
               std::unique_ptr<Operation> operation);

  /// Runs until the marks are reached, or returns false when only another
  /// process can help, or after a moment, so that a host which polls can be
  /// interrupted. A Fault drops all queued work.
  bool poll(const std::vector<Mark> &goal);
  void wait(const std::vector<Mark> &goal);

  /// The ends of a device's unfinished streams, destroyed ones too.
  std::vector<Mark> markEnds(int device, bool onlyBlocking = false) const;

  uint64_t getTime() const { return time; }

private:
  using Clock = std::chrono::steady_clock;
  using Progress = Operation::Progress;

  bool step(const std::vector<Mark> &goal);
  std::vector<Stream *> findStreams(Progress progress) const;
  Stream &choose(const std::vector<Stream *> &streams);
  void advance(Stream &stream);
  void land(const std::vector<Stream *> &landable,
            const std::vector<Mark> &goal);
  void finishFirst(Stream &stream);
  void wake(Progress progress);
  void jumpAhead();
  Fault describeDeadlock(const std::string &reason) const;
  void dropAll();

  uint64_t seed;
  bool serializes;
  std::mt19937_64 random;
  /// Those with queued work.
  std::vector<std::shared_ptr<Stream>> streams;
  uint64_t time = 0;
  /// Since an operation last finished, and since a kernel last did anything.
  int64_t jumps = 0, idleJumps = 0;
  /// When the last poll gave up on another process.
  std::optional<Clock::time_point> blockedSince;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_SCHEDULER_H
