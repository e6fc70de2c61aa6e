// Shows on a terminal how much of a long job is done.

#ifndef DIECAST_TOOLS_DIECAST_PROGRESSBAR_H
#define DIECAST_TOOLS_DIECAST_PROGRESSBAR_H

#include <chrono>
#include <cstdint>
#include <string>

namespace diecast {

/// `1.25 GB`.
std::string printBytes(double bytes);

/// One line of stderr, and nothing if that is a file or a pipe.
class ProgressBar {
public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar() { erase(); }

  void show(int64_t doneBytes, int64_t totalBytes);
  void erase();

private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start;
  Clock::time_point nextDrawing;
  bool isShown = false;
};

} // namespace diecast

#endif // DIECAST_TOOLS_DIECAST_PROGRESSBAR_H
