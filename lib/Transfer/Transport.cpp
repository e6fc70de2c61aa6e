// Names the processes of a transfer, and waits for them.

#include "diecast/Transfer/Transport.h"

#include "diecast/Support/Text.h"

#include <chrono>
#include <thread>

namespace diecast::transfer {

std::string Party::getName(int64_t of) const {
  return of < senders ? concat("sender ", of)
                      : concat("receiver ", of - senders);
}

Error Party::timeOut(std::string_view awaited) const {
  return Error(
      concat("timed out after ", timeout, " s waiting for ", awaited,
             ", which has stalled or died, or needs a longer timeout"));
}

bool waitUntil(double seconds, const std::function<bool()> &isDone,
               double longestPause) {
  using Seconds = std::chrono::duration<double>;
  auto start = std::chrono::steady_clock::now();
  while (!isDone()) {
    double waited = Seconds(std::chrono::steady_clock::now() - start).count();
    if (waited >= seconds)
      return false;
    std::this_thread::sleep_for(Seconds(std::min(waited / 16, longestPause)));
  }
  return true;
}

} // namespace diecast::transfer
