// Shows on a terminal how much of a long job is done.

#include "ProgressBar.h"

#include "llvm/Support/FormatVariadic.h"

using namespace diecast;

constexpr const char *clearLine = "\r\x1B[K";

std::string diecast::printBytes(double bytes) {
  constexpr const char *units[] = {"bytes", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < std::size(units); ++unit)
    bytes /= 1000;
  return llvm::formatv(unit ? "{0:F2} {1}" : "{0:F0} {1}", bytes, units[unit]);
}

void ProgressBar::show(int64_t doneBytes, int64_t totalBytes) {
  Clock::time_point now = Clock::now();
  if (now < nextDrawing && doneBytes < totalBytes)
    return;
  nextDrawing = now + std::chrono::milliseconds(100);
  if (!llvm::errs().is_displayed())
    return;
  if (!std::exchange(isShown, true))
    start = now;

  constexpr size_t width = 24;
  double share = totalBytes ? double(doneBytes) / double(totalBytes) : 1;
  std::string bar(size_t(share * width), '#');
  bar.resize(width, '.');
  std::string line = llvm::formatv("{0}[{1}] {2,3}% of {3}", clearLine, bar,
                                   int(share * 100), printBytes(totalBytes));
  double seconds = std::chrono::duration<double>(now - start).count();
  if (seconds >= 1 && share > 0)
    line +=
        llvm::formatv(", {0}/s, {1:F0} s left", printBytes(doneBytes / seconds),
                      seconds * (1 - share) / share);
  llvm::errs() << line;
}

void ProgressBar::erase() {
  if (std::exchange(isShown, false))
    llvm::errs() << clearLine;
}
