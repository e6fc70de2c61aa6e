// Ends a process that has waited too long for the other ranks.

#include "Runtime/Watchdog.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <iostream>
#include <mutex>
#include <thread>

namespace diecast {
namespace {

struct Watch {
  double seconds = 0;
  /// Null while nothing is watched.
  const char *what = nullptr;
  double waited = 0;
};

std::mutex mutex;
Watch watch;

/// Counting ticks keeps a watch as cheap as a lock, and leaves out any time for
/// which the whole job is suspended.
void keepWatch() {
  constexpr std::chrono::duration<double> tick(0.1);
  while (true) {
    std::this_thread::sleep_for(tick);
    std::scoped_lock lock(mutex);
    if (watch.what && watch.waited >= watch.seconds) {
      std::cerr << concat(
          "diecast: error: ", describeTimeout(watch.seconds, watch.what), "\n");
      std::_Exit(1);
    }
    watch.waited += tick.count();
  }
}

} // namespace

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

Watchdog::Watchdog(double seconds, const char *what) : isWatching(seconds > 0) {
  if (!isWatching)
    return;
  static std::once_flag started;
  std::call_once(started, [] { std::thread(keepWatch).detach(); });
  std::scoped_lock lock(mutex);
  watch = {seconds, what};
}

Watchdog::~Watchdog() {
  if (!isWatching)
    return;
  std::scoped_lock lock(mutex);
  watch = {};
}

} // namespace diecast
