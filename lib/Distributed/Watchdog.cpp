// Ends a process that has waited too long for the other ranks.

#include "diecast/Distributed/Watchdog.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <pthread.h>

#include <iostream>
#include <mutex>
#include <thread>
#include <utility>

namespace diecast {

// The watching thread outlives static destructors, so these have none.
static std::mutex mutex;
static Watchdog *watched = nullptr;
static bool hasThread = false;

/// A child has neither the watching thread nor the threads that it watches.
[[gnu::constructor]] static void forgetWatchesInChildren() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   watched = nullptr;
                   hasThread = false;
                   mutex.unlock();
                 });
}

/// Counting ticks keeps a watch as cheap as a lock, and leaves out any time for
/// which the whole job is suspended.
void Watchdog::keepWatch() {
  constexpr std::chrono::duration<double> tick(0.1);
  while (true) {
    std::this_thread::sleep_for(tick);
    std::scoped_lock lock(mutex);
    for (Watchdog *watch = watched; watch; watch = watch->next) {
      if (watch->waited >= watch->seconds) {
        std::cerr << concat("diecast: error: ",
                            watch->describe(watch->seconds, watch->what), "\n");
        std::_Exit(1);
      }
      watch->waited += tick.count();
    }
  }
}

double readTimeout(double fallback) {
  const char *text = std::getenv("DIECAST_TIMEOUT");
  if (!text || !*text)
    return fallback;
  char *end = nullptr;
  double seconds = std::strtod(text, &end);
  if (*end || !(seconds > 0 && seconds <= 1e9))
    throw Error(concat("expected a positive number of seconds, up to 1e9, in "
                       "DIECAST_TIMEOUT, found '",
                       text, "'"));
  return seconds;
}

std::string describeTimeout(double seconds, const char *what) {
  return concat("timed out after ", seconds, " s waiting for another rank to ",
                what,
                "; it has stalled or died, or needs a longer DIECAST_TIMEOUT");
}

Watchdog::Watchdog(double seconds, const char *what, Describe describe)
    : seconds(seconds), what(what), describe(describe) {
  if (seconds <= 0)
    return;
  std::scoped_lock lock(mutex);
  if (!std::exchange(hasThread, true))
    std::thread(keepWatch).detach();
  next = std::exchange(watched, this);
}

Watchdog::~Watchdog() {
  if (seconds <= 0)
    return;
  std::scoped_lock lock(mutex);
  Watchdog **link = &watched;
  while (*link != this)
    link = &(*link)->next;
  *link = next;
}

} // namespace diecast
