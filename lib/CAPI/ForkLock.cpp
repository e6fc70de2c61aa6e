// Keeps a fork from copying a session that another thread is rearranging.

#include "ForkLock.h"

#include <pthread.h>

#include <memory>

namespace diecast::capi {

static std::shared_mutex mutex;

/// The child's thread has another id, so it cannot unlock what its parent
/// locked.
[[gnu::constructor]] static void lockAroundForks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] { std::construct_at(&mutex); });
}

std::shared_lock<std::shared_mutex> delayForks() {
  return std::shared_lock(mutex);
}

} // namespace diecast::capi
