// Spreads the parts of a step over OpenMP threads.

#ifndef DIECAST_SUPPORT_THREADPOOL_H
#define DIECAST_SUPPORT_THREADPOOL_H

#include <algorithm>
#include <cstdint>
#include <functional>

namespace diecast {

class ThreadPool {
public:
  explicit ThreadPool(int64_t threads) : threads(threads) {}

  int64_t getNumThreads() const { return threads; }

  /// As many parts as have `grain` of work each, and one per thread at most.
  /// Waking another thread costs more than a smaller part saves.
  int64_t countParts(double work, double grain) const {
    return int64_t(std::clamp(work / grain, 1.0, double(threads)));
  }

  /// Calls `work` with every part, and waits for all. If parts throw, the
  /// lowest one's exception is thrown again.
  template <typename Work> void run(int64_t parts, const Work &work) const {
    if (parts == 1)
      work(0);
    else
      hold([&] { share(parts, std::cref(work)); });
  }

  /// Calls `work` on this thread, and keeps the others ready for its runs.
  template <typename Work> void hold(const Work &work) const {
    gather(std::cref(work));
  }

private:
  void gather(const std::function<void()> &work) const;
  static void share(int64_t parts, const std::function<void(int64_t)> &phase);

  int64_t threads;
};

/// Part `part` of `parts` of the positions from 0 to `count`.
struct Share {
  Share(int64_t count, int64_t part, int64_t parts)
      : begin(count * part / parts), end(count * (part + 1) / parts) {}

  int64_t begin;
  int64_t end;
};

} // namespace diecast

#endif // DIECAST_SUPPORT_THREADPOOL_H
