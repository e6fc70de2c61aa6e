// Lets a caller stop long work, as on Ctrl-C.

#ifndef DIECAST_SUPPORT_INTERRUPTION_H
#define DIECAST_SUPPORT_INTERRUPTION_H

#include "diecast/Support/Error.h"

#include <atomic>
#include <ctime>
#include <functional>
#include <thread>
#include <utility>

namespace diecast {

/// Only the thread that made it asks the caller, at most once in each `period`
/// and never in the first, so short work does not ask at all.
class Interruption {
public:
  /// In milliseconds.
  static constexpr int64_t period = 100;

  /// While it lives, this thread's polls go to `interruption`, which may be
  /// null.
  class Scope {
  public:
    explicit Scope(Interruption *interruption)
        : outer(std::exchange(current, interruption)) {}
    Scope(const Scope &) = delete;
    ~Scope() { current = outer; }

  private:
    Interruption *outer;
  };

  /// `isWanted` must outlive it, and must not throw.
  explicit Interruption(const std::function<bool()> &isWanted)
      : isWanted(isWanted) {}

  static Interruption *getCurrent() { return current; }

  /// Whether the work that this thread takes part in is to stop.
  static bool shouldStop() { return current && current->ask(); }

  /// The same, without asking again.
  static bool hasStopped() { return current && current->stops; }

  /// Throws Error if it is to stop.
  static void poll() {
    if (shouldStop())
      throw Error("the call was interrupted");
  }

  /// Milliseconds on a clock that moves every few, and is the cheapest to read.
  static int64_t getTime() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  }

private:
  bool ask() {
    if (!stops && std::this_thread::get_id() == owner && getTime() >= next) {
      stops = isWanted();
      next = getTime() + period;
    }
    return stops;
  }

  static inline thread_local Interruption *current = nullptr;

  const std::function<bool()> &isWanted;
  std::thread::id owner = std::this_thread::get_id();
  int64_t next = getTime() + period;
  std::atomic<bool> stops = false;
};

} // namespace diecast

#endif // DIECAST_SUPPORT_INTERRUPTION_H
