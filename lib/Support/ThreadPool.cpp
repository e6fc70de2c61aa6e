// Hands parts to threads that wait inside one OpenMP region.

#include "diecast/Support/ThreadPool.h"

#include "diecast/Support/Interruption.h"

#include <pthread.h>
#include <strings.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <utility>

// GCC's runtime is called by its ABI, which clang's pragmas do not use. PyTorch
// loads that one, so both share one pool. With two, the idle threads of each
// would spin on the cores that the other needs.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void GOMP_parallel(void (*body)(void *), void *data,
                              unsigned threads, unsigned flags);
extern "C" int omp_pause_resource_all(int kind);
// NOLINTEND(readability-identifier-naming)

/// A child process would wait forever for the pool's threads, which it lacks.
/// So they end before a fork, and each process starts its own when it needs
/// them.
[[gnu::constructor]] static void endPoolBeforeForks() {
  constexpr int softPause = 1;
  pthread_atfork([] { omp_pause_resource_all(softPause); }, nullptr, nullptr);
}

namespace diecast {
namespace {

/// The threads of one region. Whichever is free takes the next part, so none
/// has to wait for one that is asleep or has lost its core.
class ParallelRegion {
public:
  /// The region that this thread leads, unless it is inside one of its parts.
  static thread_local ParallelRegion *led;

  explicit ParallelRegion(const std::function<void()> &work) : work(work) {}

  void run(int64_t threads) {
    ParallelRegion *outer = std::exchange(led, this);
    GOMP_parallel(
        [](void *region) { static_cast<ParallelRegion *>(region)->join(); },
        this, threads, 0);
    led = outer;
    if (workFault)
      std::rethrow_exception(workFault);
  }

  void share(int64_t count, const std::function<void(int64_t)> &next) {
    led = nullptr;
    phase = &next;
    parts = faultyPart = count;
    unfinished = count;
    unclaimed = count;
    wake();
    takeParts();
    await([&] { return unfinished == 0; });
    led = this;
    if (partFault)
      std::rethrow_exception(std::exchange(partFault, nullptr));
  }

private:
  static constexpr int64_t dismissed = -1;

  void join() {
    if (led != this) {
      Interruption::Scope scope(interruption);
      while (unclaimed != dismissed) {
        takeParts();
        await([&] { return unclaimed != 0; });
      }
      return;
    }
    try {
      work();
    } catch (...) {
      workFault = std::current_exception();
    }
    unclaimed = dismissed;
    wake();
  }

  void takeParts() {
    for (int64_t left = unclaimed; left > 0; left = unclaimed) {
      if (!unclaimed.compare_exchange_weak(left, left - 1))
        continue;
      int64_t part = parts - left;
      try {
        (*phase)(part);
      } catch (...) {
        std::scoped_lock lock(mutex);
        if (part < faultyPart) {
          faultyPart = part;
          partFault = std::current_exception();
        }
      }
      if (--unfinished == 0)
        wake();
    }
  }

  /// Spins for longer than most steps take, and then sleeps.
  template <typename Condition> void await(Condition holds) {
    static const int spins = [] {
      const char *policy = std::getenv("OMP_WAIT_POLICY");
      return policy && strcasecmp(policy, "passive") == 0 ? 0 : 1 << 13;
    }();
    for (int spin = 0; spin < spins; ++spin) {
      if (holds())
        return;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    std::unique_lock lock(mutex);
    ++sleepers;
    // Only the leader can ask whether to stop the parts that it waits for.
    constexpr std::chrono::milliseconds period(Interruption::period);
    while (Interruption::getCurrent() &&
           !changed.wait_for(lock, period, holds)) {
      lock.unlock();
      Interruption::shouldStop();
      lock.lock();
    }
    changed.wait(lock, holds);
    --sleepers;
  }

  void wake() {
    if (sleepers == 0)
      return;
    std::scoped_lock lock(mutex);
    changed.notify_all();
  }

  const std::function<void()> &work;
  std::exception_ptr workFault;
  Interruption *interruption = Interruption::getCurrent();

  /// These two change only while no part is claimed.
  const std::function<void(int64_t)> *phase = nullptr;
  int64_t parts = 0;
  std::atomic<int64_t> unclaimed = 0;
  std::atomic<int64_t> unfinished = 0;
  std::atomic<int64_t> sleepers = 0;

  std::mutex mutex;
  std::condition_variable changed;
  int64_t faultyPart = 0;
  std::exception_ptr partFault;
};

thread_local ParallelRegion *ParallelRegion::led = nullptr;

} // namespace

void ThreadPool::gather(const std::function<void()> &work) const {
  if (ParallelRegion::led)
    work();
  else
    ParallelRegion(work).run(threads);
}

void ThreadPool::share(int64_t parts,
                       const std::function<void(int64_t)> &phase) {
  ParallelRegion::led->share(parts, phase);
}

} // namespace diecast
